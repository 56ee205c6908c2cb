package fetchsession

import (
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

// The states of a partition's latest read.
const (
	answered int32 = iota // or never sent
	awaited               // its wave waits for it
	overdue               // its wave has ended without it
	late                  // it was answered after that, and partition.lateAnswer has the answer
	freed                 // the partition has left its session
)

// partition is one partition of a session. A replica's goroutine uses only receive.
type partition struct {
	// answer has the latest read of the current fetch. The session owns its lease.
	answer wire.FetchPartition
	// sent is what the client last heard.
	sent offsets
	position

	// limit is the MaxBytes of the latest read.
	limit int32
	// rank orders the partitions. One that returned data goes last, so that a size limit starves none.
	rank int64
	// dirty is true while the partition is in partitionSet.dirty, and inFetch while it is in fetch.touched.
	dirty, inFetch bool
	// changed is true if the latest read is not the one that would be sent now.
	changed bool
	// forgotten is true once the client has dropped the partition.
	forgotten bool

	state      atomic.Int32
	lateAnswer *messages.Records
	// id is that of the replica in which watch may be parked.
	id    messages.PartitionID
	watch *messages.Watch
	reply messages.Reply[messages.Records]
}

// position is what the client asked for.
type position struct {
	offset, logStart                 int64
	maxBytes, leaderEpoch, lastEpoch int32
}

type offsets struct{ highWatermark, lastStable, logStart int64 }

func offsetsOf(r *messages.Records) offsets {
	return offsets{r.HighWatermark, r.LastStableOffset, r.LogStartOffset}
}

// needsAction reports whether the reader has to do something about an answer. Until it does, each fetch repeats that answer.
func needsAction(r *messages.Records) bool {
	return r.Code != 0 || r.Lease != nil || r.Diverging != nil
}

// receive takes a replica's answer, and returns the state that the read was in.
func (p *partition) receive(records messages.Records) int32 {
	if p.state.CompareAndSwap(awaited, answered) {
		p.answer.Records = records
		return awaited
	}
	p.lateAnswer = new(records)
	if p.state.CompareAndSwap(overdue, late) {
		return overdue
	}
	records.Abort()
	return freed
}

// unanswered reports whether the last wave that read the partition ended without its answer.
func (p *partition) unanswered() bool { return p.state.Load() != answered }

// needsRead reports whether a wave has to send a read. It does not while the last one is still out, nor
// if that one's late answer still holds. Otherwise a replica that is always slow would never be heard.
func (p *partition) needsRead(routed bool) bool {
	switch p.state.Load() {
	case overdue:
		return false
	case late:
		records := p.lateAnswer
		p.lateAnswer = nil
		p.state.Store(answered)
		if routed && !p.changed && (needsAction(records) || p.watch.Parked()) {
			p.answer.Records = *records
			return false
		}
		records.Abort()
	}
	p.changed = false
	return true
}

// dropLease releases the answer's batches, and returns their size.
func (p *partition) dropLease() (bytes int) {
	if records := &p.answer.Records; records.Lease != nil {
		bytes = records.Lease.Len()
		records.Lease.Release()
		records.Lease, records.Aborted = nil, nil
	}
	return bytes
}

// free releases all that a partition holds when it leaves its session.
func (p *partition) free() {
	p.forgotten = true
	p.dropLease()
	if p.state.Swap(freed) == late {
		p.lateAnswer.Abort()
	}
	if p.watch != nil {
		p.watch.Cancel()
	}
}
