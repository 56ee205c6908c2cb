package stage

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"
)

// Runtime is everything that would make an actor's behaviour differ between runs.
type Runtime interface {
	// Now is a clock that never jumps. It is for deadlines and durations only.
	Now() time.Time
	// UnixMilli is the wall clock, for timestamps that are stored or shown. It may jump.
	UnixMilli() int64
	// AfterFunc calls f after d, on any goroutine. f must not block.
	AfterFunc(d time.Duration, f func()) Timer
	// Go runs work in the background, where it may wait for the disk.
	Go(work func())
	// Uint64 draws a random number.
	Uint64() uint64
	// Schedule takes charge of an actor that has messages: the runtime calls Step
	// until it returns false.
	Schedule(actor Runnable)
}

// Timer is a pending call.
type Timer interface {
	// Stop cancels the call, and reports whether it was in time to.
	Stop() bool
}

// Runnable is an actor that has messages.
type Runnable interface {
	// Name is the name that the actor was spawned with.
	Name() string
	// Step delivers at most one message and reports whether to call it again.
	Step() bool
}

// System is the [Runtime] of a real process.
type System struct{}

func (System) Now() time.Time { return time.Now() }

func (System) UnixMilli() int64 { return time.Now().UnixMilli() }

func (System) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }

func (System) Go(work func()) {
	throttleStarts()
	go func() {
		unstarted.Add(-1)
		work()
	}()
}

func (System) Uint64() uint64 { return rand.Uint64() }

func (System) Schedule(actor Runnable) {
	throttleStarts()
	go func() {
		unstarted.Add(-1)
		for more := true; more; {
			more = actor.Step()
		}
	}()
}

// unstarted counts the goroutines of [System] that have not begun to run.
var unstarted atomic.Int64

const maxUnstarted = 1024

// throttleStarts lets waiting goroutines run before more are made. Otherwise an actor
// that wakes 100,000 others would allocate as many stacks at once.
func throttleStarts() {
	if unstarted.Add(1) > maxUnstarted {
		runtime.Gosched()
	}
}
