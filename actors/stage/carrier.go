package stage

import (
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

const (
	// carrierSteps is how many messages a [Carrier] delivers to one actor before it
	// leaves the rest to the runtime, so that a busy actor cannot hold its caller.
	carrierSteps = 2 * idleEvery
	// takeOverAfter is how long an actor is left to the Carrier that woke it. Until then other
	// carriers only add their messages, which the actor can then write together.
	takeOverAfter = time.Millisecond
	// An actor that has waited for a Carrier through two checks, stallCheckInterval
	// apart, is run on a goroutine of its own.
	stallCheckInterval = 10 * time.Millisecond
)

// Carrier runs the actors that it sends to on its caller's goroutine. A connection
// posts all the requests of one read and then calls Run: each actor wakes once,
// finds them all, and needs no goroutine of its own. An actor that is already
// running is left to whoever runs it.
//
// A Carrier claims a mailbox only when it is about to run it, so an actor that stalls
// in a write holds up no other. After 1 ms, anyone else who sends to those that were next
// in line runs them, and if nobody does, the stage does within 20 ms.
//
// The zero value is ready. A Carrier belongs to one goroutine, which is not an actor's.
type Carrier struct {
	pending []*mailbox
}

// Send posts a message. The actor may not run until Run, so the caller must not
// wait for anything before calling it. A nil Carrier sends in the usual way.
func (c *Carrier) Send(to messages.Mailbox, message any) {
	r, ok := to.(*Ref)
	if !ok || c == nil {
		to.Send(message)
		return
	}
	m := &r.mailbox
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		abort(message)
		return
	}
	m.user.push(message)
	watch := false
	if m.unclaimed && m.waitsFor != c && m.changeCarrier() {
		// The first in line has no actor ahead of it that could stall.
		watch = len(c.pending) > 0 && !m.watched
		m.waitsFor, m.watched = c, m.watched || watch
		c.pending = append(c.pending, m)
	}
	m.mu.Unlock()
	if watch {
		r.stage.watch(m)
	}
}

// changeCarrier reports whether an unclaimed mailbox should wait for the caller from now on. It needs the lock.
func (m *mailbox) changeCarrier() bool {
	now := m.ref.stage.runtime.Now()
	if m.waitsFor != nil && now.Sub(m.waitingSince) < takeOverAfter {
		return false
	}
	m.waitingSince = now
	return true
}

// Run delivers what was posted.
func (c *Carrier) Run() {
	if c == nil {
		return
	}
	for i := 0; i < len(c.pending); i++ {
		m := c.pending[i]
		c.pending[i] = nil
		m.mu.Lock()
		more := m.waitsFor != nil && m.claim()
		m.mu.Unlock()
		for n := 0; more && n < carrierSteps; n++ {
			more = m.step(c)
		}
		if more {
			m.ref.stage.runtime.Schedule(m)
		}
	}
	c.pending = c.pending[:0]
}

// watch adds a mailbox to the next check for stalls. The whole stage shares one timer,
// which is set only while carriers are in use, so a request sets none of its own.
func (s *Stage) watch(m *mailbox) {
	s.watchMu.Lock()
	defer s.watchMu.Unlock()
	s.watched = append(s.watched, m)
	if len(s.watched) == 1 {
		s.runtime.AfterFunc(stallCheckInterval, s.checkStalls)
	}
}

// checkStalls schedules the actors that have waited for a carrier since the last check.
func (s *Stage) checkStalls() {
	s.watchMu.Lock()
	watched := s.watched
	s.watched = nil
	s.watchMu.Unlock()
	for _, m := range watched {
		m.mu.Lock()
		stalled := m.overdue && m.claim()
		waiting := m.waitsFor != nil
		m.watched, m.overdue = waiting, waiting
		m.mu.Unlock()
		if stalled {
			s.runtime.Schedule(m)
		} else if waiting {
			s.watch(m)
		}
	}
}

// Send posts a message to another actor. If a [Carrier] is running this actor, it runs
// that one afterwards, so a chain of actors needs no switch of goroutine.
func (c *Context) Send(to messages.Mailbox, message any) { c.ref.mailbox.carrier.Send(to, message) }

// CarriedCallback is like [Callback], but the goroutine that calls it also runs the actor,
// as a [Carrier] does. That goroutine must hold no lock, and is held up if an actor stalls.
// Under any runtime but [System] it is the same as Callback, so that a simulator still
// chooses what runs when.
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
