package sched

import (
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
)

// Process is a [stage.Runtime] on a [Loop] that can be paused and killed, and has
// a wall clock of its own.
type Process struct {
	// Skew is how far the wall clock is ahead.
	Skew time.Duration
	// ActorDelay, if set, says how long an actor waits for its next message, and
	// WorkDelay how long background work waits to run.
	ActorDelay func(actor stage.Runnable) time.Duration
	WorkDelay  func() time.Duration

	loop         *Loop
	id           uint64
	dead, paused bool
	held         []task
	overdue      []*Timer
}

// NewProcess starts a process.
func (l *Loop) NewProcess() *Process {
	l.serial++
	return &Process{loop: l, id: l.serial}
}

// Kill drops all that the process was going to do, and all that it is given later.
func (p *Process) Kill() { p.dead, p.held, p.overdue = true, nil, nil }

// Dead reports whether the process was killed.
func (p *Process) Dead() bool { return p.dead }

// Pause holds everything back until Resume, while the clock runs on.
func (p *Process) Pause() { p.paused = true }

// Paused reports whether the process is paused.
func (p *Process) Paused() bool { return p.paused }

// Resume lets the process run. Timers that fell due fire in their order.
func (p *Process) Resume() {
	p.paused = false
	p.loop.ready = append(p.loop.ready, p.held...)
	for _, t := range p.overdue {
		if t.f != nil {
			p.loop.start(t, 0)
		}
	}
	p.held, p.overdue = nil, nil
}

// Now implements [stage.Runtime].
func (p *Process) Now() time.Time { return Epoch.Add(p.loop.now) }

// UnixMilli implements [stage.Runtime].
func (p *Process) UnixMilli() int64 { return Epoch.UnixMilli() + (p.loop.now + p.Skew).Milliseconds() }

// Uint64 implements [stage.Runtime].
func (p *Process) Uint64() uint64 { return p.loop.Rand.Uint64() }

// AfterFunc implements [stage.Runtime]. Timers with one deadline fire in the order
// in which they were set.
func (p *Process) AfterFunc(d time.Duration, f func()) stage.Timer {
	t := &Timer{process: p, f: f}
	p.loop.start(t, d)
	return t
}

// Go implements [stage.Runtime].
func (p *Process) Go(work func()) {
	if p.WorkDelay != nil {
		p.AfterFunc(p.WorkDelay(), work)
		return
	}
	p.loop.ready = append(p.loop.ready, task{process: p, work: work})
}

// Schedule implements [stage.Runtime].
func (p *Process) Schedule(actor stage.Runnable) {
	if p.ActorDelay != nil {
		if d := p.ActorDelay(actor); d > 0 {
			p.AfterFunc(d, func() { p.loop.ready = append(p.loop.ready, task{process: p, actor: actor}) })
			return
		}
	}
	p.loop.ready = append(p.loop.ready, task{process: p, actor: actor})
}
