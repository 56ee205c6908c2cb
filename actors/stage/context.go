package stage

import (
	"cmp"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// Context is one life of an actor: the time from a start or a restart to the next
// failure or the stop. The timers, background work and callbacks made
// through it reach only that life. Unless a method says otherwise, only the actor
// itself may call it.
type Context struct {
	ref    *Ref
	actor  Actor
	idler  Idler
	err    error
	timers []*timer

	mu     sync.Mutex
	jobs   int
	ended  bool
	onExit []func()
}

// Self gives the actor's address. Any goroutine may call it.
func (c *Context) Self() *Ref { return c.ref }

// Runtime gives the stage's runtime. Any goroutine may call it.
func (c *Context) Runtime() Runtime { return c.ref.stage.runtime }

// Logger gives the stage's logger. Any goroutine may call it.
func (c *Context) Logger() *slog.Logger { return c.ref.stage.log }

func (c *Context) Now() time.Time { return c.Runtime().Now() }

func (c *Context) UnixMilli() int64 { return c.Runtime().UnixMilli() }

// Fail ends this life when the current message has been handled. The supervisor
// logs err and restarts the actor.
func (c *Context) Fail(err error) { c.err = cmp.Or(c.err, err) }

// scoped is a message for one life of an actor.
type scoped interface {
	runIn(current *Context)
}

// Post runs f in the actor, unless this life has ended by then. Any goroutine may
// call it.
func (c *Context) Post(f func()) { c.ref.Send(&answer[func()]{life: c, f: call, value: f}) }

func call(f func()) { f() }

type answer[T any] struct {
	life  *Context
	f     func(T)
	value T
}

func (a *answer[T]) runIn(current *Context) {
	if a.life != current {
		a.Abort()
		return
	}
	// The value now belongs to f, so it is not aborted even if f panics.
	f := a.f
	a.f = nil
	f(a.value)
}

func (a *answer[T]) Abort() {
	if a.f != nil {
		a.f = nil
		abort(a.value)
	}
}

// Callback makes a reply function that any goroutine may call, any number of times.
// It passes the value to f in the actor, or aborts it if this life has ended.
func Callback[T any](c *Context, f func(T)) func(T) {
	return func(value T) { c.ref.Send(&answer[T]{life: c, f: f, value: value}) }
}

// Go runs work in the background. When it has finished, then runs in the actor, unless
// this life has ended or then is nil. A panic in work is a panic of the actor.
func (c *Context) Go(work, then func()) { c.Runtime().Go(c.newJob(work, then)) }

// maxLimitedJobs is how many jobs of [Context.GoLimited] run at once for one kind of actor.
const maxLimitedJobs = 32

// backlog is the jobs that wait for one of the running ones to end. The stage's lock guards it.
type backlog struct {
	running int
	waiting []func()
}

// GoLimited is like [Context.Go], for work that very many actors may start at once, such
// as opening their logs. Only a few jobs run at a time for each kind of actor. The others
// wait in order, and take no goroutine meanwhile.
func (c *Context) GoLimited(work, then func()) {
	s, job := c.ref.stage, c.newJob(work, then)
	s.mu.Lock()
	defer s.mu.Unlock()
	b := cmp.Or(s.backlogs[c.ref.kind()], &backlog{})
	s.backlogs[c.ref.kind()] = b
	if b.running == maxLimitedJobs {
		b.waiting = append(b.waiting, job)
		return
	}
	b.running++
	s.runtime.Go(func() {
		// The goroutine goes on to the next job, since its stack has already grown.
		for ; job != nil; job = s.nextJob(b) {
			job()
		}
	})
}

// nextJob takes the job that has waited longest. If there is none, the caller gives up its place.
func (s *Stage) nextJob(b *backlog) (job func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(b.waiting) == 0 {
		b.running, b.waiting = b.running-1, nil
		return nil
	}
	job, b.waiting[0], b.waiting = b.waiting[0], nil, b.waiting[1:]
	return job
}

// newJob counts work as under way, and gives the function that carries it out.
func (c *Context) newJob(work, then func()) func() {
	c.mu.Lock()
	c.jobs++
	c.mu.Unlock()
	return func() {
		defer c.jobDone()
		defer func() {
			if reason := recover(); reason != nil {
				cause := backgroundPanic{reason: reason, stack: debug.Stack()}
				c.Post(func() { panic(cause) })
			}
		}()
		work()
		if then != nil {
			c.Post(then)
		}
	}
}

// OnExit registers cleanup that runs in the background when this life and all its
// background work have ended, before a restart or the end of a stop. The last to
// be registered runs first. [Actor.Stop] may still call it.
func (c *Context) OnExit(cleanup func()) { c.onExit = append(c.onExit, cleanup) }

func (c *Context) jobDone() {
	c.mu.Lock()
	c.jobs--
	last := c.ended && c.jobs == 0
	c.mu.Unlock()
	if last {
		c.exit()
	}
}

func (c *Context) end() {
	for len(c.timers) > 0 {
		c.timers[0].Stop()
	}
	c.mu.Lock()
	c.ended = true
	last := c.jobs == 0
	c.mu.Unlock()
	if last {
		c.Runtime().Go(c.exit)
	}
}

func (c *Context) exit() {
	for _, cleanup := range slices.Backward(c.onExit) {
		c.ref.guard(cleanup)
	}
	m := &c.ref.mailbox
	m.send(&m.user, lifeExited{}, true)
}
