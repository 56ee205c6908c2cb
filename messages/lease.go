package messages

import "io"

// Lease is a claim on a run of whole batches in a segment file. The bytes stay
// readable until Release, even if retention or compaction removes the segment
// meanwhile. A lease may be used from any one goroutine at a time.
type Lease interface {
	// ReadAt copies from the run; offset 0 is its first byte. It comes up short
	// if the log was truncated under the lease.
	io.ReaderAt
	// Len is the length of the run, never 0.
	Len() int
	// Descriptor returns the open file and the run's position in it, for sendfile.
	// ok is false when the bytes are not in a file of the operating system.
	Descriptor() (fd uintptr, position int64, ok bool)
	// Release ends the lease. It must be called exactly once.
	Release()
}

// AbortedTransaction tells a read_committed consumer whose records to drop.
type AbortedTransaction struct {
	ProducerID  int64
	FirstOffset int64
}

// EpochEnd is the offset at which a leader epoch ends in some log.
type EpochEnd struct {
	Epoch     int32 `msgpack:"e"`
	EndOffset int64 `msgpack:"o"`
}
