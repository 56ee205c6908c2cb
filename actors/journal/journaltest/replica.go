// Package journaltest has a replica in memory, for the tests of coordinators.
//
// This package is the broker's own and may change in any release.
package journaltest

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Replica is the leader of a partition, as far as a journal can tell. It answers
// on the sender's goroutine, and must be used from only one.
type Replica struct {
	// Batches is the log. A test may damage it.
	Batches []batch.Batch
	// Start is the log start offset.
	Start int64
	// Refuse, unless 0, is the answer to every append.
	Refuse messages.Code
	// Down makes the replica abort every request, as its actor does while it restarts.
	Down bool
	// Leases counts those that have not been released.
	Leases int

	end, committed int64
	held           bool
	waiting        []waiter
	watches        []*messages.Watch
}

type waiter struct {
	request *messages.Append
	offset  int64
}

func (r *Replica) Send(message any) {
	if r.Down {
		message.(messages.Aborter).Abort()
		return
	}
	switch m := message.(type) {
	case *messages.Append:
		if r.Refuse != 0 {
			m.Fail(r.Refuse, "")
			return
		}
		r.waiting = append(r.waiting, waiter{m, r.end})
		r.Add(bytes.Clone(m.Batch))
	case *messages.Read:
		r.read(m)
	}
}

// Add appends a batch that the coordinator has not written.
func (r *Replica) Add(b batch.Batch) {
	b.SetBaseOffset(r.end)
	r.Batches, r.end = append(r.Batches, b), b.NextOffset()
	if !r.held {
		r.Release()
	}
}

// Hold stops the high watermark.
func (r *Replica) Hold() { r.held = true }

// Release commits all that is in the log, and all that comes later.
func (r *Replica) Release() {
	r.held, r.committed = false, r.end
	for _, w := range r.waiting {
		w.request.Reply.Send(messages.Appended{BaseOffset: w.offset})
	}
	r.waiting = nil
	r.wake()
}

// Restart fails the appends that wait, and leaves their batches in the log.
func (r *Replica) Restart() {
	for _, w := range r.waiting {
		w.request.Abort()
	}
	r.waiting = nil
	r.wake()
}

// LoseUncommitted is a restart on a replica that has only what had committed.
func (r *Replica) LoseUncommitted() {
	r.Batches = slices.DeleteFunc(r.Batches, func(b batch.Batch) bool { return b.BaseOffset() >= r.committed })
	r.end = r.committed
	r.Restart()
}

func (r *Replica) wake() {
	watches := r.watches
	r.watches = nil
	for _, w := range watches {
		w.Fire()
	}
}

func (r *Replica) read(m *messages.Read) {
	answer := messages.Records{HighWatermark: r.committed, LogStartOffset: r.Start, LogEndOffset: r.end}
	if m.Offset < r.Start || m.Offset > r.end {
		answer.Code = kerr.OffsetOutOfRange.Code
		m.Reply.Send(answer)
		return
	}
	var data []byte
	for _, b := range r.Batches {
		if b.NextOffset() <= m.Offset {
			continue
		}
		answer.More = len(data) > 0 && len(data)+len(b) > int(m.MaxBytes)
		if answer.More {
			break
		}
		data = append(data, b...)
	}
	if len(data) > 0 {
		r.Leases++
		answer.Lease = lease{bytes.NewReader(data), r}
	}
	m.Reply.Send(answer)
	if m.Watch != nil && m.Watch.Park() {
		r.watches = append(r.watches, m.Watch)
	}
}

// Compact drops the tombstones that have committed, and every record that a
// committed one outside a transaction has replaced. The rest keep their offsets.
func (r *Replica) Compact() error {
	var kept []batch.Batch
	replaced := map[string]bool{}
	for _, b := range slices.Backward(r.Batches) {
		if b.IsControl() || b.BaseOffset() >= r.committed {
			kept = append(kept, b)
			continue
		}
		var records []batch.Record
		if err := b.Each(func(record *batch.Record) bool { records = append(records, *record); return true }); err != nil {
			return err
		}
		var builder batch.Builder
		if b.IsTransactional() {
			builder.Producer = &batch.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: -1, Transactional: true}
		}
		for _, record := range slices.Backward(records) {
			if !replaced[string(record.Key)] && record.Value != nil {
				builder.Add(record.Timestamp, record.Key, record.Value)
				single := builder.Build()
				single.SetBaseOffset(record.Offset)
				kept = append(kept, single)
			}
			if !b.IsTransactional() {
				replaced[string(record.Key)] = true
			}
		}
	}
	slices.Reverse(kept)
	r.Batches = kept
	return nil
}

type lease struct {
	*bytes.Reader
	replica *Replica
}

func (lease) Descriptor() (uintptr, int64, bool) { return 0, 0, false }

func (l lease) Release() { l.replica.Leases-- }
