package policy_test

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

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
	c.draft.MarkDeadBrokers(c.now)
	c.draft.CancelStalledMoves()
	c.draft.StartMoves(plan.Next(now))
	return said
}

// Otherwise creating a topic could set off the copy of an old and large partition.
func TestANewTopicLeavesTheBalancerNothingToCopy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.IntRange(1, 8).Draw(t, "brokers")
		c := rackedCluster(brokers, 1)
		for topic := range 4 {
			c.run(fmt.Sprintf("create t%d partitions=%d replicas=%d", topic, rapid.IntRange(1, 12).Draw(t, "partitions"), rapid.IntRange(1, min(brokers, 3)).Draw(t, "replicas")))
			c.commit()
			for _, m := range balance.NewPlan(balance.Of(c.image, c.static.Balancer), balance.Even).Moves {
				if m.Reason != balance.Lead {
					t.Fatalf("after topic %d it plans %+v", topic, m)
				}
			}
		}
	})
}
