package stage

import (
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/stats"
)

// Ref is the address of an actor, the same across its restarts. It implements
// [messages.Mailbox], and is safe for concurrent use.
type Ref struct {
	stage *Stage
	name  string
	// parent is nil for an actor at the top of the tree.
	parent  *Ref
	serial  int64
	produce func() Actor
	pid     *actor.PID
	mailbox mailbox

	// These are guarded by the mailbox's lock.
	onStopped   []func()
	restarts    int64
	lastFailure string

	// The rest belongs to whoever has claimed the mailbox.

	// life is nil between a failure and the restart, and after a stop.
	life *Context
	// exiting is true while an ended life still has background work.
	exiting  bool
	stopping bool
	// failures counts the lives in a row that failed soon after they started.
	failures  int
	startedAt time.Time
}

// The messages by which a Ref manages itself.
type (
	stopRequest struct{}
	lifeExited  struct{}
	// anyLife is a function to run in whichever life of the actor it reaches.
	anyLife func()
)

func (r *Ref) Name() string { return r.name }

func (r *Ref) Send(message any) { r.mailbox.PostUserMessage(message) }

// Do runs f as if it were one of the actor's messages: should f panic, the actor
// has panicked. It is dropped if the actor is down.
func (r *Ref) Do(f func()) { r.Send(anyLife(f)) }

// Stop ends the actor once it has handled what is already in its mailbox. Later
// messages are aborted. done, if not nil, is called on any goroutine when the
// actor's background work and its children have ended too.
// Stop may be called more than once.
func (r *Ref) Stop(done func()) {
	m := &r.mailbox
	m.mu.Lock()
	finished, first := m.finished, !m.closed
	m.closed = true
	if done != nil && !finished {
		r.onStopped = append(r.onStopped, done)
	}
	m.mu.Unlock()
	if first {
		m.send(&m.user, stopRequest{}, true)
	}
	if done != nil && finished {
		done()
	}
}

// receive is the protoactor actor that wraps the stage's [Actor].
func (r *Ref) receive(pctx actor.Context) {
	switch message := pctx.Message().(type) {
	case *actor.Started:
		if !r.stopping {
			r.begin()
		}
	case *actor.Restarting, *actor.Stopping, *actor.Terminated:
	case *actor.Stopped:
		r.finish()
	case stopRequest:
		r.stopping = true
		r.end()
		r.restartOrStop()
	case lifeExited:
		r.exiting = false
		r.restartOrStop()
	default:
		r.handle(message)
	}
	if r.life != nil && r.life.err != nil {
		panic(failed{r.life.err})
	}
}

func (r *Ref) handle(message any) {
	life := r.life
	if life == nil {
		abort(message)
		return
	}
	switch message := message.(type) {
	case idle:
		life.idler.Idle(life)
	case anyLife:
		message()
	case scoped:
		message.runIn(life)
	default:
		life.actor.Receive(life, message)
	}
}

func (r *Ref) begin() {
	life := &Context{ref: r}
	r.life, r.startedAt = life, r.stage.runtime.Now()
	life.actor = r.produce()
	life.idler, r.mailbox.wantsIdle = life.actor.(Idler)
	life.actor.Start(life)
}

// end closes the current life, if there is one, and asks its children to stop.
// lifeExited follows when its background work has ended.
func (r *Ref) end() {
	life := r.life
	if life == nil {
		return
	}
	r.life, r.exiting, r.mailbox.wantsIdle = nil, true, false
	if life.actor != nil {
		r.guard(func() { life.actor.Stop(life) })
	}
	for _, child := range r.mailbox.invoker.Children() {
		r.mailbox.invoker.Stop(child)
	}
	life.end()
}

// restartOrStop hands an actor whose last life has exited back to the library, which
// waits for its children before it restarts the actor or finishes the stop.
func (r *Ref) restartOrStop() {
	switch {
	case r.exiting:
	case r.stopping:
		r.mailbox.send(&r.mailbox.system, &actor.Stop{}, true)
	default:
		r.mailbox.invoker.EscalateFailure(failure{r.stage.runtime, r.failures}, nil)
	}
}

func (r *Ref) finish() {
	r.stage.forget(r)
	m := &r.mailbox
	m.mu.Lock()
	m.finished = true
	left, waiting := m.user, r.onStopped
	m.user, m.system, r.onStopped = queue{}, queue{}, nil
	m.mu.Unlock()
	for left.size > 0 {
		abort(left.pop())
	}
	for _, done := range waiting {
		done()
	}
}

func abort(message any) {
	if a, ok := message.(messages.Aborter); ok {
		a.Abort()
	}
}

// Status describes the actor. It takes only the mailbox's lock, which is not held
// while a message is handled, so it returns even if the actor never does.
func (r *Ref) Status() stats.Actor {
	m := &r.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	status := stats.Actor{
		Kind: r.kind(), Name: r.name, Mailbox: m.user.size, Handled: m.taken, Restarts: r.restarts, LastFailure: r.lastFailure,
	}
	if r.parent != nil {
		status.Parent = r.parent.name
	}
	return status
}

// kind is the first word of the actor's name.
func (r *Ref) kind() string {
	kind, _, _ := strings.Cut(r.name, " ")
	return kind
}
