package actortest

import (
	"errors"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
)

// ErrInjected is the reason that a supervisor is given for a [Kit.Panic].
var ErrInjected = errors.New("actortest: injected panic")

// System gives the actor system in which the kit's actors live.
func (k *Kit) System() *actor.ActorSystem {
	if k.system == nil {
		k.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
		// The library's own subscriber logs dead letters through a goroutine, which would outlive the test.
		k.system.EventStream = eventstream.NewEventStream()
		k.system.EventStream.Subscribe(k.answerDeadLetter)
	}
	return k.system
}

// answerDeadLetter tells a sender or a watcher that its actor is gone, as the library would.
func (k *Kit) answerDeadLetter(event any) {
	letter, ok := event.(*actor.DeadLetterEvent)
	if !ok {
		return
	}
	if watch, ok := letter.Message.(*actor.Watch); ok {
		watcher, _ := k.system.ProcessRegistry.Get(watch.Watcher)
		watcher.SendSystemMessage(watch.Watcher, &actor.Terminated{Who: letter.PID, Why: actor.TerminatedReason_NotFound})
	} else if letter.Sender != nil {
		k.Send(letter.Sender, &actor.DeadLetterResponse{})
	}
}

// Spawn starts an actor under the kit, which also runs its children. The actor
// gets its first message when the test next steps.
func (k *Kit) Spawn(props *actor.Props) *actor.PID { return k.System().Root.Spawn(k.underKit(props)) }

// Send queues a message with no sender. See [Probe.Request] for one with a sender.
func (k *Kit) Send(to *actor.PID, message any) { k.System().Root.Send(to, message) }

// Panic makes an actor panic when it has handled what is now in its mailbox. Its
// supervisor decides what follows.
func (k *Kit) Panic(pid *actor.PID) { k.Send(pid, injectedPanic{}) }

func (k *Kit) underKit(props *actor.Props) *actor.Props {
	return props.Clone(
		actor.WithMailbox(func() actor.Mailbox { return &mailbox{kit: k} }),
		actor.WithContextDecorator(func(next actor.ContextDecoratorFunc) actor.ContextDecoratorFunc {
			return func(ctx actor.Context) actor.Context { return &virtualContext{Context: next(ctx), kit: k} }
		}),
	)
}

// virtualContext keeps an actor's children and timeouts under the kit.
type virtualContext struct {
	actor.Context
	kit     *Kit
	timeout time.Duration
	stop    func() bool
}

func (c *virtualContext) Spawn(props *actor.Props) *actor.PID {
	return c.Context.Spawn(c.kit.underKit(props))
}

func (c *virtualContext) SpawnPrefix(props *actor.Props, prefix string) *actor.PID {
	return c.Context.SpawnPrefix(c.kit.underKit(props), prefix)
}

func (c *virtualContext) SpawnNamed(props *actor.Props, name string) (*actor.PID, error) {
	return c.Context.SpawnNamed(c.kit.underKit(props), name)
}

func (c *virtualContext) RequestFuture(pid *actor.PID, message any, timeout time.Duration) *actor.Future {
	const never = -1
	future := c.Context.RequestFuture(pid, message, never)
	if timeout >= 0 {
		c.kit.AfterFunc(timeout, func() {
			if _, waiting := c.ActorSystem().ProcessRegistry.Get(future.PID()); waiting {
				c.kit.Send(future.PID(), &actor.DeadLetterResponse{})
			}
		})
	}
	return future
}

func (c *virtualContext) Receive(envelope *actor.MessageEnvelope) {
	c.Context.Receive(envelope)
	switch envelope.Message.(type) {
	case *actor.Restarting, *actor.Stopping:
		c.CancelReceiveTimeout()
	case actor.NotInfluenceReceiveTimeout:
	default:
		c.SetReceiveTimeout(c.timeout)
	}
}

func (c *virtualContext) ReceiveTimeout() time.Duration { return c.timeout }

func (c *virtualContext) SetReceiveTimeout(d time.Duration) {
	c.CancelReceiveTimeout()
	if d < time.Millisecond {
		return
	}
	c.timeout = d
	c.stop = c.kit.AfterFunc(d, func() {
		c.CancelReceiveTimeout()
		c.kit.Send(c.Self(), &actor.ReceiveTimeout{})
	})
}

func (c *virtualContext) CancelReceiveTimeout() {
	if c.stop != nil {
		c.stop()
	}
	c.timeout, c.stop = 0, nil
}

type injectedPanic struct{}

// mailbox behaves as protoactor's own, but delivers only when the kit steps it.
type mailbox struct {
	kit          *Kit
	invoker      actor.MessageInvoker
	system, user []any
	suspended    bool
	scheduled    bool
}

func (m *mailbox) PostUserMessage(message any) {
	if batch, ok := actor.UnwrapEnvelopeMessage(message).(actor.MessageBatch); ok {
		for _, part := range batch.GetMessages() {
			m.PostUserMessage(part)
		}
	}
	m.user = append(m.user, message)
	m.schedule()
}

func (m *mailbox) PostSystemMessage(message any) {
	m.system = append(m.system, message)
	m.schedule()
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start()                {}
func (m *mailbox) UserMessageCount() int { return len(m.user) }
func (m *mailbox) Name() string          { return "actor" }

func (m *mailbox) ready() bool { return len(m.system) > 0 || len(m.user) > 0 && !m.suspended }

func (m *mailbox) schedule() {
	if !m.scheduled && m.ready() {
		m.scheduled = true
		m.kit.process.Schedule(m)
	}
}

func (m *mailbox) Step() bool {
	m.deliver()
	m.scheduled = m.ready()
	return m.scheduled
}

func (m *mailbox) deliver() {
	var message any
	defer func() {
		if reason := recover(); reason != nil {
			m.kit.t.Logf("an actor panicked on %T: %v", actor.UnwrapEnvelopeMessage(message), reason)
			m.invoker.EscalateFailure(reason, message)
		}
	}()
	if len(m.system) == 0 {
		message, m.user = m.user[0], m.user[1:]
		if _, injected := message.(injectedPanic); injected {
			m.invoker.EscalateFailure(ErrInjected, nil)
		} else {
			m.invoker.InvokeUserMessage(message)
		}
		return
	}
	message, m.system = m.system[0], m.system[1:]
	switch message.(type) {
	case *actor.SuspendMailbox:
		m.suspended = true
	case *actor.ResumeMailbox:
		m.suspended = false
	default:
		m.invoker.InvokeSystemMessage(message)
	}
}
