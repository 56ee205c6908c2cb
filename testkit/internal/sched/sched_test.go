package sched

import (
	"slices"
	"testing"
	"time"
)

func runFor(l *Loop, d time.Duration) {
	limit := l.Elapsed() + d
	for more := true; more; {
		more = l.Step(limit)
	}
	l.MoveTo(limit)
}

func TestAPausedProcessCatchesUpInOrder(t *testing.T) {
	l := New(1)
	p := l.NewProcess()
	var fired []int
	p.AfterFunc(2*time.Second, func() { fired = append(fired, 2) })
	p.AfterFunc(time.Second, func() { fired = append(fired, 1) })
	stopped := p.AfterFunc(time.Second, func() { fired = append(fired, -1) })
	p.Pause()
	runFor(l, time.Minute)
	if len(fired) > 0 || !stopped.Stop() {
		t.Fatalf("fired %v while paused", fired)
	}
	p.Resume()
	runFor(l, 0)
	if !slices.Equal(fired, []int{1, 2}) {
		t.Fatalf("fired %v", fired)
	}
}

func TestAKilledProcessDoesNothingMore(t *testing.T) {
	l := New(1)
	p := l.NewProcess()
	p.Go(func() { t.Error("work ran") })
	p.AfterFunc(0, func() { t.Error("a timer fired") })
	p.Kill()
	runFor(l, time.Second)
}

func TestSkewMovesOnlyTheWallClock(t *testing.T) {
	p := New(1).NewProcess()
	p.Skew = -time.Second
	if p.UnixMilli() != Epoch.UnixMilli()-1000 || !p.Now().Equal(Epoch) {
		t.Fatalf("wall %d, monotonic %v", p.UnixMilli(), p.Now())
	}
}

func TestARoutineWaitsWakesAndUnwinds(t *testing.T) {
	l := New(1)
	p := l.NewProcess()
	var ready, unwound bool
	var woke []time.Duration
	r := p.Start(func(r *Routine) {
		defer func() { unwound = true }()
		for range 3 {
			r.Await(time.Minute, func() bool { return ready })
			ready, woke = false, append(woke, l.Elapsed())
		}
	})
	p.AfterFunc(time.Second, r.Wake)
	p.AfterFunc(2*time.Second, func() { ready = true; r.Wake() })
	runFor(l, 90*time.Second)
	l.Close()
	if !slices.Equal(woke, []time.Duration{2 * time.Second, 62 * time.Second}) || !unwound {
		t.Fatalf("woke at %v, unwound %v", woke, unwound)
	}
}
