package stage

import (
	"runtime/debug"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// idleEvery is how many messages an [Idler] gets at most between two calls of Idle.
const idleEvery = 256

// idle is the message that becomes a call of [Idler.Idle].
type idle struct{}

// mailbox is an unbounded protoactor mailbox that delivers one message per Step, so
// that a goroutine, a [Carrier] and a simulator can all drive the same code. Its
// senders are bounded instead, by the credits of their connections.
type mailbox struct {
	ref     *Ref
	invoker actor.MessageInvoker

	mu           sync.Mutex
	system, user queue
	// unclaimed is true while nobody is in charge of calling Step.
	unclaimed bool
	// closed refuses messages from outside; finished refuses all.
	closed, finished bool
	// taken counts the messages taken from user.
	taken int64

	// These belong to whoever has claimed the mailbox.
	wantsIdle bool
	sinceIdle int
	carrier   *Carrier // that delivers the message in hand, or nil
}

// post queues a message unless the mailbox is closed to it. If claimed is true, the
// caller must see to it that Step is called.
func (m *mailbox) post(q *queue, message any, internal bool) (queued, claimed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.finished || m.closed && !internal {
		return false, false
	}
	q.push(message)
	claimed, m.unclaimed = m.unclaimed, false
	return true, claimed
}

func (m *mailbox) send(q *queue, message any, internal bool) {
	switch queued, claimed := m.post(q, message, internal); {
	case !queued:
		abort(message)
	case claimed:
		m.ref.stage.runtime.Schedule(m)
	}
}

// next takes the message to deliver, or gives up the claim if there is none.
func (m *mailbox) next() (message any, isSystem, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.finished:
	case m.system.len() > 0:
		return m.system.pop(), true, true
	case m.wantsIdle && (m.sinceIdle >= idleEvery || m.sinceIdle > 0 && m.user.len() == 0):
		m.sinceIdle = 0
		return idle{}, false, true
	case m.user.len() > 0:
		m.sinceIdle++
		m.taken++
		return m.user.pop(), false, true
	}
	m.unclaimed = true
	return nil, false, false
}

// Name implements [Runnable].
func (m *mailbox) Name() string { return m.ref.name }

// Step implements [Runnable].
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
			m.invoker.EscalateFailure(&failure{ref: m.ref, reason: reason, stack: debug.Stack()}, message)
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
	default:
		m.invoker.InvokeSystemMessage(message)
	}
}

// The methods below implement [actor.Mailbox].

func (m *mailbox) PostUserMessage(message any)   { m.send(&m.user, message, false) }
func (m *mailbox) PostSystemMessage(message any) { m.send(&m.system, message, true) }
func (m *mailbox) Start()                        {}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) UserMessageCount() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.user.len()
}

// queue is a ring that grows as needed and gives a burst's memory back.
type queue struct {
	ring       []any
	head, size int
}

const (
	smallestRing = 4
	largestKept  = 1024
)

func (q *queue) len() int { return q.size }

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
