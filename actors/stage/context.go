package stage

import (
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// Context is one life of an actor. The timers, background work and callbacks made
// through it reach only that life. Unless a method says otherwise, only the actor
// itself may call it.
type Context struct {
	ref    *Ref
	actor  Actor
	idler  Idler
	err    error
	timers map[*timer]struct{}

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

// Now is [Runtime.Now].
func (c *Context) Now() time.Time { return c.Runtime().Now() }

// UnixMilli is [Runtime.UnixMilli].
func (c *Context) UnixMilli() int64 { return c.Runtime().UnixMilli() }

// Fail ends this life when the current message has been handled. The supervisor
// logs err and restarts the actor.
func (c *Context) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// scoped is a message for one life of an actor.
type scoped interface {
	runIn(current *Context)
}

type posted struct {
	life *Context
	f    func()
}

func (p *posted) runIn(current *Context) {
	if p.life == current {
		p.f()
	}
}

// Post runs f in the actor, unless this life has ended by then. Any goroutine may
// call it.
func (c *Context) Post(f func()) { c.ref.Send(&posted{life: c, f: f}) }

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
	// From here on the value is f's, even if f panics.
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

// Go runs work in the background and afterwards, if this life lasts, then in the
// actor. then may be nil. A panic in work is a panic of the actor.
func (c *Context) Go(work, then func()) {
	c.mu.Lock()
	c.jobs++
	c.mu.Unlock()
	c.Runtime().Go(func() {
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
	})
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
	for t := range c.timers {
		t.Stop()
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
