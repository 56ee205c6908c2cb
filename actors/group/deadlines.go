package group

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// retryWait is the pause before a deadline is acted on again after a failed write.
const retryWait = time.Second

// after gives the deadline d from now, and sees to it that the group is awake then.
func (c *coordinator) after(g *group, d time.Duration) time.Time {
	deadline := c.now.Clock.Add(d)
	c.agenda.WakeBy(g, deadline)
	return deadline
}

// due reports whether a deadline has come. If it is still to come, the group will
// be awake for it. A zero deadline never comes.
func (c *coordinator) due(g *group, deadline time.Time) bool {
	if deadline.After(c.now.Clock) {
		c.agenda.WakeBy(g, deadline)
		return false
	}
	return !deadline.IsZero()
}

// deadline gives the time of the next tick, or zero.
func (c *coordinator) deadline() time.Time {
	if len(c.groups) == 0 {
		c.nextSweep = time.Time{}
	} else if c.nextSweep.IsZero() {
		c.nextSweep = c.now.Clock.Add(c.view.Settings.OffsetsRetentionCheckInterval)
	}
	return c.agenda.Next(c.nextSweep)
}

func (c *coordinator) tick() {
	c.noticeTopics()
	for _, g := range c.agenda.TakeDue(c.now.Clock) {
		c.submit(g.id, task{run: c.expireMembers, refuse: func(messages.Code) { c.after(g, retryWait) }})
	}
	if !c.nextSweep.IsZero() && !c.nextSweep.After(c.now.Clock) {
		c.nextSweep = time.Time{}
		c.sweep(true)
	}
}

func (c *coordinator) expireMembers(g *group) {
	if g.consumer != nil {
		c.expireConsumers(g)
	} else {
		c.expireClassic(g)
	}
}

// restartSessions gives every member the whole of its timeouts again.
func (c *coordinator) restartSessions(g *group) {
	for _, m := range g.classic.members {
		c.heardFrom(g, m)
	}
	if g.consumer != nil {
		for _, m := range g.consumer.members {
			m.actBy = time.Time{}
			c.heardFromConsumer(g, m)
		}
	}
}
