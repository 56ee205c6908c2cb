package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func join(t *testing.T, c addressed, group, topic string, options ...kgo.Opt) *kgo.Client {
	return connect(t, c, append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(), kgo.HeartbeatInterval(50*time.Millisecond))...)
}

// awaitShares waits until the group is stable, with that many partitions for each member.
func awaitShares(t *testing.T, adm *kadm.Client, group string, want ...int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("shares of %v", want), func() error {
		described, err := adm.DescribeGroups(t.Context(), group)
		if err != nil {
			return err
		}
		var shares []int
		for _, member := range described[group].Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) == 1 {
				shares = append(shares, len(assigned.Topics[0].Partitions))
			}
		}
		if described[group].State != "Stable" || !slices.Equal(shares, want) {
			return fmt.Errorf("the group is %s, with %v", described[group].State, shares)
		}
		return nil
	})
}

func TestMembersShareAndGroupsDoNot(t *testing.T) {
	c := start(t, 1)
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			c.CreateTopic(name, 4)
			adm, producer := admin(t, c), connect(t, c)
			options := []kgo.Opt{kgo.Balancers(balancer), kgo.MetadataMaxAge(100 * time.Millisecond)}
			first := join(t, c, name, name, options...)
			awaitShares(t, adm, name, 4)
			second := join(t, c, name, name, options...)
			awaitShares(t, adm, name, 2, 2)

			want := numbered("v", 40)
			for i, value := range want {
				write(t, producer, name, int32(i%4), value)
			}
			equal(t, "two members", slices.Sorted(slices.Values(valuesOf(append(poll(t, first, 20), poll(t, second, 20)...)))), want)
			equal(t, "another group", slices.Sorted(slices.Values(valuesOf(poll(t, join(t, c, name+"-2", name), 40)))), want)

			rig.Check(t, must(adm.UpdatePartitions(bounded(t), 6, name))(t).Error())
			awaitShares(t, adm, name, 3, 3)
			second.Close()
			awaitShares(t, adm, name, 6)
		})
	}
}

func TestGroupAndProducerResumeAfterRestart(t *testing.T) {
	for name, stop := range map[string]func(*testkit.Broker){"stop": (*testkit.Broker).Stop, "kill": (*testkit.Broker).Kill} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 1)
			c.CreateTopic("t", 1, "max.message.bytes=5000")
			want := numbered("v", 20)
			producer := connect(t, c, kgo.StopProducerOnDataLossDetected())
			write(t, producer, "t", 0, want[:10]...)
			member := join(t, c, "g", "t")
			rig.Check(t, member.CommitRecords(bounded(t), poll(t, member, 10)[6]))
			member.Close()

			stop(c.Broker(1))
			c.Broker(1).Restart()
			write(t, producer, "t", 0, want[10:]...)
			equal(t, "after the restart", valuesOf(poll(t, join(t, c, "g", "t"), 13)), want[7:])
			if got := topicConfig(t, admin(t, c), "t", "max.message.bytes"); got != "5000" {
				t.Errorf("the topic's setting came back as %q", got)
			}
		})
	}
}

func TestGroupAdmin(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1)
	ctx, adm := bounded(t), admin(t, c)
	write(t, connect(t, c), "t", 0, numbered("v", 5)...)
	member := join(t, c, "g", "t")
	rig.Check(t, member.CommitRecords(ctx, poll(t, member, 5)[1]))

	equal(t, "groups", must(adm.ListGroups(ctx))(t).Groups(), []string{"g"})
	if lag := must(adm.Lag(ctx, "g"))(t)["g"].Lag.Total(); lag != 3 {
		t.Errorf("the lag is %d, want 3", lag)
	}
	wantError(t, "delete a live group", deleteGroup(ctx, adm, "g"), kerr.NonEmptyGroup)
	member.Close()
	rig.Check(t, deleteGroup(ctx, adm, "g"))
	equal(t, "groups", must(adm.ListGroups(ctx))(t).Groups(), nil)
	equal(t, "a new member", valuesOf(poll(t, join(t, c, "g", "t"), 5)), numbered("v", 5))
}

func deleteGroup(ctx context.Context, adm *kadm.Client, group string) error {
	_, err := adm.DeleteGroup(ctx, group)
	return err
}
