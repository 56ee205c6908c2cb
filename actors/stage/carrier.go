package stage

import (
	"sync"

	"github.com/troupe-mq/troupe/messages"
)

// carrierSteps is how many messages a [Carrier] delivers to one actor before it
// leaves the rest to the runtime, so that a busy actor cannot hold its caller.
const carrierSteps = 2 * idleEvery

// Carrier lends its caller's goroutine to the actors that it sends to. A connection
// posts all the requests of one read and then calls Run: each actor wakes once,
// finds them all, and needs no goroutine of its own. An actor that is already
// running is left to whoever runs it.
//
// The zero value is ready. A Carrier belongs to one goroutine, which is not an actor's.
type Carrier struct {
	claimed []*mailbox
}

// Send posts a message. The actor may not run until Run, so the caller must not
// wait for anything before calling it. A nil Carrier sends in the usual way.
func (c *Carrier) Send(to messages.Mailbox, message any) {
	r, ok := to.(*Ref)
	if !ok || c == nil {
		to.Send(message)
		return
	}
	switch queued, claimed := r.mailbox.post(&r.mailbox.user, message, false); {
	case !queued:
		abort(message)
	case claimed:
		c.claimed = append(c.claimed, &r.mailbox)
	}
}

// Run delivers what was posted.
func (c *Carrier) Run() {
	if c == nil {
		return
	}
	for i := 0; i < len(c.claimed); i++ {
		m := c.claimed[i]
		c.claimed[i] = nil
		more := true
		for n := 0; more && n < carrierSteps; n++ {
			more = m.step(c)
		}
		if more {
			m.ref.stage.runtime.Schedule(m)
		}
	}
	c.claimed = c.claimed[:0]
}

// Send posts a message to another actor. If this one is being carried, so is that
// one, after it, and a chain of actors then needs no switch of goroutine.
func (c *Context) Send(to messages.Mailbox, message any) { c.ref.mailbox.carrier.Send(to, message) }

// CarriedCallback is [Callback] for a caller that holds no lock and has nothing else to
// do: it runs the actor too, as a [Carrier] does. Any runtime but [System] keeps the
// choice of what runs when.
func CarriedCallback[T any](c *Context, f func(T)) func(T) {
	if _, ok := c.Runtime().(System); !ok {
		return Callback(c, f)
	}
	return func(value T) {
		carrier := carriers.Get().(*Carrier)
		carrier.Send(c.ref, &answer[T]{life: c, f: f, value: value})
		carrier.Run()
		carriers.Put(carrier)
	}
}

var carriers = sync.Pool{New: func() any { return new(Carrier) }}
