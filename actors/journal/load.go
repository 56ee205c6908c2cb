package journal

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/batch"
)

const (
	// loadStepBytes bounds what is applied for one message.
	loadStepBytes = 256 << 10

	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second
)

// load starts a new machine from the beginning of the log.
func (a *actor) load() {
	var machine Machine
	machine = a.New(Env{
		Random: a.ctx.Runtime().Uint64,
		Logger: a.ctx.Logger(),
		Send: func(message any) {
			a.ctx.Post(func() {
				if a.serving && a.machine == machine {
					a.handle(message)
				}
			})
		},
	})
	a.machine, a.next = machine, 0
	a.read(nil)
}

// afterBackoff runs f after a delay. The delay grows with each use, and is reset when a write commits.
func (a *actor) afterBackoff(f func()) {
	a.backoff = backoff.Next(a.backoff, minBackoff, maxBackoff)
	a.ctx.After(a.backoff, f)
}

// read takes the next step of the load. One step is under way at a time.
func (a *actor) read(watch *messages.Watch) {
	a.unwatch()
	a.watch = watch
	a.Replica.Send(&messages.Read{
		Offset:           a.next,
		MaxBytes:         loadStepBytes,
		AtLeastOne:       true,
		Isolation:        messages.ReadToLogEnd,
		LeaderEpoch:      a.LeaderEpoch,
		LastFetchedEpoch: messages.AnyEpoch,
		Watch:            watch,
		Reply:            stage.Callback(a.ctx, a.onRead),
	})
}

func (a *actor) onRead(records messages.Records) {
	switch {
	case records.Code == kerr.OffsetOutOfRange.Code && a.next == 0 && records.LogStartOffset > 0:
		a.next = records.LogStartOffset
		a.read(nil)
	case records.Code != 0:
		// The replica is restarting, or has yet to hear that it leads.
		a.discard()
		a.afterBackoff(a.load)
	case records.Lease != nil:
		a.unwatch()
		a.replay(records.Lease)
	case records.HighWatermark >= records.LogEndOffset:
		a.unwatch()
		a.next, a.serving = records.LogEndOffset, true
		a.handle(Loaded{})
		for _, w := range a.waiting {
			a.call(w.call)
		}
		a.waiting = nil
	case a.watch == nil:
		a.awaitCommit()
	}
}

// awaitCommit waits for the high watermark to reach the end of the log. It reads with a watch, and reads
// again each time the watch fires.
func (a *actor) awaitCommit() {
	watch := new(messages.Watch)
	watch.Wake = func() {
		a.ctx.Post(func() {
			if a.watch == watch {
				a.awaitCommit()
			}
		})
	}
	a.read(watch)
}

func (a *actor) unwatch() {
	if a.watch != nil {
		a.watch.Cancel()
		a.watch = nil
	}
}

// replay reads and checks the leased batches in the background, and applies them.
func (a *actor) replay(lease messages.Lease) {
	var (
		from    = a.next
		entries []Entry
		next    int64
		err     error
	)
	a.ctx.Go(func() {
		defer lease.Release()
		data := make([]byte, lease.Len())
		if _, err = io.ReadFull(io.NewSectionReader(lease, 0, int64(len(data))), data); err == nil {
			entries, next, err = decode(data, from)
		}
	}, func() {
		if err != nil {
			a.fail(fmt.Errorf("load the coordinator's log from offset %d: %w", from, err))
		} else if a.apply(entries) {
			a.next = next
			a.read(nil)
		}
	})
}

// apply reports whether the machine took every entry.
func (a *actor) apply(entries []Entry) bool {
	for _, entry := range entries {
		if err := a.machine.Apply(entry); err != nil {
			a.fail(fmt.Errorf("apply the coordinator's record at offset %d: %w", entry.Offset, err))
			return false
		}
	}
	return true
}

// fail has the supervisor report the error and restart the actor. The record cannot be skipped, or the
// coordinator might hand out old offsets as if they were the latest.
func (a *actor) fail(err error) {
	a.discard()
	a.ctx.Fail(err)
}

// decode gives the entries of whole batches from an offset on, and the offset
// after the last batch.
func decode(data []byte, from int64) (entries []Entry, next int64, err error) {
	for next = from; len(data) > 0; {
		var b batch.Batch
		if b, data, err = batch.Split(data); err != nil {
			return nil, 0, fmt.Errorf("the batch after offset %d: %w", next-1, err)
		}
		if entries, err = appendEntries(entries, b, next); err != nil {
			return nil, 0, fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		next = b.NextOffset()
	}
	return entries, next, nil
}

func appendEntries(entries []Entry, b batch.Batch, from int64) ([]Entry, error) {
	if err := b.Verify(); err != nil {
		return nil, err
	}
	if b.NextOffset() <= from {
		return nil, fmt.Errorf("it ends before offset %d, which should come next", from)
	}
	var producer *Producer
	if b.IsTransactional() {
		producer = &Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
	}
	// Compaction may leave a control batch without its record.
	if b.IsControl() && b.Count() > 0 {
		marker, ok := b.Marker()
		if !ok || producer == nil {
			return nil, fmt.Errorf("the control record of producer %d is not a transaction marker", b.ProducerID())
		}
		return append(entries, Entry{Offset: b.BaseOffset(), Marker: &marker}), nil
	}
	err := b.Each(func(r *batch.Record) bool {
		if r.Offset >= from {
			entries = append(entries, Entry{Offset: r.Offset, Record: Record{bytes.Clone(r.Key), bytes.Clone(r.Value)}, Producer: producer})
		}
		return true
	})
	return entries, err
}
