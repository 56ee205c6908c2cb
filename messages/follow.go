package messages

// This file holds the exchange between a following replica and the fetcher for its
// leader. The replica sends a Follow. When the leader has something to say about
// that position, the fetcher sends a Fetched, and asks no more for the partition
// until the replica has sent the next Follow or an Unfollow.

// Follow states a follower's position. It is immutable.
type Follow struct {
	Partition   PartitionID
	Replica     Mailbox
	LeaderEpoch int32
	// Offset is the follower's log end, and LastEpoch the leader epoch of the
	// batch before it, or AnyEpoch.
	Offset         int64
	LastEpoch      int32
	LogStartOffset int64
	// CanWait says that the fetch that is under way need not be interrupted for this partition.
	CanWait bool
}

// SameEnd reports whether the leader's answer to f also answers other, which may be nil.
// The log start does not matter.
func (f *Follow) SameEnd(other *Follow) bool {
	return other != nil && f.LeaderEpoch == other.LeaderEpoch && f.Offset == other.Offset && f.LastEpoch == other.LastEpoch
}

// Unfollow withdraws a replica's [Follow].
type Unfollow struct {
	Partition PartitionID
	Replica   Mailbox
}

// Fetched is the leader's answer to a [Follow].
type Fetched struct {
	// For is the position that was asked about. A replica that has moved on
	// since ignores the answer.
	For  *Follow
	Code Code
	// Batches is valid until Release.
	Batches        []byte
	HighWatermark  int64
	LogStartOffset int64
	// Diverging is as in [Records].
	Diverging *EpochEnd
	Buffer    Releaser
}

// Release gives up Batches. Only the first call has an effect.
func (f *Fetched) Release() {
	f.Batches = nil
	releaseOnce(&f.Buffer)
}

// Abort need not tell the fetcher, since the replica sent its Unfollow when it stopped.
func (f *Fetched) Abort() { f.Release() }

// ChargeThrottle tells a throttled fetcher to count bytes against the throttle before it fetches again.
type ChargeThrottle struct {
	Bytes int64
}
