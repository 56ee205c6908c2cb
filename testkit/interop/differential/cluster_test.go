//go:build integration

package differential

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// place makes a topic of one partition on those brokers, and waits until all know it.
func (s *session) place(name string, replicas []int32, settings ...string) topic {
	request := assigned(name, replicas)
	request.Configs = newTopic(name, -1, -1, settings...).Configs
	s.post(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{request}})()
	s.awaitPartition(name, replicas[0], replicas)
	return s.awaitTopic(name, 1)
}

// awaitPartition waits until every broker shows that leader, and those replicas in sync.
func (s *session) awaitPartition(name string, leader int32, replicas []int32) {
	for _, broker := range s.cluster.Brokers {
		until(s.connect(broker.ID), metadataRequest(12, false, name), func(r *kmsg.MetadataResponse) bool {
			p := r.Topics[0].Partitions
			return len(p) == 1 && p[0].Leader == leader && slices.Equal(p[0].Replicas, replicas) && len(p[0].ISR) == len(replicas)
		})
	}
}

func wrongBroker(s *session) {
	of := s.place("elsewhere", []int32{2, 1})
	s.connect(2).ask("the leader", produceRequest(13, -1, of, 0, plain(0)))
	s.connect(3).misdirect("a stranger", of)
	s.misdirect("a follower", of)

	s.awaitGroups()
	coordinator := s.post(&kmsg.FindCoordinatorRequest{CoordinatorKey: name("lost", 9)})().(*kmsg.FindCoordinatorResponse).NodeID
	m := s.member(9, "lost")
	m.connection = s.connect(coordinator%3 + 1)
	const label = "not the coordinator"
	m.ask(label, m.joinRequest())
	m.misbehave(label, of)
	m.ask(label, m.leaveRequest())
	m.describe(label)
	for _, v := range []int16{1, 7, 9} {
		m.ask(label, offsetFetchRequest(v, m.group, []topic{of}))
	}
	m.ask(label, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}})
	m.ask(label, &kmsg.OffsetDeleteRequest{Group: m.group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: of.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}}})
}

func (c *connection) misdirect(label string, of topic) {
	for _, v := range []int16{9, 13} {
		c.ask(label, produceRequest(v, 1, of, 0, plain(0)))
	}
	for _, v := range []int16{10, 12, 17} {
		c.ask(label, fetchRequest(v, of, 0))
	}
	c.ask(label, listOffsetsRequest(7, of.name, 0, -1))
	c.ask(label, epochRequest(4, of.name, 0, -1, 0))
	c.ask(label, deleteRequest(2, of.name, 0, 0))
}

func reassignment(s *session) {
	of := s.place("moving", []int32{1, 2})
	s.write(of, 0, plain(0, 1))
	fixed := reassignRequest(1, of.name, 0, []int32{1, 2, 3})
	fixed.AllowReplicationFactorChange = false
	s.ask("more replicas, not allowed", fixed)

	s.ask("another order", reassignRequest(1, of.name, 0, []int32{2, 1}))
	s.awaitPartition(of.name, 1, []int32{2, 1})
	s.ask("the preferred leader", &kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: 30_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: of.name, Partitions: []int32{0}}}})
	s.awaitPartition(of.name, 2, []int32{2, 1})
	s.awaitTopic(of.name, 1)

	leader := s.connect(2)
	leader.ask("the new leader", produceRequest(13, -1, of, 0, plain(2)))
	leader.ask("both epochs", fetchRequest(17, of, 0))
	leader.ask("the end of the old epoch", epochRequest(4, of.name, 0, 1, 0))
	leader.ask("a fenced epoch", epochRequest(4, of.name, 0, 0, 0))
	leader.ask("the earliest, in the old epoch", listOffsetsRequest(7, of.name, 0, -2))
	request := fetchRequest(17, of, 3)
	request.Topics[0].Partitions[0].LastFetchedEpoch = 0
	leader.ask("a log that diverges", request)
	request.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
	leader.ask("a fenced epoch", request)
	leader.ask("on all replicas", deleteRequest(2, of.name, 0, 2))

	s.ask("to another broker", reassignRequest(0, of.name, 0, []int32{3}))
	s.awaitPartition(of.name, 3, []int32{3})
	s.awaitTopic(of.name, 1)
	s.ask("done", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000})
	s.connect(3).ask("moved", fetchRequest(17, of, 2))
}
