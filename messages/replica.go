package messages

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// This file holds the requests that a replica actor serves. An aborted request
// is answered NOT_LEADER_OR_FOLLOWER, on which every client refreshes its
// metadata and tries again.

// AnyEpoch in a request's LeaderEpoch switches the fencing check off.
const AnyEpoch int32 = -1

// Releaser is a reference to a pooled buffer or to connection credit.
type Releaser interface {
	Release()
}

func releaseOnce(reference *Releaser) {
	if r := *reference; r != nil {
		*reference = nil
		r.Release()
	}
}

// Origin says who wrote a batch, which decides how it is checked.
type Origin uint8

const (
	// FromClient batches have their producer epoch and sequence checked.
	FromClient Origin = iota
	// FromCoordinator batches, which are coordinator state and transaction
	// markers, carry no sequence.
	FromCoordinator
)

// Append asks the leader to add one batch to its log.
type Append struct {
	// Batch is one record batch that the sender has validated. The replica
	// patches offset, leader epoch and log-append time into it.
	Batch []byte
	// Buffer, if set, is released as soon as the replica is done with Batch: at
	// the write, not at the acknowledgement.
	Buffer Releaser
	Origin Origin
	// Transaction goes with a client's transactional batch. Unless that transaction is
	// open here, the batch waits until its coordinator has verified it, and so do the producer's later batches.
	Transaction *Transaction
	// DecisionOffset goes with a transaction marker. It is [CoordinatorPosition.Offset] of the decision to commit or abort.
	DecisionOffset int64
	// LeaderEpoch is the epoch in which the sender means to write, or AnyEpoch.
	LeaderEpoch int32
	// WaitForCommit is acks=all: refuse below the minimum ISR, and answer once
	// the high watermark has passed the batch.
	WaitForCommit bool
	// Timeout bounds that wait. Zero waits until the batch commits or the leader
	// is deposed. Appends that succeed with WaitForCommit are answered in log order.
	Timeout time.Duration
	Reply   Reply[Appended]
}

// Appended answers an [Append].
type Appended struct {
	Code Code
	// Message explains Code, where the code alone does not.
	Message string
	// BaseOffset is -1 with an error.
	BaseOffset int64
	// LogAppendTime is -1 unless the topic's timestamp type is LogAppendTime.
	LogAppendTime  int64
	LogStartOffset int64
}

// ReleaseBuffer gives up Batch. Only the first call has an effect.
func (a *Append) ReleaseBuffer() {
	a.Batch = nil
	releaseOnce(&a.Buffer)
}

// Fail answers with an error.
func (a *Append) Fail(code Code, message string) {
	a.ReleaseBuffer()
	a.Reply.Send(Appended{Code: code, Message: message, BaseOffset: -1, LogAppendTime: -1, LogStartOffset: -1})
}

func (a *Append) Abort() { a.Fail(kerr.NotLeaderForPartition.Code, "") }

// Isolation says how far into the log a reader may see.
type Isolation uint8

const (
	// ReadUncommitted stops at the high watermark.
	ReadUncommitted Isolation = iota
	// ReadCommitted stops at the last stable offset.
	ReadCommitted
	// ReadToLogEnd is for followers, and for coordinators as they load.
	ReadToLogEnd
)

// Follower identifies one registration of a broker that replicates a partition.
type Follower struct {
	Node        NodeID `msgpack:"n"`
	BrokerEpoch int64  `msgpack:"e"`
}

// Read asks the leader for batches. It is answered at once; a reader that wants
// to wait for more parks a Watch.
type Read struct {
	Offset int64
	// MaxBytes bounds the answer, which holds whole batches of one segment.
	MaxBytes int32
	// AtLeastOne returns the first batch even if it is larger than MaxBytes.
	AtLeastOne bool
	Isolation  Isolation
	// LeaderEpoch is the epoch that the reader believes current, or AnyEpoch.
	LeaderEpoch int32
	// LastFetchedEpoch is the epoch of the batch before Offset in the reader's
	// log, or AnyEpoch.
	LastFetchedEpoch int32
	// Follower is nil for any reader but an authenticated follower, for which
	// Offset is also a statement of its log end.
	Follower *Follower
	// FollowerLogStart is the log start that the follower has stored.
	FollowerLogStart int64
	// Watch, if set, is parked in the replica when the answer has no error.
	Watch *Watch
	Reply Reply[Records]
}

// Records answers a [Read]. With an error the offsets are -1, except that
// OFFSET_OUT_OF_RANGE states them.
type Records struct {
	Code Code
	// Lease is nil when there is nothing to read. The receiver must release it.
	Lease Lease
	// Sent, if set, is a counter to raise by the length of Lease on sending it to the reader.
	Sent *atomic.Int64
	// More is true when MaxBytes or the end of a segment kept further batches out of
	// Lease, so that the reader should not wait for more.
	More             bool
	HighWatermark    int64
	LastStableOffset int64
	LogStartOffset   int64
	LogEndOffset     int64
	// Aborted lists the aborted transactions that overlap Lease, for ReadCommitted.
	Aborted []AbortedTransaction
	// Diverging is set, with no Lease, when the reader's log differs from the
	// leader's: it gives the leader's end of the last epoch that they may share. With
	// AnyEpoch, it tells a follower to keep nothing and begin again at that offset.
	Diverging *EpochEnd
}

// Abort releases the lease of an answer that nobody is left to take.
func (r Records) Abort() {
	if r.Lease != nil {
		r.Lease.Release()
	}
}

// Fail answers with an error.
func (r *Read) Fail(code Code) {
	r.Reply.Send(Records{Code: code, HighWatermark: -1, LastStableOffset: -1, LogStartOffset: -1, LogEndOffset: -1})
}

func (r *Read) Abort() { r.Fail(kerr.NotLeaderForPartition.Code) }

// Watch is a reader parked in a replica. Until Wake is called, the same Read
// would get the same answer, so an idle partition costs its readers nothing.
// One Watch serves one partition, for any number of Reads.
type Watch struct {
	// Wake is called once after each parking, on the replica's goroutine and
	// after the Read's reply, when anything in that answer may have changed: an
	// offset, the leader, the ISR, or the life of the actor. It must not block.
	Wake func()
	// CaughtUp is set by the replica once the reader has been given all that there was.
	CaughtUp atomic.Bool

	parked    atomic.Bool
	cancelled atomic.Bool
}

// Park marks the watch as held by a replica. It reports false if it already is.
func (w *Watch) Park() bool { return w.parked.CompareAndSwap(false, true) }

// Parked reports whether the watch has not fired since it was parked.
func (w *Watch) Parked() bool { return w.parked.Load() }

// Fire wakes a parked reader.
func (w *Watch) Fire() {
	if w.parked.CompareAndSwap(true, false) && !w.cancelled.Load() {
		w.Wake()
	}
}

// Cancel lets the replica forget the watch. A Wake under way may still arrive.
func (w *Watch) Cancel() { w.cancelled.Store(true) }

// Cancelled reports whether the reader has gone.
func (w *Watch) Cancelled() bool { return w.cancelled.Load() }

// The special timestamps of ListOffsets.
const (
	LatestOffset        int64 = -1
	EarliestOffset      int64 = -2
	MaxTimestampOffset  int64 = -3
	EarliestLocalOffset int64 = -4
)

// FindOffset asks the leader for the first offset at or after a time, or for one
// of the special timestamps.
type FindOffset struct {
	Timestamp   int64
	Isolation   Isolation
	LeaderEpoch int32
	Reply       Reply[FoundOffset]
}

// FoundOffset answers a [FindOffset]. With an error or no match, all are -1.
type FoundOffset struct {
	Code        Code
	Offset      int64
	Timestamp   int64
	LeaderEpoch int32
}

// Fail answers with a code and no offset.
func (f *FindOffset) Fail(code Code) {
	f.Reply.Send(FoundOffset{Code: code, Offset: -1, Timestamp: -1, LeaderEpoch: -1})
}

func (f *FindOffset) Abort() { f.Fail(kerr.NotLeaderForPartition.Code) }

// FindEpochEnd asks the leader where Epoch ends, as OffsetForLeaderEpoch does.
type FindEpochEnd struct {
	Epoch       int32
	LeaderEpoch int32
	Reply       Reply[FoundEpochEnd]
}

// FoundEpochEnd answers a [FindEpochEnd]. With an error or no match, both are -1.
type FoundEpochEnd struct {
	Code Code
	EpochEnd
}

// Fail answers with a code and no offset.
func (f *FindEpochEnd) Fail(code Code) {
	f.Reply.Send(FoundEpochEnd{Code: code, EpochEnd: EpochEnd{Epoch: -1, EndOffset: -1}})
}

func (f *FindEpochEnd) Abort() { f.Fail(kerr.NotLeaderForPartition.Code) }

// DeleteRecords moves the log start up to Offset, or to the high watermark if
// Offset is -1. It is answered once every in-sync replica has moved its own.
type DeleteRecords struct {
	Offset  int64
	Timeout time.Duration
	Reply   Reply[DeletedRecords]
}

// DeletedRecords answers a [DeleteRecords].
type DeletedRecords struct {
	Code         Code
	LowWatermark int64
}

// Fail answers with an error.
func (d *DeleteRecords) Fail(code Code) { d.Reply.Send(DeletedRecords{Code: code, LowWatermark: -1}) }

func (d *DeleteRecords) Abort() { d.Fail(kerr.NotLeaderForPartition.Code) }

// Inspect asks any replica, leader or not, for the state of its log.
type Inspect struct {
	Reply Reply[ReplicaState]
}

func (i *Inspect) Abort() { i.Reply.Send(ReplicaState{Code: kerr.ReplicaNotAvailable.Code}) }

// ReplicaState answers an [Inspect].
type ReplicaState struct {
	Code Code `msgpack:"code"`
	// LeaderEpoch is the partition's epoch as this replica knows it. The log of a
	// partition with no leader in that epoch cannot change until the next.
	LeaderEpoch int32 `msgpack:"epoch"`
	// LastEpoch is the leader epoch of the log's last batch, or -1.
	LastEpoch      int32 `msgpack:"last"`
	LogStartOffset int64 `msgpack:"start"`
	HighWatermark  int64 `msgpack:"hw"`
	LogEndOffset   int64 `msgpack:"end"`
	SizeBytes      int64 `msgpack:"size"`
	// Damaged is true when the log has a hole. Such a replica cannot lead.
	Damaged bool `msgpack:"damaged"`
	// StartInDoubt is true when the log may have lost its oldest records.
	StartInDoubt bool `msgpack:"doubt,omitempty"`
	// Tail has the leader epochs of the log's last committed record and of those after
	// it, oldest first. It stops short of the log's end if there are very many.
	Tail []EpochEnd `msgpack:"tail,omitempty"`
}
