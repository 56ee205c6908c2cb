package actortest

import "github.com/asynkron/protoactor-go/actor"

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
