package group

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/limit"
	"github.com/troupe-mq/troupe/messages/settings"
)

// crowded reports whether g is a new group for which this coordinator has no room.
func (c *coordinator) crowded(g *group) bool {
	topic := c.view.Topic(messages.OffsetsTopic)
	// The entries include g's own, and those of groups that are being made.
	if g.exists || topic == nil || len(c.groups) <= settings.Share(c.view.Settings.Limits.Groups, len(topic.Partitions)) {
		return false
	}
	c.reached("cluster.max.groups", g)
	return true
}

func (c *coordinator) reached(setting string, g *group) {
	limit.Reached(c.env.Logger, setting, "group", brief(g.id))
}
