// Package storage is the log of one partition replica: segments in Kafka's
// formats, their indexes, leader epochs, producer and transaction state,
// recovery, retention, scrubbing and compaction.
//
// A [Log] has one owner and no lock. The owner's calls may write to and read from
// the page cache, but never wait for an fsync or scan a segment. Such work is a
// [Job], which runs on another goroutine on a copy of what it needs, and whose
// result the owner applies with [Log.Finish]. The package starts no goroutine and
// reads no clock: a parameter named now is the wall time in Unix milliseconds.
//
// The log's checkpoint lists every segment with its size at the recovery point.
// What it lists is on the disk, so a fault there is [Damage]. What lies beyond may
// be torn, and is cut at the first batch that does not check.
//
// This package is the broker's own and may change in any release.
package storage
