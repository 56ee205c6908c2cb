package journal

import (
	"container/heap"
	"time"
)

// Agenda holds, for each of a machine's groups or transactions, the earliest time at
// which it wants attention. A deadline that moves later, as each heartbeat's does,
// changes nothing here: its owner wakes at the old time, finds nothing due, and asks
// again. The zero value is empty.
type Agenda[T comparable] struct {
	byTime  appointments[T]
	byOwner map[T]*appointment[T]
}

type appointment[T comparable] struct {
	owner T
	at    time.Time
	slot  int
}

// WakeBy sees to it that owner is due no later than deadline.
func (a *Agenda[T]) WakeBy(owner T, deadline time.Time) {
	switch entry := a.byOwner[owner]; {
	case entry == nil:
		if a.byOwner == nil {
			a.byOwner = make(map[T]*appointment[T])
		}
		entry = &appointment[T]{owner: owner, at: deadline}
		a.byOwner[owner] = entry
		heap.Push(&a.byTime, entry)
	case deadline.Before(entry.at):
		entry.at = deadline
		heap.Fix(&a.byTime, entry.slot)
	}
}

// Remove forgets owner, if it is there.
func (a *Agenda[T]) Remove(owner T) {
	if entry := a.byOwner[owner]; entry != nil {
		heap.Remove(&a.byTime, entry.slot)
		delete(a.byOwner, owner)
	}
}

// Next gives the first time at which anything is due, or latest if that is earlier.
func (a *Agenda[T]) Next(latest time.Time) time.Time {
	if len(a.byTime) > 0 && a.byTime[0].at.Before(latest) {
		return a.byTime[0].at
	}
	return latest
}

// TakeDue removes the owners that are due, and gives them in order of time.
func (a *Agenda[T]) TakeDue(now time.Time) (due []T) {
	for len(a.byTime) > 0 && !a.byTime[0].at.After(now) {
		due = append(due, a.byTime[0].owner)
		a.Remove(a.byTime[0].owner)
	}
	return due
}

// appointments implements [heap.Interface].
type appointments[T comparable] []*appointment[T]

func (h appointments[T]) Len() int           { return len(h) }
func (h appointments[T]) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h appointments[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *appointments[T]) Push(x any) {
	entry := x.(*appointment[T])
	entry.slot = len(*h)
	*h = append(*h, entry)
}

func (h *appointments[T]) Pop() any {
	last := len(*h) - 1
	entry := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return entry
}
