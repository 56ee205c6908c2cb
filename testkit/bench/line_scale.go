package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// scaleCase makes one kind of thing, one at a time. prepare sets a broker up for
// that many, and gives the work that is measured.
type scaleCase struct {
	name     string
	count    int
	prepare  func(g *target, c *conn, count int) (work func())
	settings []string
	// memory is the target for the broker at ten times count.
	memory []goal
}

// measureScale shows whether a change costs about its own size. If it does, ten times as
// many changes take about ten times the CPU and the memory.
func measureScale(b *bench) {
	for _, s := range b.systemsOf(troupe) {
		for _, c := range []scaleCase{
			{"topics", b.Scale, createTopics, nil, []goal{atMost(150, absolute)}},
			{"ACLs", 2 * b.Scale, createACLs, []string{"authorizer.class.name=" + settings.StandardAuthorizer, "super.users=User:ANONYMOUS"}, nil},
			{"group members", max(b.Scale*3/5, 1), joinMembers, []string{"offsets.topic.num.partitions=1"}, nil},
		} {
			name := func(count int, what string) string {
				return fmt.Sprintf("%d %s, one at a time: %s", count, c.name, what)
			}
			alternate(min(b.Rounds, 3), []int{c.count, 10 * c.count}, func(count int) {
				g := s.start(b.t, 1, c.settings...)
				// Memory is counted from here, as the work could reuse what the preparation has freed.
				fresh := g.usage()
				work := c.prepare(g, g.dial(), count)
				before := g.usage()
				work()
				after := g.usage()
				g.kill()
				b.report.add(s, name(count, "CPU"), "s", (after.cpu - before.cpu).Seconds())
				// Less than a megabyte cannot be told from the garbage collector's noise.
				b.report.add(s, name(count, "added memory"), "MB", max(float64(after.resident-fresh.resident)/1e6, 1))
				if count > c.count {
					b.report.add(s, name(count, "resident memory"), "MB", float64(after.resident)/1e6, c.memory...)
				}
			})
			for _, what := range []string{"CPU", "added memory"} {
				growth := b.report.ratio(s, name(10*c.count, what), name(c.count, what))
				b.report.add(s, "ten times the "+c.name+": growth of "+what, "ratio", growth, atMost(12, absolute))
			}
		}
	}
}

func createTopics(g *target, c *conn, count int) func() {
	return func() {
		for i := range count {
			topics := []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint("topic-", i), NumPartitions: 1, ReplicationFactor: 1}}
			response := mustCall[*kmsg.CreateTopicsResponse](g.t, c, &kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 30_000, Topics: topics})
			g.check(response.Topics[0].ErrorCode)
		}
		g.awaitWritable(fmt.Sprint("topic-", count-1))
	}
}

func createACLs(g *target, c *conn, count int) func() {
	return func() {
		for i := range count {
			response := mustCall[*kmsg.CreateACLsResponse](g.t, c, &kmsg.CreateACLsRequest{Version: 2, Creations: []kmsg.CreateACLsRequestCreation{{
				ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprint("topic-", i), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: fmt.Sprint("User:app-", i), Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
			}}})
			g.check(response.Results[0].ErrorCode)
		}
	}
}

// joinMembers fills a group on the consumer protocol, whose topic has a partition for each member.
// The work goes on until each member owns one, so that it includes what the broker has put off.
func joinMembers(g *target, c *conn, count int) func() {
	topic := g.newTopic(int32(count))
	g.awaitWritable(topic)
	rig.Eventually(g.t, "the group's coordinator", func() error {
		mustCall[*kmsg.FindCoordinatorResponse](g.t, c, &kmsg.FindCoordinatorRequest{CoordinatorKey: topic})
		return kerr.ErrorForCode(mustCall[*kmsg.OffsetFetchResponse](g.t, c, &kmsg.OffsetFetchRequest{Version: 5, Group: topic}).ErrorCode)
	})
	members := make([]kmsg.ConsumerGroupHeartbeatRequest, count)
	for i := range members {
		members[i] = kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: topic, MemberID: fmt.Sprint("member-", i), RebalanceTimeoutMillis: 300_000,
			SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
	}
	// A member's first heartbeat is its join. Each one confirms the assignment that the last brought.
	heartbeatAll := func() (err error) {
		for i := range members {
			m := &members[i]
			response := mustCall[*kmsg.ConsumerGroupHeartbeatResponse](g.t, c, m)
			g.check(response.ErrorCode)
			m.MemberEpoch, m.Topics = response.MemberEpoch, m.Topics[:0]
			for _, assigned := range response.Assignment.Topics {
				m.Topics = append(m.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic(assigned))
			}
			if len(m.Topics) != 1 || len(m.Topics[0].Partitions) != 1 {
				err = fmt.Errorf("%s has %v", m.MemberID, m.Topics)
			}
		}
		return err
	}
	return func() {
		if heartbeatAll() != nil {
			// Real members pause between heartbeats. Without this, they would poll for the batched assignment.
			time.Sleep(time.Duration(count) * time.Millisecond)
			rig.Eventually(g.t, "a partition for each member", heartbeatAll)
		}
	}
}
