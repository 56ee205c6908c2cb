package txn

import (
	"time"
)

// maxExpiries bounds the IDs that one sweep forgets. The next then follows soon.
const maxExpiries = 1000

// due reports whether a time has come. If not, the ID will be woken for it.
func (c *coordinator) due(t *transaction, at time.Time) bool {
	if at.After(c.now.Clock) {
		c.agenda.WakeBy(t, at)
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
	return c.agenda.Next(c.nextSweep)
}

func (c *coordinator) tick() {
	for _, t := range c.agenda.TakeDue(c.now.Clock) {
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
		expired++
		if expired > maxExpiries {
			c.nextSweep = c.now.Clock.Add(retryWait)
			return
		}
		c.write(t, nil)
	}
}
