// Package stage spawns and supervises the broker's actors on protoactor, and gives
// them time, randomness and background work through a [Runtime] that a simulator
// can replace.
//
// It adds these guarantees to the library's:
//   - A message that is not handled, because its actor panicked, is waiting to
//     restart or has stopped, is aborted ([messages.Aborter]), never dropped.
//   - Two lives of an actor never overlap: the next starts only when the last one's
//     background work and children have ended. An actor that has stopped never starts again.
//   - A failed actor is always restarted, after a capped backoff.
//
// This package is the broker's own and may change in any release.
package stage

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
)

// Actor is one life of an actor. Its methods run one at a time and never wait.
type Actor interface {
	// Start is called first. What was sent before a restart is gone, so the actor
	// rebuilds its state here.
	Start(ctx *Context)
	Receive(ctx *Context, message any)
	// Stop is called last, also after a panic, when the actor's state may be
	// inconsistent. It must abort the requests that the actor still holds.
	Stop(ctx *Context)
}

// Idler is an [Actor] that batches its work.
type Idler interface {
	// Idle is called when the mailbox has run empty, and now and then if it never does.
	Idle(ctx *Context)
}

// Parent is a place in the supervision tree: a [Stage], which is its top, or an actor's [Context].
type Parent interface {
	// Spawn starts an actor. The name is for logs and traces, and its first word is the
	// actor's kind. produce is called for each life.
	Spawn(name string, produce func() Actor) *Ref
}

// Stage holds the actors of one broker.
type Stage struct {
	runtime Runtime
	log     *slog.Logger

	mu       sync.Mutex
	spawned  int64
	live     map[*Ref]struct{}
	restarts map[string]int64
	// backlogs has the work of [Context.GoLimited], by the kind of actor.
	backlogs map[string]*backlog

	watchMu sync.Mutex
	// watched has the mailboxes that may be waiting for a stalled [Carrier].
	watched []*mailbox
}

// New makes an empty stage.
func New(runtime Runtime, log *slog.Logger) *Stage {
	return &Stage{runtime: runtime, log: log, live: make(map[*Ref]struct{}), restarts: make(map[string]int64), backlogs: make(map[string]*backlog)}
}

func (s *Stage) Logger() *slog.Logger { return s.log }

func (s *Stage) Runtime() Runtime { return s.runtime }

// root spawns actors under the guardian. All stages share it, because an actor system
// is slow to make and cannot be freed.
var root = sync.OnceValue(func() *actor.RootContext {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
	// The only dead letters are orders to stop or restart an actor that has just stopped.
	// The library's subscriber would start a goroutine to log them.
	system.EventStream = eventstream.NewEventStream()
	ctx := actor.NewRootContext(system, nil).WithGuardian(oneForOne{})
	// The library makes a strategy's guardian on first use, and not atomically.
	ctx.Self()
	return ctx
})

func (s *Stage) Spawn(name string, produce func() Actor) *Ref {
	return s.spawn(root(), nil, name, produce)
}

// Spawn implements [Parent]. The child is stopped when this life ends, and the actor
// neither restarts nor finishes stopping before the child has.
func (c *Context) Spawn(name string, produce func() Actor) *Ref {
	return c.ref.stage.spawn(c.ref.mailbox.invoker, c.ref, name, produce)
}

func (s *Stage) spawn(under actor.SpawnerContext, parent *Ref, name string, produce func() Actor) *Ref {
	r := &Ref{stage: s, name: name, parent: parent, produce: produce}
	r.mailbox.ref = r
	r.pid = under.Spawn(actor.PropsFromFunc(r.receive, actor.WithSupervisor(oneForOne{}), actor.WithMailbox(func() actor.Mailbox { return &r.mailbox })))
	s.mu.Lock()
	s.spawned++
	r.serial = s.spawned
	s.live[r] = struct{}{}
	s.mu.Unlock()
	// A new mailbox counts as claimed, so the actor cannot run before this point.
	s.runtime.Schedule(&r.mailbox)
	return r
}

// Actors lists the actors that have not stopped, oldest first.
func (s *Stage) Actors() []*Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.live), func(a, b *Ref) int { return cmp.Compare(a.serial, b.serial) })
}

// Stop stops the actors at the top of the tree one by one, oldest first, and with them
// their children. Then it calls done in the background.
func (s *Stage) Stop(done func()) {
	for _, r := range s.Actors() {
		if r.parent == nil {
			r.Stop(func() { s.Stop(done) })
			return
		}
	}
	s.runtime.Go(done)
}

// Abandon forgets every actor without running any of their code, as the death of
// the process would. The runtime must deliver nothing more to them.
func (s *Stage) Abandon() {
	for _, r := range s.Actors() {
		root().ActorSystem().ProcessRegistry.Remove(r.pid)
		s.forget(r)
	}
}

func (s *Stage) forget(r *Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.live, r)
}
