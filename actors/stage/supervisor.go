package stage

import (
	"fmt"
	"maps"
	"runtime/debug"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe-mq/troupe/messages/backoff"
)

// The wait before a restart doubles with each failure in a row.
const (
	firstRestartDelay   = 10 * time.Millisecond
	longestRestartDelay = 5 * time.Second
	// healthyLife is how long an actor must last for its failures to be forgotten.
	healthyLife = 30 * time.Second
)

// The log messages of the supervisor.
const (
	// PanicMessage reports a bug. Its "reason" attribute is the panic's value.
	PanicMessage = "actor panicked"
	// FailureMessage reports a call of [Context.Fail].
	FailureMessage = "actor failed and will restart"
)

// failure is what a failed actor escalates to its parent, once its life has exited.
type failure struct {
	runtime Runtime
	inARow  int
}

// failed is the panic that carries out [Context.Fail].
type failed struct{ err error }

// backgroundPanic carries a panic from background work to its actor.
type backgroundPanic struct {
	reason any
	stack  []byte
}

// oneForOne is the strategy of every parent, and of the guardian at the top of the tree.
// It restarts only the child that failed, after a backoff, and never gives up on it.
type oneForOne struct{}

func (oneForOne) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	f := reason.(failure) //nolint:forcetypeassert // Only a Ref escalates.
	f.runtime.AfterFunc(backoff.Nth(f.inARow-1, firstRestartDelay, longestRestartDelay), func() { parent.RestartChildren(child) })
}

// fail ends the life that panicked, and aborts the message that it was handling.
func (r *Ref) fail(reason any, stack []byte, message any) {
	text := r.report(reason, stack)
	if r.life != nil {
		if r.stage.runtime.Now().Sub(r.startedAt) >= healthyLife {
			r.failures = 0
		}
		r.failures++
		r.countRestart(text)
		r.end()
	}
	r.guard(func() { abort(message) })
}

// guard runs cleanup code, whose panic must not keep the rest from running.
func (r *Ref) guard(cleanup func()) {
	defer func() {
		if reason := recover(); reason != nil {
			r.report(reason, debug.Stack())
		}
	}()
	cleanup()
}

// report logs a panic or a failure, and gives its reason as text.
func (r *Ref) report(reason any, stack []byte) string {
	switch cause := reason.(type) {
	case failed:
		r.stage.log.Error(FailureMessage, "actor", r.name, "error", cause.err)
		return cause.err.Error()
	case backgroundPanic:
		return r.report(cause.reason, cause.stack)
	}
	text := fmt.Sprint(reason)
	r.stage.log.Error(PanicMessage, "actor", r.name, "reason", text, "stack", string(stack))
	return text
}

// Restarts counts, by kind, the failures of all the actors that the stage has had.
func (s *Stage) Restarts() map[string]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.restarts)
}

// maxFailureText bounds the reason that an actor keeps of its last failure.
const maxFailureText = 512

func (r *Ref) countRestart(text string) {
	r.mailbox.mu.Lock()
	r.restarts++
	r.lastFailure = strings.ToValidUTF8(text[:min(len(text), maxFailureText)], "")
	r.mailbox.mu.Unlock()

	r.stage.mu.Lock()
	defer r.stage.mu.Unlock()
	r.stage.restarts[r.kind()]++
}
