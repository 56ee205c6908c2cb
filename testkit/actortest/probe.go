package actortest

import (
	"reflect"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Probe stands in for an actor, and keeps what it is sent for the test to expect.
type Probe struct {
	kit    *Kit
	pid    *actor.PID
	inbox  []any
	sender *actor.PID
}

// Probe makes a probe.
func (k *Kit) Probe() *Probe { return &Probe{kit: k} }

// PID gives the probe's address.
func (p *Probe) PID() *actor.PID {
	if p.pid == nil {
		registry := p.kit.System().ProcessRegistry
		p.pid, _ = registry.Add(probeProcess{p}, "probe"+registry.NextId())
	}
	return p.pid
}

// Send puts a message in the probe's own inbox.
func (p *Probe) Send(message any) { p.inbox = append(p.inbox, message) }

// Reply makes a callback that puts its argument in the probe's inbox.
func Reply[T any](p *Probe) func(T) { return func(value T) { p.Send(value) } }

// Request sends a message with the probe as its sender.
func (p *Probe) Request(to *actor.PID, message any) {
	p.kit.System().Root.RequestWithCustomSender(to, message, p.PID())
}

// Respond answers the sender of the message that was last expected.
func (p *Probe) Respond(message any) {
	p.kit.t.Helper()
	if p.sender == nil {
		p.kit.t.Fatalf("cannot respond with %T: the last message had no sender", message)
	}
	p.Request(p.sender, message)
}

// Watch has the probe sent an *actor.Terminated when the actor stops.
func (p *Probe) Watch(pid *actor.PID) {
	process, _ := p.kit.System().ProcessRegistry.Get(pid)
	process.SendSystemMessage(pid, &actor.Watch{Watcher: p.PID()})
}

// Expect steps until the probe has a message, and takes it. The test fails if
// none comes with the clock standing still, or if it is not a T.
func Expect[T any](p *Probe) T {
	p.kit.t.Helper()
	return ExpectWithin[T](p, 0)
}

// ExpectWithin is [Expect] with up to limit of virtual time. The clock stops where
// the message arrives.
func ExpectWithin[T any](p *Probe, limit time.Duration) T {
	t := p.kit.t
	t.Helper()
	if !p.kit.run(limit, p.hasMail) {
		t.Fatalf("expected a %v within %v, and got nothing", reflect.TypeFor[T](), limit)
	}
	_, message, sender := actor.UnwrapEnvelope(p.inbox[0])
	p.inbox, p.sender = p.inbox[1:], sender
	value, ok := message.(T)
	if !ok && (message != nil || reflect.TypeFor[T]().Kind() != reflect.Interface) {
		t.Fatalf("expected a %v, and got %T %+v", reflect.TypeFor[T](), message, message)
	}
	return value
}

// ExpectNone moves the clock by d, and fails the test if the probe has a message.
func (p *Probe) ExpectNone(d time.Duration) {
	p.kit.t.Helper()
	if p.kit.run(d, p.hasMail) {
		message := actor.UnwrapEnvelopeMessage(p.inbox[0])
		p.kit.t.Fatalf("expected nothing for %v, and got %T %+v", d, message, message)
	}
}

func (p *Probe) hasMail() bool { return len(p.inbox) > 0 }

// probeProcess is a probe as protoactor sees it.
type probeProcess struct{ *Probe }

func (p probeProcess) SendUserMessage(_ *actor.PID, message any) { p.Send(message) }
func (p probeProcess) Stop(*actor.PID)                           {}

func (p probeProcess) SendSystemMessage(_ *actor.PID, message any) {
	if _, ok := message.(*actor.Terminated); ok {
		p.Send(message)
	}
}
