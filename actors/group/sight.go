package group

import (
	"slices"

	"github.com/troupe-mq/troupe/actors/group/assign"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// This file keeps a pattern from matching the topics that its member may not describe.

// screened reports whether a member's topics depend on its rights.
func (c *coordinator) screened(m *consumer) bool {
	return m.Pattern != "" && c.view.Settings.Access.Enforced
}

// visible narrows the topics that a member's pattern matches, in place. Who a member
// is, is not stored: until a new coordinator hears from it, it keeps the topics that it has.
func (c *coordinator) visible(m *consumer, matches []*metadata.Topic) []*metadata.Topic {
	switch {
	case !c.screened(m):
		return matches
	case m.sight != nil:
		return m.sight.Visible(c.view, matches)
	}
	held := map[messages.UUID]bool{}
	for _, p := range m.Assigned {
		held[p.Topic] = true
	}
	return slices.DeleteFunc(matches, func(t *metadata.Topic) bool { return !held[t.ID] })
}

// lostSight reports whether a member has been dealt a topic that it no longer sees.
// If another member still does, nothing else shows that the group must be dealt again.
func (c *coordinator) lostSight(cg *consumerGroup, members []*consumer, subscribers []assign.Member) bool {
	for i, m := range members {
		if !c.screened(m) {
			continue
		}
		seen := map[messages.UUID]bool{}
		for _, t := range subscribers[i].Topics {
			seen[t.ID] = true
		}
		if slices.ContainsFunc(cg.targets[m.id], func(p messages.PartitionID) bool { return !seen[p.Topic] }) {
			return true
		}
	}
	return false
}
