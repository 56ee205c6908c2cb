package txn

import (
	"container/heap"
	"time"
)

// maxExpiries bounds the IDs that one sweep forgets. The next then follows soon.
const maxExpiries = 1000

// agenda is a heap of the IDs that have deadlines. A deadline that lapses is left in
// it: the ID wakes, finds nothing due, and asks for the next.
type agenda []*transaction

func (a agenda) Len() int { return len(a) }

func (a agenda) Less(i, j int) bool { return a[i].wakeAt.Before(a[j].wakeAt) }

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i, j
}

func (a *agenda) Push(t any) {
	t.(*transaction).slot = len(*a)
	*a = append(*a, t.(*transaction))
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	t := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return t
}

func (a *agenda) remove(t *transaction) {
	if !t.wakeAt.IsZero() {
		heap.Remove(a, t.slot)
		t.wakeAt = time.Time{}
	}
}

func (c *coordinator) wakeBy(t *transaction, deadline time.Time) {
	if t.wakeAt.IsZero() {
		t.wakeAt = deadline
		heap.Push(&c.agenda, t)
	} else if deadline.Before(t.wakeAt) {
		t.wakeAt = deadline
		heap.Fix(&c.agenda, t.slot)
	}
}

// due reports whether a time has come. If not, the ID will be woken for it.
func (c *coordinator) due(t *transaction, at time.Time) bool {
	if at.After(c.now.Clock) {
		c.wakeBy(t, at)
		return false
	}
	return true
}

// deadline gives the time of the next tick, or zero.
func (c *coordinator) deadline() time.Time {
	if len(c.transactions) == 0 {
		c.nextSweep = time.Time{}
	} else if c.nextSweep.IsZero() {
		c.nextSweep = c.now.Clock.Add(c.view.Settings.TransactionCleanupInterval)
	}
	if len(c.agenda) > 0 && c.agenda[0].wakeAt.Before(c.nextSweep) {
		return c.agenda[0].wakeAt
	}
	return c.nextSweep
}

func (c *coordinator) tick() {
	for len(c.agenda) > 0 && !c.agenda[0].wakeAt.After(c.now.Clock) {
		t := c.agenda[0]
		c.agenda.remove(t)
		c.dismissOverdue(t)
		c.advance(t)
	}
	if !c.nextSweep.IsZero() && !c.nextSweep.After(c.now.Clock) {
		c.sweep()
	}
}

// sweep forgets the IDs that have been idle for transactional.id.expiration.ms.
func (c *coordinator) sweep() {
	c.nextSweep = time.Time{}
	cutoff, expired := c.now.UnixMilli-c.view.Settings.TransactionalIDExpiration.Milliseconds(), 0
	for _, id := range c.ids() {
		t := c.transactions[id]
		if t.busy || t.state == nil || t.state.ongoing() || t.state.prepared() || t.state.updated > cutoff {
			continue
		}
		if expired++; expired > maxExpiries {
			c.nextSweep = c.now.Clock.Add(retryWait)
			return
		}
		c.write(t, nil)
	}
}
