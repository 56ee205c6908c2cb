package journal

import (
	"cmp"
	"time"

	"github.com/google/btree"
)

// Timers holds the earliest deadline of each of a machine's groups or transactions, and the
// time of the machine's next periodic sweep. A deadline that moves later, as it does with
// each heartbeat, changes nothing here: its owner wakes at the old time, finds nothing due,
// and sets its timer again. The zero value is empty.
type Timers[T comparable] struct {
	// NextSweep is zero while no sweep is planned.
	NextSweep time.Time

	byTime  *btree.BTreeG[timer[T]]
	byOwner map[T]timer[T]
	created uint64
}

type timer[T comparable] struct {
	owner T
	at    time.Time
	// serial orders the timers that have the same time.
	serial uint64
}

// WakeBy makes owner due no later than deadline.
func (t *Timers[T]) WakeBy(owner T, deadline time.Time) {
	if old, set := t.byOwner[owner]; set && !deadline.Before(old.at) {
		return
	}
	if t.byOwner == nil {
		t.byOwner = make(map[T]timer[T])
		t.byTime = btree.NewG(8, func(a, b timer[T]) bool { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.serial, b.serial)) < 0 })
	}
	t.Remove(owner)
	t.created++
	t.byOwner[owner] = timer[T]{owner, deadline, t.created}
	t.byTime.ReplaceOrInsert(t.byOwner[owner])
}

// Remove cancels owner's timer, if it has one.
func (t *Timers[T]) Remove(owner T) {
	if old, set := t.byOwner[owner]; set {
		t.byTime.Delete(old)
		delete(t.byOwner, owner)
	}
}

// Empty reports whether no owner has a timer.
func (t *Timers[T]) Empty() bool { return len(t.byOwner) == 0 }

// Next gives the machine's [Effects.Deadline]. While the machine has state, it plans a
// sweep every sweepInterval. A machine without state needs no tick.
func (t *Timers[T]) Next(now time.Time, hasState bool, sweepInterval time.Duration) time.Time {
	if !hasState {
		t.NextSweep = time.Time{}
	} else if t.NextSweep.IsZero() {
		t.NextSweep = now.Add(sweepInterval)
	}
	if !t.Empty() {
		if first, _ := t.byTime.Min(); first.at.Before(t.NextSweep) {
			return first.at
		}
	}
	return t.NextSweep
}

// TakeDue removes and returns the owners that are due, in order of time, and reports
// whether the sweep is due.
func (t *Timers[T]) TakeDue(now time.Time) (owners []T, sweep bool) {
	for !t.Empty() {
		first, _ := t.byTime.Min()
		if first.at.After(now) {
			break
		}
		owners = append(owners, first.owner)
		t.Remove(first.owner)
	}
	sweep = !t.NextSweep.IsZero() && !t.NextSweep.After(now)
	if sweep {
		t.NextSweep = time.Time{}
	}
	return owners, sweep
}
