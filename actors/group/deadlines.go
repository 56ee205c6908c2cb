package group

import (
	"container/heap"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// retryWait is the pause before a deadline is acted on again after a failed write.
const retryWait = time.Second

// agenda is a heap of the groups that have deadlines. A heartbeat only moves a
// deadline later, so it never touches the heap: the group wakes at the old time,
// finds nothing due, and asks for the next.
type agenda []*group

func (a agenda) Len() int { return len(a) }

func (a agenda) Less(i, j int) bool { return a[i].wakeAt.Before(a[j].wakeAt) }

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i, j
}

func (a *agenda) Push(g any) {
	g.(*group).slot = len(*a)
	*a = append(*a, g.(*group))
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	g := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return g
}

func (a *agenda) remove(g *group) {
	if !g.wakeAt.IsZero() {
		heap.Remove(a, g.slot)
		g.wakeAt = time.Time{}
	}
}

// after gives the deadline d from now, and sees to it that the group is awake then.
func (c *coordinator) after(g *group, d time.Duration) time.Time {
	deadline := c.now.Clock.Add(d)
	c.wakeBy(g, deadline)
	return deadline
}

func (c *coordinator) wakeBy(g *group, deadline time.Time) {
	if g.wakeAt.IsZero() {
		g.wakeAt = deadline
		heap.Push(&c.agenda, g)
	} else if deadline.Before(g.wakeAt) {
		g.wakeAt = deadline
		heap.Fix(&c.agenda, g.slot)
	}
}

// due reports whether a deadline has come. If it is still to come, the group will
// be awake for it. A zero deadline never comes.
func (c *coordinator) due(g *group, deadline time.Time) bool {
	if deadline.After(c.now.Clock) {
		c.wakeBy(g, deadline)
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
	if len(c.agenda) > 0 && c.agenda[0].wakeAt.Before(c.nextSweep) {
		return c.agenda[0].wakeAt
	}
	return c.nextSweep
}

func (c *coordinator) tick() {
	c.noticeTopics()
	var due []*group
	for len(c.agenda) > 0 && !c.agenda[0].wakeAt.After(c.now.Clock) {
		due = append(due, c.agenda[0])
		c.agenda.remove(c.agenda[0])
	}
	for _, g := range due {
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
