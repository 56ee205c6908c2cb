// Package sched runs actors, timers and background work on one goroutine, in an
// order and on a clock that depend on a seed alone.
//
// This package is the broker's own and may change in any release.
package sched

import (
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
)

// Epoch is what every virtual clock shows at the start.
var Epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// Loop is a scheduler and its clock. Work takes no time: the clock moves only
// when nothing is ready. It is not safe for concurrent use.
type Loop struct {
	// Rand is the source of every choice, for the loop and for its users.
	Rand *rand.Rand

	now    time.Duration
	ready  []task
	timers timerHeap
	serial uint64
	hash   uint64

	routines []*Routine
}

// task is an actor with messages, or else a function to call once.
type task struct {
	process *Process
	actor   stage.Runnable
	work    func()
}

// New makes a loop with nothing to do.
func New(seed uint64) *Loop {
	return &Loop{Rand: rand.New(rand.NewPCG(seed, 0x74726f757065))}
}

// Elapsed is the virtual time since the start.
func (l *Loop) Elapsed() time.Duration { return l.now }

// Between draws a duration from low to high, with each order of magnitude as likely
// as another. low must be positive.
func (l *Loop) Between(low, high time.Duration) time.Duration {
	ceiling := max(low, high>>l.Rand.IntN(max(bits.Len64(uint64(high/low)), 1)))
	floor := max(low, ceiling/2)
	return floor + time.Duration(l.Rand.Int64N(int64(ceiling-floor)+1))
}

// OneIn reports true once in n times.
func (l *Loop) OneIn(n int) bool { return l.Rand.IntN(n) == 0 }

// Pick draws one of the choices.
func Pick[T any](l *Loop, choices ...T) T { return choices[l.Rand.IntN(len(choices))] }

// Hash sums up every step so far, and whatever was mixed in.
func (l *Loop) Hash() uint64 { return l.hash }

// Mix adds something that was observed to the hash.
func (l *Loop) Mix(word uint64) {
	h := (l.hash ^ word) * 0x9e3779b97f4a7c15
	l.hash = h ^ h>>29
}

// Step does one thing: it delivers a message, runs a piece of background work or
// fires a timer. If nothing is ready it moves the clock to the next timer, but not
// past limit. It reports false if there was nothing to do by then.
func (l *Loop) Step(limit time.Duration) bool {
	if len(l.ready) == 0 {
		if len(l.timers) == 0 || l.timers[0].at > limit {
			return false
		}
		l.now = l.timers[0].at
		l.fire()
		return true
	}
	choices := len(l.ready)
	if len(l.timers) > 0 && l.timers[0].at <= l.now {
		choices++
	}
	choice := 0
	if choices > 1 {
		choice = l.Rand.IntN(choices)
	}
	if choice == len(l.ready) {
		l.fire()
	} else {
		l.run(choice)
	}
	return true
}

// MoveTo sets the clock forward, once Step has found nothing to do before then.
func (l *Loop) MoveTo(at time.Duration) { l.now = max(l.now, at) }

func (l *Loop) run(i int) {
	t, last := l.ready[i], len(l.ready)-1
	l.ready[i], l.ready[last] = l.ready[last], task{}
	l.ready = l.ready[:last]
	l.Mix(t.process.id<<32 | uint64(i))
	switch p := t.process; {
	case p.dead:
	case p.paused:
		p.held = append(p.held, t)
	case t.actor == nil:
		t.work()
	case t.actor.Step():
		p.Schedule(t.actor)
	}
}

func (l *Loop) fire() {
	t := l.timers.remove(0)
	l.Mix(uint64(t.at) ^ t.serial<<40)
	switch p := t.process; {
	case p.dead:
	case p.paused:
		p.overdue = append(p.overdue, t)
	default:
		f := t.f
		t.f = nil
		f()
	}
}
