// Package storage is the log of one partition replica: appends, reads, recovery, retention,
// scrubbing and compaction. It builds on package segment for the files, package producer for
// idempotence and transactions, and package volume for what a broker's logs share.
//
// A [Log] has one owner and no lock. The owner's calls may write to and read from
// the page cache, but never wait for an fsync or scan a segment. Such work is a
// [Job], which runs on another goroutine on a copy of what it needs, and whose
// result the owner applies with [Log.Finish]. The package starts no goroutine and
// reads no clock: a parameter named now is the wall time in Unix milliseconds.
//
// The log's checkpoint lists every segment with its size at the recovery point.
// Everything that it lists has been synced, so a fault there is [segment.Damage]. What lies
// beyond may be torn, and is cut at the first batch that fails a check.
//
// This package is the broker's own and may change in any release.
package storage
