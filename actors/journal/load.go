package journal

import (
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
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
		a.next = records.LogEndOffset
		a.startServing()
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
