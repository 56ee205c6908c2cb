package policy_test

import (
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
)

// balance is one of the controller's rounds, after a while.
func (c *cluster) balance(after time.Duration) (said string) {
	c.now = c.now.Add(after)
	config := c.static.WithDynamic(c.image.Configs[messages.NoNode], nil).Balancer
	goal := balance.Drain
	if config.Enabled {
		goal = balance.Even
	}
	now := balance.Of(c.image, config)
	plan := balance.NewPlan(now, goal)
	for _, m := range plan.Moves {
		if obstacle := plan.Obstacle(now, m); obstacle != "" {
			said += fmt.Sprintf("%s-%d waits: %s\n", m.Topic, m.Index, obstacle)
		}
	}
	c.draft.GiveUp(c.now)
	c.draft.Begin(plan.Next(now))
	return said
}
