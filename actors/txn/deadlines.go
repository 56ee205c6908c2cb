package txn

import (
	"time"
)

// maxExpiries bounds the IDs that one sweep forgets. The next then follows soon.
const maxExpiries = 1000

// due reports whether a time has come. If not, the ID will be woken for it.
func (c *coordinator) due(t *transaction, at time.Time) bool {
	if at.After(c.now.Clock) {
		c.timers.WakeBy(t, at)
		return false
	}
	return true
}

func (c *coordinator) tick() {
	transactions, sweep := c.timers.TakeDue(c.now.Clock)
	for _, t := range transactions {
		c.dismissOverdue(t)
		c.advance(t)
	}
	if sweep {
		c.sweep()
	}
}

// sweep forgets the IDs that have been idle for transactional.id.expiration.ms.
func (c *coordinator) sweep() {
	cutoff, expired := c.now.UnixMilli-c.view.Settings.TransactionalIDExpiration.Milliseconds(), 0
	for _, id := range c.ids() {
		t := c.transactions[id]
		if t.busy || t.state == nil || t.state.ongoing() || t.state.prepared() || t.state.updated > cutoff {
			continue
		}
		expired++
		if expired > maxExpiries {
			c.timers.NextSweep = c.now.Clock.Add(retryWait)
			return
		}
		c.write(t, nil)
	}
}
