package workload

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// GroupSession is the session of every group member, and its rebalance timeout.
const GroupSession = 3 * time.Second

// runClassicMember joins a group, works for a while, leaves or dies, and comes back.
func (c *client) runClassicMember(g *group) {
	static := c.Loop.OneIn(4)
	for c.idle(2 * time.Second) {
		m := &member{client: c, group: g}
		if static {
			m.instance = &c.name
		}
		until := c.Loop.Elapsed() + c.Loop.Between(2*time.Second, 16*time.Second)
		for staying := func() bool { return !c.ending && c.Loop.Elapsed() < until }; staying(); {
			if !m.join() {
				c.backOff()
				continue
			}
			for staying() && m.heartbeat() {
				m.consume()
				c.idle(GroupSession / 3)
			}
		}
		if c.Loop.OneIn(3) {
			c.Note(c.name, "dies")
			c.disconnectAll()
		} else {
			m.leave()
		}
	}
}

// join goes through one rebalance, and reports whether the member has an assignment.
func (m *member) join() bool {
	g := m.group
	subscription := kmsg.ConsumerMemberMetadata{Topics: m.subscription()}
	request := versioned(m.client, 5, kmsg.NewPtrJoinGroupRequest())
	request.Group, request.MemberID, request.InstanceID, request.ProtocolType = g.name, m.id, m.instance, "consumer"
	request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = millis(GroupSession), millis(GroupSession)
	request.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "scatter", Metadata: subscription.AppendTo(nil)}}
	joined := callCoordinator[*kmsg.JoinGroupResponse](m.client, groupCoordinator, g.name, request, GroupSession)
	if joined == nil {
		return false
	}
	if joined.ErrorCode == kerr.MemberIDRequired.Code {
		m.id = joined.MemberID
		return m.join()
	}
	if !m.accepted(kmsg.JoinGroup, joined.ErrorCode) {
		return false
	}
	m.id, m.generation = joined.MemberID, joined.Generation

	sync := versioned(m.client, 3, kmsg.NewPtrSyncGroupRequest())
	sync.Group, sync.Generation, sync.MemberID, sync.InstanceID = g.name, m.generation, m.id, m.instance
	sync.ProtocolType, sync.Protocol = &request.ProtocolType, joined.Protocol
	if joined.LeaderID == m.id && !joined.SkipAssignment {
		sync.GroupAssignment = m.assignRandomly(joined.Members)
	}
	synced := callCoordinator[*kmsg.SyncGroupResponse](m.client, groupCoordinator, g.name, sync, GroupSession)
	if synced == nil || !m.accepted(kmsg.SyncGroup, synced.ErrorCode) {
		return false
	}
	m.cursors = nil
	mine := m.readAssignment(synced.MemberAssignment)
	m.Count("clients", "a classic member got an assignment")
	m.Note(m.name, "owns %s in generation %d", names(mine), m.generation)
	g.Assigned(m.name, m.generation, m.assign(mine)...)
	return true
}

// assignRandomly assigns at random, so that two leaders of one generation would disagree.
func (m *member) assignRandomly(members []kmsg.JoinGroupResponseMember) (assignments []kmsg.SyncGroupRequestGroupAssignment) {
	if len(members) == 0 {
		m.Fail("%s leads generation %d, and was told of no members", m.name, m.generation)
		return nil
	}
	shares := make([]kmsg.ConsumerMemberAssignment, len(members))
	for _, p := range m.permanent() {
		share := &shares[m.Loop.Rand.IntN(len(shares))]
		share.Topics = append(share.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: p.topic.Name, Partitions: []int32{p.index}})
	}
	for i, to := range members {
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.MemberID, MemberAssignment: shares[i].AppendTo(nil)})
	}
	return assignments
}

func (m *member) readAssignment(data []byte) (mine []*partition) {
	var share kmsg.ConsumerMemberAssignment
	if err := share.ReadFrom(data); err != nil {
		m.Fail("%s got an assignment that its leader did not make: %q", m.name, data)
	}
	for _, t := range share.Topics {
		for _, p := range m.permanent() {
			if p.topic.Name == t.Topic && p.index == t.Partitions[0] {
				mine = append(mine, p)
			}
		}
	}
	return mine
}

// heartbeat reports false when the member must join again.
func (m *member) heartbeat() bool {
	request := versioned(m.client, 3, kmsg.NewPtrHeartbeatRequest())
	request.Group, request.Generation, request.MemberID, request.InstanceID = m.group.name, m.generation, m.id, m.instance
	response := callCoordinator[*kmsg.HeartbeatResponse](m.client, groupCoordinator, m.group.name, request, 0)
	return response == nil || m.accepted(kmsg.Heartbeat, response.ErrorCode) || kerr.TypedErrorForCode(response.ErrorCode).Retriable
}

func (m *member) leave() {
	request := versioned(m.client, 3, kmsg.NewPtrLeaveGroupRequest())
	request.Group = m.group.name
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}
	if response := callCoordinator[*kmsg.LeaveGroupResponse](m.client, groupCoordinator, m.group.name, request, 0); response != nil {
		m.accepted(kmsg.LeaveGroup, response.ErrorCode)
	}
}

func (m *member) accepted(api kmsg.Key, code messages.Code) bool {
	if code == kerr.UnknownMemberID.Code || code == kerr.FencedInstanceID.Code {
		m.id = ""
	}
	return m.expectFromCoordinator(api, m.group.name, code, membershipErrors...)
}

func names(partitions []*partition) (names []string) {
	for _, p := range partitions {
		names = append(names, p.name)
	}
	return names
}
