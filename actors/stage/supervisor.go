package stage

import (
	"fmt"
	"runtime/debug"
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

func restartDelay(failures int) time.Duration {
	return backoff.Nth(failures-1, firstRestartDelay, longestRestartDelay)
}

// failure is what a mailbox escalates.
type failure struct {
	ref    *Ref
	reason any
	stack  []byte
}

// failed is the panic that carries out [Context.Fail].
type failed struct{ err error }

// backgroundPanic carries a panic from background work to its actor.
type backgroundPanic struct {
	reason any
	stack  []byte
}

// supervisor restarts the one actor that failed, and never gives up on it.
type supervisor struct{}

// HandleFailure implements [actor.SupervisorStrategy]. A guardian calls it on the
// failed actor's own goroutine.
func (supervisor) HandleFailure(_ *actor.ActorSystem, guardian actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, message any) {
	f := reason.(*failure) //nolint:forcetypeassert // Only a mailbox of this package escalates.
	r := f.ref
	r.report(f.reason, f.stack)
	r.guard(func() { abort(message) })
	if r.stopping || r.exiting {
		return
	}
	if r.stage.runtime.Now().Sub(r.born) >= healthyLife {
		r.failures = 0
	}
	r.failures++
	r.countRestart(f.reason)
	r.restart = func() { guardian.RestartChildren(child) }
	if r.backoff != nil {
		r.backoff.Stop()
	}
	r.end()
	r.proceed()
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

func (r *Ref) report(reason any, stack []byte) {
	switch cause := reason.(type) {
	case failed:
		r.stage.log.Error(FailureMessage, "actor", r.name, "error", cause.err)
	case backgroundPanic:
		r.report(cause.reason, cause.stack)
	default:
		r.stage.log.Error(PanicMessage, "actor", r.name, "reason", fmt.Sprint(reason), "stack", string(stack))
	}
}
