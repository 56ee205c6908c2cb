package group

import "github.com/troupe-mq/troupe/messages"

// sweep deletes the offsets of deleted topics. With expire it also deletes those
// past their retention, and then the groups that have nothing left. What fails
// is found again by the next sweep.
func (c *coordinator) sweep(groupIDs []string, expire bool) {
	ignore := func(messages.Code) {}
	for _, id := range groupIDs {
		if g := c.groups[id]; len(c.garbage(g, expire)) == 0 && (!expire || !g.abandoned()) {
			continue
		}
		// The group is judged again when it is alone, lest a tombstone follow a new commit.
		c.submit(id, task{alone: true, refuse: ignore, run: func(g *group) {
			c.dropOffsets(g, c.garbage(g, expire), func() {
				if expire && g.abandoned() {
					c.dropGroup(g, func() {}, ignore)
				}
			}, ignore)
		}})
	}
}

func (g *group) abandoned() bool {
	return g.exists && g.empty() && len(g.offsets) == 0 && len(g.pending) == 0 && len(g.classic.invited) == 0
}

// garbage lists the partitions whose offsets are to go.
func (c *coordinator) garbage(g *group, expire bool) []topicPartition {
	expired := func(topicPartition, offset) bool { return false }
	if expire {
		expired = c.expiry(g)
	}
	// A tombstone takes the committed offset and the pending ones, so one of them
	// that is still wanted keeps the rest.
	wanted := map[topicPartition]bool{}
	for _, offsets := range g.pending {
		for p, o := range offsets {
			wanted[p] = wanted[p] || !c.orphaned(p, o)
		}
	}
	return g.partitions(func(p topicPartition, _ offset) bool {
		o, committed := g.offsets[p]
		return !wanted[p] && (!committed || c.orphaned(p, o) || expired(p, o))
	})
}

// expiry gives the test for offsets.retention.minutes. An offset never expires
// while a member may consume its topic. The time counts from the commit, or from
// when a classic group became empty if that was later.
func (c *coordinator) expiry(g *group) func(topicPartition, offset) bool {
	subscribed, known := c.subscriptions(g)
	var emptySince int64
	if g.consumer == nil && g.empty() {
		emptySince = g.classic.since
	} else if g.consumer == nil && g.classic.state != stable {
		known = false
	}
	return func(p topicPartition, o offset) bool {
		if !known || subscribed[p.topic] {
			return false
		}
		if o.expiresAt != -1 {
			return c.now.UnixMilli >= o.expiresAt
		}
		return c.now.UnixMilli-max(o.committedAt, emptySince) >= c.view.Settings.OffsetsRetention.Milliseconds()
	}
}
