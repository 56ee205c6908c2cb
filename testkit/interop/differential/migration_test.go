//go:build integration

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// olderEpochs commits from a member whose epoch a rebalance has made stale.
func olderEpochs(s *session) {
	s.awaitGroups()
	of := s.createTopic("member-epochs", 2)
	first, second := s.consumer(1, "epochs", "first", of), s.consumer(1, "epochs", "second", of)
	first.heartbeat("the first joins")
	behind := first.but(func(m *member) { m.version = 10 })
	second.heartbeat("the second joins")
	first.heartbeat("the first must give one up", 0, 1)
	first.ask("while it revokes", behind.commitRequest(of, 1, 1))
	first.heartbeat("the first has", 0)
	first.ask("a partition that it kept", behind.commitRequest(of, 0, 2))
	first.ask("a partition that it gave up", behind.commitRequest(of, 1, 2))

	first.generation = behind.generation
	first.heartbeat("it missed the answer, and claims too much", 0, 1)
	first.heartbeat("it missed the answer", 0)
	first.generation = 0
	first.heartbeat("it joins again")
	first.ask("a consumed topic", &kmsg.OffsetDeleteRequest{Group: first.group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: of.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)},
	}})
}

// patterns compares only where subscriptions end up. Kafka matches in the
// background, so it takes more heartbeats and epochs to get there.
func patterns(s *session) {
	s.awaitGroups()
	s.createTopic("prefixed-logs-a", 1)
	c := s.consumer(1, "patterns", "only", s.createTopic("logs-a", 2))
	join := c.beat()
	join.SubscribedTopicNames, join.SubscribedTopicRegex = nil, new("logs|logs-.*")
	joined := until(c.connection, join, func(r *kmsg.ConsumerGroupHeartbeatResponse) bool {
		return r.Assignment != nil && len(r.Assignment.Topics) > 0
	})
	joined.MemberEpoch = 0
	s.note("a pattern matches whole names", join, joined)
}

// migration moves a live group to the consumer protocol and back.
func migration(s *session) {
	s.awaitGroups()
	of := s.createTopic("migrating", 2)
	old := s.member(9, "migrating")
	old.topics, old.instance = []string{of.name}, new("old")
	old.joinAlone()
	modern := s.consumer(1, "migrating", "modern", of)
	modern.group = old.group

	modern.heartbeat("a member of the consumer protocol joins")
	modern.inspect("mixed")
	old.describe("mixed, by the classic API")
	old.ask("the classic member must join again", old.heartbeatRequest())
	old.ask("it may still commit", old.commitRequest(of, 0, 1))
	old.ask("it may not sync", old.syncRequest())
	old.beginJoin("it joins again")()
	old.ask("it gets its partition", old.syncRequest())
	old.ask("all is well", old.heartbeatRequest())
	old.but(func(m *member) { m.generation += 5 }).misbehave("a future generation", of)
	old.but(func(m *member) { m.instance = new("other") }).misbehave("an unknown instance", of)
	stranger := old.but(func(m *member) { m.id, m.instance = "", nil }).joinRequest()
	stranger.Protocols[0].Name = "other"
	old.ask("another assignor", stranger)
	modern.heartbeat("it takes its partition", 1)
	modern.inspect("stable and mixed")

	modern.generation = -1
	modern.heartbeat("it leaves")
	modern.inspect("classic again")
	old.ask("classic again", old.heartbeatRequest())
	old.joinAlone()
	old.describe("classic again")

	old.ask("the last member leaves", old.leaveRequest())
	modern.generation = 0
	modern.heartbeat("an empty group changes protocol")
	s.ask("and keeps its offsets", offsetFetchRequest(9, old.group, []topic{of}))
}
