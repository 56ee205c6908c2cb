//go:build integration

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumer is a client of the protocol in which the coordinator assigns partitions.
type consumer struct {
	*member
	of topic
}

func (s *session) consumer(version int16, group, id string, of topic) *consumer {
	m := s.member(version, group)
	m.id, m.generation = id, 0
	return &consumer{m, of}
}

// beat says that the consumer owns those partitions. At epoch 0 it joins.
func (c *consumer) beat(owned ...int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: c.version, Group: c.group, MemberID: c.id, MemberEpoch: c.generation, InstanceID: c.instance,
		RebalanceTimeoutMillis: -1, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if c.generation == 0 {
		request.RebalanceTimeoutMillis, request.SubscribedTopicNames, request.ServerAssignor = 300_000, []string{c.of.name}, new("range")
	}
	if len(owned) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: c.of.id, Partitions: owned})
	}
	return request
}

func (c *consumer) heartbeat(label string, owned ...int32) {
	if response := c.ask(label, c.beat(owned...)).(*kmsg.ConsumerGroupHeartbeatResponse); response.ErrorCode == 0 {
		c.generation = response.MemberEpoch
	}
}

func (c *consumer) inspect(label string, others ...string) {
	c.ask(label, &kmsg.ConsumerGroupDescribeRequest{Version: c.version, Groups: append(others, c.group), IncludeAuthorizedOperations: true})
}

func consumerGroup(s *session) {
	s.awaitGroups()
	of := s.createTopic("balanced", 2)
	classic := s.member(9, "classic-beside").joinAlone()
	for v := range versions(kmsg.ConsumerGroupHeartbeat) {
		first, second := s.consumer(v, "consumers", "first", of), s.consumer(v, "consumers", "second", of)
		type request = kmsg.ConsumerGroupHeartbeatRequest
		refused := func(label string, edit func(*request)) {
			beat := first.beat()
			edit(beat)
			first.ask(label, beat)
		}
		refused("no group ID", func(r *request) { r.Group = "" })
		refused("no subscription", func(r *request) { r.SubscribedTopicNames = nil })
		refused("no rebalance timeout", func(r *request) { r.RebalanceTimeoutMillis = -1 })
		refused("no list of partitions", func(r *request) { r.Topics = nil })
		refused("an unknown assignor", func(r *request) { r.ServerAssignor = new("fancy") })
		refused("an empty instance ID", func(r *request) { r.InstanceID = new("") })
		refused("an unknown group", func(r *request) { r.MemberEpoch = 3 })
		if v >= 1 {
			refused("no member ID", func(r *request) { r.MemberID = "" })
			refused("a bad pattern", func(r *request) { r.SubscribedTopicRegex = new("[") })
		}

		first.heartbeat("the first joins")
		first.heartbeat("it takes both", 0, 1)
		first.inspect("stable", "none", "", classic.group)
		second.heartbeat("the second joins")
		first.heartbeat("the first must give one up", 0, 1)
		first.inspect("reconciling")
		second.heartbeat("the second waits")
		first.heartbeat("the first has", 0)
		second.heartbeat("the second gets it")
		second.heartbeat("it takes it", 1)
		first.inspect("shared")
		first.describe("by the classic API")

		refused("a future epoch", func(r *request) { r.MemberEpoch += 5 })
		refused("an unknown member", func(r *request) { r.MemberID = "nobody" })
		for _, version := range []int16{8, 9} {
			committer := first.but(func(m *member) { m.version = version })
			first.ask("a member", committer.commitRequest(of, 0, 5))
			committer.generation += 5
			first.ask("a future epoch", committer.commitRequest(of, 0, 6))
		}
		read := offsetFetchRequest(9, first.group, []topic{of})
		read.Groups[0].MemberID, read.Groups[0].MemberEpoch = &first.id, first.generation
		first.ask("a member", read)
		read.Groups[0].MemberEpoch += 5
		first.ask("a future epoch", read)
		s.ask("consumer groups", &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"consumer"}})
		s.ask("with members", &kmsg.DeleteGroupsRequest{Groups: []string{first.group}})

		first.generation = -1
		first.heartbeat("the first leaves")
		second.heartbeat("the second gets both", 1)
		second.generation = -1
		second.heartbeat("the second leaves")
		first.inspect("empty")

		static, twin := s.consumer(v, "static-consumers", "first", of), s.consumer(v, "static-consumers", "second", of)
		static.instance, twin.instance = new("host"), new("host")
		static.heartbeat("a static member joins")
		twin.heartbeat("its instance is in use")
		static.generation = -2
		static.heartbeat("it leaves for a while")
		twin.heartbeat("it is back")
		twin.inspect("replaced")
	}
}
