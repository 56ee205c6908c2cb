package group

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// retryWait is the pause before a deadline is acted on again after a failed write.
const retryWait = time.Second

// scanInterval is the least time between two passes over all the members of a group, to
// assign partitions or to expire sessions. A small group gets a pass for each change. In a
// large one the interval grows with the cost of a pass, so that passes take a fixed share of
// the CPU however fast members come and go.
func scanInterval(members, partitions int) time.Duration {
	const smallGroup, perItem, longest = 100, 500 * time.Microsecond, 5 * time.Second
	if members <= smallGroup {
		return 0
	}
	return min(time.Duration(members+partitions)*perItem, longest)
}

// after gives the deadline d from now, and sets the group's timer for it.
func (c *coordinator) after(g *group, d time.Duration) time.Time {
	deadline := c.now.Clock.Add(d)
	c.timers.WakeBy(g, deadline)
	return deadline
}

// due reports whether a deadline has come. A zero deadline never comes. For one in the
// future it sets the group's timer, which in a large group may fire late by its [scanInterval].
func (c *coordinator) due(g *group, deadline time.Time) bool {
	if wait := deadline.Sub(c.now.Clock); wait > 0 {
		c.after(g, max(wait, scanInterval(g.memberCount()+len(g.classic.pendingMembers), 0)))
		return false
	}
	return !deadline.IsZero()
}

func (c *coordinator) tick() {
	groups, sweep := c.timers.TakeDue(c.now.Clock)
	for _, g := range groups {
		c.submit(g.id, task{run: c.expireMembers, refuse: func(messages.Code) { c.after(g, retryWait) }})
	}
	if sweep {
		c.sweep(sortedKeys(c.groups), true)
	}
}

func (c *coordinator) expireMembers(g *group) {
	if g.consumer != nil {
		c.expireConsumers(g)
	} else {
		c.expireClassic(g)
	}
}

// restartSessions restarts every member's session and rebalance timeouts.
func (c *coordinator) restartSessions(g *group) {
	for _, m := range g.classic.members {
		c.renewSession(g, m)
	}
	if g.consumer != nil {
		for _, m := range g.consumer.members {
			m.rebalanceDeadline = time.Time{}
			c.renewConsumerSession(g, m)
		}
	}
}
