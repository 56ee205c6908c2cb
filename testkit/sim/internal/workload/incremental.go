package workload

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// leavingEpoch in a heartbeat says that the member leaves its group.
const leavingEpoch = -1

// incremental is a member of a KIP-848 group. Its generation is its member epoch.
type incremental struct {
	member
	assignor string
	owned    []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// runIncrementalMember joins a group, works for a while, leaves or dies, and comes back.
func (c *client) runIncrementalMember(g *group) {
	for c.idle(2 * time.Second) {
		m := &incremental{member: member{client: c, group: g}, assignor: sched.Pick(c.Loop, "uniform", "range")}
		m.reset()
		until := c.Loop.Elapsed() + c.Loop.Between(2*time.Second, 16*time.Second)
		for !c.ending && c.Loop.Elapsed() < until {
			if m.heartbeat() {
				m.consume()
			}
			c.idle(GroupSession / 3)
		}
		m.own(nil)
		if c.Loop.OneIn(3) {
			c.Note(c.name, "dies")
			c.disconnectAll()
		} else {
			m.generation = leavingEpoch
			m.heartbeat()
		}
	}
}

// reset gives everything up, to join as a new member.
func (m *incremental) reset() {
	m.own(nil)
	m.id, m.generation = fmt.Sprintf("%s at %v", m.name, m.Loop.Elapsed()), 0
}

func (m *incremental) own(topics []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) {
	var mine []*partition
	m.owned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	for _, t := range topics {
		m.owned = append(m.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		for _, index := range t.Partitions {
			if p := m.find(messages.PartitionID{Topic: t.TopicID, Index: index}); p != nil {
				mine = append(mine, p)
			}
		}
	}
	if len(mine)+len(m.cursors) > 0 {
		m.Note(m.name, "holds %s in epoch %d", names(mine), m.generation)
	}
	m.group.Holds(m.id, m.assign(mine)...)
}

func (m *incremental) heartbeat() bool {
	g := m.group
	request := versioned(m.client, 1, kmsg.NewPtrConsumerGroupHeartbeatRequest())
	request.Group, request.MemberID, request.MemberEpoch = g.name, m.id, m.generation
	request.RebalanceTimeoutMillis, request.ServerAssignor = millis(GroupSession), &m.assignor
	request.SubscribedTopicNames, request.Topics = m.subscription(), m.owned
	response := callCoordinator[*kmsg.ConsumerGroupHeartbeatResponse](m.client, groupCoordinator, g.name, request, 0)
	if response == nil {
		return false
	}
	if !m.expectFromCoordinator(kmsg.ConsumerGroupHeartbeat, g.name, response.ErrorCode, membershipErrors...) {
		if !kerr.TypedErrorForCode(response.ErrorCode).Retriable {
			m.reset()
		}
		return false
	}
	m.generation = response.MemberEpoch
	if response.Assignment != nil {
		m.Count("clients", "an incremental member got an assignment")
		m.own(response.Assignment.Topics)
	}
	return true
}
