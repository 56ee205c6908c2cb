package journal

import (
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// Config is what a journal is made of.
type Config struct {
	coordination.Placement
	// New makes an empty machine. It is called at the start of each load.
	New func(Env) Machine
	// Limits is called for each write, so that changed settings apply at once.
	Limits func() Limits
	// Loading gives the code for a request that has waited too long for the load.
	Loading func(kmsg.Request) messages.Code
}

// Limits bounds a write.
type Limits struct {
	// CommitTimeout is how long a write may take before it is [Overdue].
	CommitTimeout time.Duration
	// MaxBatchBytes is the size past which a write fails with MESSAGE_TOO_LARGE.
	MaxBatchBytes int
}

// Env is what a machine may use besides its messages.
type Env struct {
	Random func() uint64
	Logger *slog.Logger
	// Send queues a message for this machine. The message is dropped if the machine has been replaced by
	// then. Any goroutine may call it.
	Send func(message any)
}

// A load is usually over in a moment, so calls wait for it. Refusing them at once would make their clients
// back off for much longer.
const (
	loadWait     = 500 * time.Millisecond
	maxLoadQueue = 4096
)

// New makes the actor that loads and runs a machine. While the machine has no
// deadline and no write, the actor holds no timer.
func New(config Config) stage.Actor { return &actor{Config: config} }

type actor struct {
	Config
	ctx   *stage.Context
	alarm *stage.Alarm

	// machine is nil from when one is discarded until the next load starts.
	machine Machine
	serving bool
	// next is the offset after the last one applied.
	next int64
	// watch is parked while the load waits for the high watermark.
	watch   *messages.Watch
	backoff time.Duration

	// deadline is the one that the machine last asked for.
	deadline time.Time
	// writes are under way, oldest first.
	writes []*pendingWrite
	// waiting has the calls that arrived during the load, oldest first.
	waiting []waitingCall
	// unanswered has every call that the machine has yet to answer, and some that it has answered. Those
	// are removed when the length reaches pruneAt.
	unanswered []*coordination.Call
	pruneAt    int
}

type waitingCall struct {
	call  *coordination.Call
	until time.Time
}

func (a *actor) Start(ctx *stage.Context) {
	a.ctx, a.alarm = ctx, ctx.NewAlarm(a.onAlarm)
	a.load()
}

func (a *actor) Receive(_ *stage.Context, message any) {
	if call, ok := message.(*coordination.Call); ok {
		a.call(call)
	} else if a.serving {
		a.handle(message)
	} else if aborter, ok := message.(messages.Aborter); ok {
		aborter.Abort()
	}
}

func (a *actor) Stop(*stage.Context) {
	a.discard()
	for _, w := range a.waiting {
		w.call.Abort()
	}
}

func (a *actor) call(call *coordination.Call) {
	switch {
	case a.serving:
		// The sender may reuse an answered call, so the one that is kept is a copy.
		own := *call
		call.Reply = nil
		if len(a.unanswered) >= a.pruneAt {
			a.pruneAnswered()
		}
		a.unanswered = append(a.unanswered, &own)
		a.handle(&own)
		if last := len(a.unanswered) - 1; last >= 0 && a.unanswered[last].Reply == nil {
			a.unanswered = slices.Delete(a.unanswered, last, last+1)
		}
	case len(a.waiting) < maxLoadQueue:
		until := a.ctx.Now().Add(loadWait)
		a.waiting = append(a.waiting, waitingCall{call, until})
		a.alarm.By(until)
	default:
		call.Answer(a.Loading(call.Request))
	}
}

// pruneAnswered forgets the answered calls. It runs each time the list has doubled, so its cost per call
// is constant.
func (a *actor) pruneAnswered() {
	a.unanswered = slices.DeleteFunc(a.unanswered, func(c *coordination.Call) bool { return c.Reply == nil })
	a.pruneAt = 2*len(a.unanswered) + 16
}

func (a *actor) handle(message any) {
	now := Now{Clock: a.ctx.Now(), UnixMilli: a.ctx.UnixMilli()}
	effects := a.machine.Handle(now, message)
	for _, w := range effects.Writes {
		a.write(now, w)
	}
	a.deadline = effects.Deadline
	if !a.deadline.IsZero() {
		a.alarm.By(a.deadline)
	}
}

// discard throws the machine away and aborts the calls that it has not answered.
func (a *actor) discard() {
	if a.machine != nil {
		a.machine.Close()
	}
	a.machine, a.serving, a.deadline = nil, false, time.Time{}
	a.unwatch()
	for _, call := range a.unanswered {
		call.Abort()
	}
	a.unanswered = nil
}

func (a *actor) onAlarm() {
	now := a.ctx.Now()
	for len(a.waiting) > 0 {
		first := a.waiting[0]
		if first.until.After(now) {
			a.alarm.By(first.until)
			break
		}
		first.call.Answer(a.Loading(first.call.Request))
		a.waiting = a.waiting[1:]
	}
	if !a.serving {
		return
	}
	for _, w := range a.writes {
		if w.due.After(now) {
			a.alarm.By(w.due)
		} else if !w.due.IsZero() {
			w.due = time.Time{}
			a.handle(Overdue{Write: w.Write})
		}
	}
	if a.deadline.After(now) {
		a.alarm.By(a.deadline)
	} else if !a.deadline.IsZero() {
		a.handle(Tick{})
	}
	a.pruneAnswered()
}
