//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// awaitGroups has the offsets topic made, and waits for its coordinators.
func (s *session) awaitGroups() topic {
	for _, group := range []string{"a", "b", "c"} { // one for each partition
		found := until(s.connection, &kmsg.FindCoordinatorRequest{CoordinatorKey: group}, func(r *kmsg.FindCoordinatorResponse) bool { return r.ErrorCode == 0 })
		until(s.connect(found.NodeID), &kmsg.OffsetFetchRequest{Version: 7, Group: group}, func(r *kmsg.OffsetFetchResponse) bool { return r.ErrorCode == 0 })
	}
	return s.awaitTopic("__consumer_offsets", 3)
}

func findCoordinator(s *session) {
	s.ask("the offsets topic", metadataRequest(12, false, s.awaitGroups().name))
	s.ask("its settings", describeRequest(4, topicResource, "__consumer_offsets", "cleanup.policy", "segment.bytes", "compression.type"))
	for v := range versions(kmsg.FindCoordinator) {
		s.ask("groups", &kmsg.FindCoordinatorRequest{Version: v, CoordinatorKey: "g", CoordinatorKeys: []string{"g", "h", ""}})
		s.ask("no key", &kmsg.FindCoordinatorRequest{Version: v})
		s.ask("an unknown type", &kmsg.FindCoordinatorRequest{Version: v, CoordinatorType: 9, CoordinatorKey: "g", CoordinatorKeys: []string{"g"}})
	}
}

// member is a client of the classic protocol. It speaks each API at version, or at
// that API's newest.
type member struct {
	*connection
	version    int16
	group, id  string
	instance   *string
	generation int32
	topics     []string
}

func (s *session) member(version int16, group string) *member {
	return &member{connection: s.connect(1), version: version, group: name(group, version), generation: -1, topics: []string{"subscribed"}}
}

func (m *member) joinRequest() *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: m.topics}
	return &kmsg.JoinGroupRequest{
		Version: newest(kmsg.JoinGroup, m.version), Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer",
		SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

// beginJoin joins, after asking for a member ID where that is required.
func (m *member) beginJoin(label string) func() {
	if m.id == "" && m.instance == nil && m.version >= 4 {
		m.id = m.ask("asking for an ID", m.joinRequest()).(*kmsg.JoinGroupResponse).MemberID
	}
	wait := m.begin(label, m.joinRequest())
	return func() {
		joined := wait().(*kmsg.JoinGroupResponse)
		m.id, m.generation = joined.MemberID, joined.Generation
	}
}

func (m *member) syncRequest(members ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{
		Version: newest(kmsg.SyncGroup, m.version), Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for i, other := range members {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: m.topics[0], Partitions: []int32{int32(i)}}}}
		request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: assignment.AppendTo(nil)})
	}
	return request
}

// joinAlone makes the member the only one of a stable group.
func (m *member) joinAlone() *member {
	m.beginJoin("joining alone")()
	m.ask("assigning to itself", m.syncRequest(m))
	return m
}

func (m *member) heartbeatRequest() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: newest(kmsg.Heartbeat, m.version), Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) leaveRequest() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{
		Version: newest(kmsg.LeaveGroup, m.version), Group: m.group, MemberID: m.id,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}},
	}
}

func (m *member) commitRequest(of topic, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Version: newest(kmsg.OffsetCommit, m.version), Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: of.name, TopicID: of.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, Timestamp: -1, LeaderEpoch: 3, Metadata: new("note")},
		}}},
	}
}

func (m *member) describe(label string) {
	m.ask(label, &kmsg.DescribeGroupsRequest{Version: newest(kmsg.DescribeGroups, m.version), Groups: []string{m.group}, IncludeAuthorizedOperations: true})
}

// but gives a copy of the member that is wrong in some way.
func (m *member) but(edit func(*member)) *member {
	changed := *m
	edit(&changed)
	return &changed
}

// misbehave sends what the coordinator should refuse.
func (m *member) misbehave(label string, of topic) {
	m.ask(label, m.heartbeatRequest())
	m.ask(label, m.syncRequest())
	m.ask(label, m.commitRequest(of, 0, 1))
}

func classicGroup(s *session) {
	s.awaitGroups()
	of := s.createTopic("consumed", 1)
	for v := range versions(kmsg.JoinGroup) {
		m := s.member(v, "classic")
		join := func(label string, edit func(*kmsg.JoinGroupRequest)) {
			request := m.joinRequest()
			edit(request)
			m.ask(label, request)
		}
		join("no group ID", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
		join("a short session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 })
		join("an unknown member of no group", func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" })
		join("no protocols", func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })

		m.beginJoin("the first member")()
		m.describe("before the assignment")
		m.ask("before the assignment", m.heartbeatRequest())
		m.ask("before the assignment", m.commitRequest(of, 0, 1))
		m.ask("the leader", m.syncRequest(m))
		m.ask("again", m.syncRequest())
		m.ask("stable", m.heartbeatRequest())
		m.describe("stable")

		join("an unknown member", func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" })
		join("another protocol type", func(r *kmsg.JoinGroupRequest) { r.MemberID, r.ProtocolType = "", "connect" })
		join("another protocol", func(r *kmsg.JoinGroupRequest) { r.MemberID, r.Protocols[0].Name = "", "sticky" })
		other := m.syncRequest()
		other.Protocol = new("sticky")
		m.ask("another protocol", other)
		m.but(func(m *member) { m.generation++ }).misbehave("a future generation", of)
		m.but(func(m *member) { m.id, m.generation = "", -1 }).misbehave("not a member", of)
		for _, wrong := range []struct {
			label string
			edit  func(*member)
		}{
			{"an unknown member", func(m *member) { m.id = "nobody" }},
			{"an unknown group", func(m *member) { m.group = "none" }},
			{"no group ID", func(m *member) { m.group = "" }},
		} {
			m.but(wrong.edit).misbehave(wrong.label, of)
			m.ask(wrong.label, m.but(wrong.edit).leaveRequest())
		}
		m.ask("leaving", m.leaveRequest())
		m.misbehave("after leaving", of)
		m.describe("empty")
	}
}

func rebalance(s *session) {
	s.awaitGroups()
	of := s.createTopic("shared", 2)
	for _, v := range []int16{0, 5, 9} {
		first, second := s.member(v, "pair").joinAlone(), s.member(v, "pair")
		joined := second.beginJoin("the second member")
		until(first.connection, first.heartbeatRequest(), func(r *kmsg.HeartbeatResponse) bool { return r.ErrorCode == kerr.RebalanceInProgress.Code })
		first.describe("preparing")
		first.ask("preparing", first.commitRequest(of, 0, 1))
		first.ask("preparing", first.syncRequest())
		first.beginJoin("the leader again")()
		joined()
		synced := second.begin("the follower", second.syncRequest())
		first.ask("the leader", first.syncRequest(first, second))
		synced()
		first.describe("two members")
		second.beginJoin("a follower with nothing new")()
		first.but(func(m *member) { m.generation-- }).misbehave("the last generation", of)
		first.ask("the leader leaves", first.leaveRequest())
		second.ask("after the leader left", second.heartbeatRequest())
		second.joinAlone()
	}
}

func staticMembers(s *session) {
	s.awaitGroups()
	of := s.createTopic("static", 1)
	for _, v := range []int16{7, 8, 9} {
		old := s.member(v, "static")
		old.instance = new("host-1")
		reborn := old.joinAlone().but(func(m *member) { m.id = "" })
		reborn.beginJoin("after a restart")()
		reborn.ask("after a restart", reborn.syncRequest())
		reborn.describe("after a restart")
		old.misbehave("fenced", of)
		old.ask("fenced", old.joinRequest())
		old.ask("fenced", old.leaveRequest())
		old.ask("an unknown instance", old.but(func(m *member) { m.id, m.instance = "", new("host-2") }).leaveRequest())
		old.ask("by instance alone", old.but(func(m *member) { m.id = "" }).leaveRequest())
		reborn.describe("empty")
	}
}

// offsetFetchRequest asks for two partitions of each topic, or for all if topics is nil.
func offsetFetchRequest(version int16, group string, topics []topic) *kmsg.OffsetFetchRequest {
	request := &kmsg.OffsetFetchRequest{Version: version, Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	batched := &request.Groups[0]
	if topics != nil {
		request.Topics, batched.Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range topics {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: []int32{0, 1}})
		batched.Topics = append(batched.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: []int32{0, 1}})
	}
	return request
}

func offsets(s *session) {
	s.awaitGroups()
	of := s.createTopic("committed", 2)
	for v := range versions(kmsg.OffsetCommit) {
		m := s.member(v, "simple")
		m.ask("without a group", m.commitRequest(of, 0, 42))
		m.ask("a missing topic", m.commitRequest(missing, 0, 1))
		m.ask("a missing partition", m.commitRequest(of, 2, 1))
		request := m.commitRequest(of, 1, 1)
		request.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 5000))
		m.ask("long metadata", request)

		m.ask("named", offsetFetchRequest(v, m.group, []topic{of, missing}))
		m.ask("none", offsetFetchRequest(v, m.group, []topic{}))
		m.ask("an unknown group", offsetFetchRequest(v, "none", []topic{of}))
		request.Topics[0].Partitions[0].Metadata = nil
		m.ask("null metadata", request)
		if v >= 2 {
			all := offsetFetchRequest(v, m.group, nil)
			all.RequireStable, all.Groups = true, append(all.Groups, offsetFetchRequest(v, name("simple", 0), nil).Groups...)
			m.ask("all", all)
		}
		m.describe("only offsets")
	}
}

func groupAdmin(s *session) {
	s.awaitGroups()
	subscribed, other := s.createTopic("subscribed", 1), s.createTopic("unsubscribed", 1)
	live := s.member(9, "live").joinAlone()
	live.ask("subscribed", live.commitRequest(subscribed, 0, 1))
	live.ask("not subscribed", live.commitRequest(other, 0, 1))
	for _, group := range []string{live.group, "none", ""} {
		request := &kmsg.OffsetDeleteRequest{Group: group}
		for _, t := range []topic{subscribed, other, missing} {
			request.Topics = append(request.Topics, kmsg.OffsetDeleteRequestTopic{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}, {Partition: 7}}})
		}
		s.ask("of group "+group, request)
	}
	s.ask("what is left", offsetFetchRequest(9, live.group, nil))

	for v := range versions(kmsg.DeleteGroups) {
		m := s.member(v, "deleted")
		m.ask("setting up", m.commitRequest(other, 0, 1))
		s.ask("one of each", &kmsg.DeleteGroupsRequest{Version: v, Groups: []string{m.group, live.group, "none", ""}})
		s.ask("deleted", offsetFetchRequest(9, m.group, nil))
	}
	for v := range versions(kmsg.DescribeGroups) {
		s.ask("one of each", &kmsg.DescribeGroupsRequest{Version: v, Groups: []string{live.group, "none", ""}, IncludeAuthorizedOperations: v%2 == 0})
	}
	for v := range versions(kmsg.ListGroups) {
		s.ask("all", &kmsg.ListGroupsRequest{Version: v})
		s.ask("by state", &kmsg.ListGroupsRequest{Version: v, StatesFilter: []string{"stable", "nonsense"}})
		s.ask("by type", &kmsg.ListGroupsRequest{Version: v, TypesFilter: []string{"Consumer"}})
	}
}
