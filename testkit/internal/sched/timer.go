package sched

import (
	"container/heap"
	"math"
	"time"
)

// Timer is a pending call on the virtual clock.
type Timer struct {
	process *Process
	at      time.Duration
	serial  uint64
	index   int    // in the heap, or -1
	f       func() // nil once fired or stopped
}

func (l *Loop) start(t *Timer, d time.Duration) {
	l.serial++
	t.at, t.serial = l.now+min(max(d, 0), math.MaxInt64-l.now), l.serial
	heap.Push(&l.timers, t)
}

// Stop cancels the call, and reports whether it was still pending.
func (t *Timer) Stop() bool {
	if t.index >= 0 {
		t.process.loop.timers.remove(t.index)
	}
	pending := t.f != nil
	t.f = nil
	return pending
}

type timerHeap []*Timer

func (h *timerHeap) remove(i int) *Timer { return heap.Remove(h, i).(*Timer) }

func (h *timerHeap) Len() int { return len(*h) }

func (h *timerHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.at < b.at || a.at == b.at && a.serial < b.serial
}

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], -1
	return t
}
