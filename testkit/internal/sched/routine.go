package sched

import (
	"iter"
	"time"
)

// Routine is straight-line code on a [Loop], such as a simulated client. It is a
// coroutine: it runs only while the loop waits for it, so it is as repeatable as
// a callback.
type Routine struct {
	process *Process
	resume  func() (struct{}, bool)
	stop    func()
	yield   func(struct{}) bool
	alarm   *Timer // set while it waits
	done    bool
}

// unwind is the panic that ends a routine whose loop is closed.
type unwind struct{}

// Start runs body as a routine, from the loop's next step.
func (p *Process) Start(body func(*Routine)) *Routine {
	r := &Routine{process: p}
	r.resume, r.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			r.done = true
			if reason := recover(); reason != nil && reason != (unwind{}) {
				panic(reason)
			}
		}()
		r.yield = yield
		body(r)
	})
	p.loop.routines = append(p.loop.routines, r)
	p.AfterFunc(0, r.run)
	return r
}

func (r *Routine) run() {
	r.alarm = nil
	r.resume()
}

// Done reports whether the routine has returned.
func (r *Routine) Done() bool { return r.done }

// Sleep waits for d, or until Wake. Only the routine itself may call it.
func (r *Routine) Sleep(d time.Duration) {
	r.alarm = &Timer{process: r.process, f: r.run}
	r.process.loop.start(r.alarm, d)
	if !r.yield(struct{}{}) {
		panic(unwind{})
	}
}

// Await waits until done reports true, for limit at most. It asks after each Wake.
func (r *Routine) Await(limit time.Duration, done func() bool) bool {
	loop := r.process.loop
	for deadline := loop.now + limit; !done(); r.Sleep(deadline - loop.now) {
		if loop.now >= deadline {
			return false
		}
	}
	return true
}

// Wake ends the routine's Sleep early. It does nothing if the routine is not sleeping.
func (r *Routine) Wake() {
	if t := r.alarm; t != nil && t.index >= 0 {
		loop := r.process.loop
		loop.timers.remove(t.index)
		loop.start(t, 0)
	}
}

// Close frees the routines that have not returned.
func (l *Loop) Close() {
	for _, r := range l.routines {
		r.stop()
	}
	l.routines = nil
}
