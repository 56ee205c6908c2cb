package stage

import (
	"runtime/debug"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// idleEvery is how many messages an [Idler] gets at most between two calls of Idle.
const idleEvery = 256

// idle is the message that becomes a call of [Idler.Idle].
type idle struct{}

// libraryContext is protoactor's context of an actor, the same across its restarts.
type libraryContext interface {
	actor.Context
	actor.MessageInvoker
}

// mailbox is an unbounded protoactor mailbox that delivers one message per Step, so
// that a goroutine, a [Carrier] and a simulator can all drive the same code. Its
// senders are bounded instead, by the memory that their connections may hold.
type mailbox struct {
	ref     *Ref
	invoker libraryContext

	mu           sync.Mutex
	system, user queue
	// unclaimed is true while nobody is in charge of calling Step.
	unclaimed bool
	// waitsFor is the carrier that is to run the mailbox, and has been since waitingSince.
	// It is set exactly when an unclaimed mailbox has messages.
	waitsFor     *Carrier
	waitingSince time.Time
	// watched is true while the stage's check for stalls lists the mailbox, and overdue
	// if the last check found it waiting and nobody has claimed it since.
	watched, overdue bool
	// closed refuses messages from outside. finished, which implies it, refuses all.
	closed, finished bool
	// taken counts the messages taken from user.
	taken int64

	// These belong to whoever has claimed the mailbox.
	wantsIdle bool
	sinceIdle int
	// carrier is the one that is delivering the current message, or nil.
	carrier *Carrier
}

// claim reports whether the caller is now in charge of calling Step. It needs the lock.
func (m *mailbox) claim() bool {
	claimed := m.unclaimed
	m.unclaimed, m.waitsFor, m.overdue = false, nil, false
	return claimed
}

// send queues a message, or aborts it if the mailbox is closed to it.
func (m *mailbox) send(q *queue, message any, internal bool) {
	m.mu.Lock()
	if m.finished || m.closed && !internal {
		m.mu.Unlock()
		abort(message)
		return
	}
	q.push(message)
	claimed := m.claim()
	m.mu.Unlock()
	if claimed {
		m.ref.stage.runtime.Schedule(m)
	}
}

// next takes the message to deliver, or gives up the claim if there is none.
func (m *mailbox) next() (message any, isSystem, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.finished:
	case m.system.size > 0:
		return m.system.pop(), true, true
	case m.wantsIdle && (m.sinceIdle >= idleEvery || m.sinceIdle > 0 && m.user.size == 0):
		m.sinceIdle = 0
		return idle{}, false, true
	case m.user.size > 0:
		m.sinceIdle++
		m.taken++
		return m.user.pop(), false, true
	}
	m.unclaimed = true
	return nil, false, false
}

func (m *mailbox) Name() string { return m.ref.name }

func (m *mailbox) Step() bool { return m.step(nil) }

func (m *mailbox) step(carrier *Carrier) bool {
	message, isSystem, ok := m.next()
	if ok {
		m.carrier = carrier
		m.deliver(message, isSystem)
	}
	return ok
}

func (m *mailbox) deliver(message any, isSystem bool) {
	defer func() {
		if reason := recover(); reason != nil {
			m.ref.fail(reason, debug.Stack(), message)
		}
	}()
	if !isSystem {
		m.invoker.InvokeUserMessage(message)
		return
	}
	switch message.(type) {
	case *actor.SuspendMailbox, *actor.ResumeMailbox:
		// A failed actor's mailbox keeps running, so that its messages are aborted
		// at once and not after the backoff.
	case *actor.Restart:
		// The library would restart an actor that has begun to stop.
		if !m.ref.stopping {
			m.invoker.InvokeSystemMessage(message)
		}
	default:
		m.invoker.InvokeSystemMessage(message)
	}
}

// The methods below implement [actor.Mailbox].

func (m *mailbox) PostUserMessage(message any) { m.send(&m.user, message, false) }
func (m *mailbox) Start()                      {}

func (m *mailbox) PostSystemMessage(message any) {
	if _, ok := message.(*actor.Stop); ok {
		// This is how the library stops a child. It would not wait for the child's
		// queued messages or its background work, and Ref.Stop does.
		m.ref.Stop(nil)
		return
	}
	m.send(&m.system, message, true)
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker.(libraryContext) //nolint:forcetypeassert // The library passes the actor's context.
}

func (m *mailbox) UserMessageCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.user.size
}

// queue is a ring buffer that grows as needed, and frees a large ring once it is empty.
type queue struct {
	ring       []any
	head, size int
}

const (
	smallestRing = 4
	largestKept  = 1024
)

func (q *queue) push(message any) {
	if q.size == len(q.ring) {
		grown := make([]any, max(smallestRing, 2*q.size))
		n := copy(grown, q.ring[q.head:])
		copy(grown[n:], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.size)&(len(q.ring)-1)] = message
	q.size++
}

func (q *queue) pop() any {
	message := q.ring[q.head]
	q.ring[q.head] = nil
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	if q.size == 0 && len(q.ring) > largestKept {
		*q = queue{}
	}
	return message
}
