package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// This file serves the classic protocol to the members of a consumer group that
// have not moved over yet. Each is a follower, and its generation is its member
// epoch. Its JoinGroup counts as a heartbeat with every field, its SyncGroup
// fetches the result, and its Heartbeat says when to join again.

func (c *coordinator) joinConsumerGroup(g *group, j *joinCall) {
	cg, id := g.consumer, j.MemberID
	if id == "" {
		id = messages.NewUUID(c.env.Random).String()
	} else if j.InstanceID != nil {
		if _, p := cg.member(id, j.InstanceID); p != nil {
			j.refuse(id, p.code)
			return
		}
	}
	u, p := c.startJoin(g, cg, id, j.InstanceID)
	if p != nil {
		j.refuse(j.MemberID, p.code)
		return
	}
	subscription, ok := subscriptionOf(j.protocols)
	if !ok || j.ProtocolType != consumerProtocolType || c.view.Settings.ConsumerMigrationPolicy == "disabled" || cg.commonProtocol(j.protocols) < 0 {
		j.refuse(j.MemberID, kerr.InconsistentGroupProtocol.Code)
		return
	}
	if j.needsMemberID() {
		j.refuse(id, kerr.MemberIDRequired.Code)
		return
	}
	u.after.Member = classicAsMember(u.after.InstanceID, j.call.Client, j.SessionTimeoutMillis, j.rebalanceMillis, j.protocols, subscription)
	c.advance(u, c.ownedBy(subscription))
	p = c.commitUpdate(u, j.call, func(m *consumer) {
		m.rebalanceDeadline = c.after(g, millis(m.RebalanceTimeoutMillis))
		c.renewConsumerSession(g, m)
		response := respond[*kmsg.JoinGroupResponse](j.JoinGroupRequest)
		response.MemberID, response.Generation = id, m.Epoch
		response.ProtocolType, response.Protocol = new(consumerProtocolType), new(j.protocols[0].Name)
		j.call.Reply.Send(response)
	})
	if p != nil {
		j.refuse(j.MemberID, p.code)
	}
}

// commonProtocol gives the index of the first protocol that every classic member offers, or -1.
func (cg *consumerGroup) commonProtocol(protocols []protocol) int {
	return slices.IndexFunc(protocols, func(p protocol) bool { return cg.support[p.Name] == cg.classicMembers })
}

// subscriptionOf reads a classic consumer's metadata for the protocol that it prefers.
func subscriptionOf(protocols []protocol) (subscription kmsg.ConsumerMemberMetadata, ok bool) {
	ok = len(protocols) > 0 && subscription.ReadFrom(protocols[0].Metadata) == nil && subscription.Version >= 0
	return subscription, ok
}

func classicAsMember(instanceID *string, client coordination.Client, sessionMillis, rebalanceMillis int32, protocols []protocol, subscription kmsg.ConsumerMemberMetadata) record.Member {
	return record.Member{
		InstanceID: instanceID, Rack: nullable(orEmpty(subscription.Rack)), ClientID: client.ID, ClientHost: client.Host,
		Topics: distinct(subscription.Topics), RebalanceTimeoutMillis: rebalanceMillis,
		Classic: &record.ClassicMember{SessionTimeoutMillis: sessionMillis, Protocols: protocols},
	}
}

func (c *coordinator) ownedBy(subscription kmsg.ConsumerMemberMetadata) ownership {
	owned := ownership{}
	for _, t := range subscription.OwnedPartitions {
		c.addOwned(owned, t.Topic, t.Partitions)
	}
	return owned
}

// addOwned adds those of a topic's partitions that exist to a set.
func (c *coordinator) addOwned(owned ownership, name string, indexes []int32) {
	topic := c.view.Topic(name)
	for _, index := range indexes {
		if topic.Partition(index) != nil {
			owned[messages.PartitionID{Topic: topic.ID, Index: index}] = true
		}
	}
}

// classicAssignment gives a classic member's partitions in a version that it reads.
func (c *coordinator) classicAssignment(m *consumer) []byte {
	subscription, _ := subscriptionOf(m.Classic.Protocols) // It was read when the member joined.
	assignment := kmsg.ConsumerMemberAssignment{Version: min(subscription.Version, 3)}
	for _, t := range c.withTopicNames(m.Assigned).TopicPartitions {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return assignment.AppendTo(nil)
}

// classicMember finds the member that a SyncGroup or Heartbeat comes from.
func (cg *consumerGroup) classicMember(generation int32, id string, instanceID *string) (*consumer, messages.Code) {
	switch m, p := cg.member(id, instanceID); {
	case p != nil:
		return nil, p.code
	case m.Classic == nil:
		return nil, kerr.UnknownMemberID.Code
	case m.Epoch != generation:
		return nil, kerr.IllegalGeneration.Code
	default:
		return m, 0
	}
}

func (c *coordinator) syncConsumerGroup(g *group, call *coordination.Call, request *kmsg.SyncGroupRequest) {
	m, code := g.consumer.classicMember(request.Generation, request.MemberID, request.InstanceID)
	switch {
	case code != 0:
		call.Answer(code)
	case g.consumer.targetEpoch > m.Epoch && m.Progress != record.Revoking:
		c.startRebalanceTimeout(g, m)
		call.Answer(kerr.RebalanceInProgress.Code)
	case !namesProtocol(request, consumerProtocolType, m.Classic.Protocols[0].Name):
		call.Answer(kerr.InconsistentGroupProtocol.Code)
	default:
		m.rebalanceDeadline = time.Time{}
		c.renewConsumerSession(g, m)
		call.Reply.Send(syncResponse(call, consumerProtocolType, m.Classic.Protocols[0].Name, c.classicAssignment(m)))
	}
}

func (c *coordinator) heartbeatConsumerGroup(g *group, call *coordination.Call, request *kmsg.HeartbeatRequest) {
	cg := g.consumer
	m, code := cg.classicMember(request.Generation, request.MemberID, request.InstanceID)
	if code != 0 {
		call.Answer(code)
		return
	}
	c.renewConsumerSession(g, m)
	// An eager member stops consuming while it rejoins, so it is asked to only when all the partitions
	// that it waits for are free.
	allFree := m.Progress == record.Awaiting && !slices.ContainsFunc(cg.targets[m.id], func(p messages.PartitionID) bool {
		return cg.owners[p] > 0 && !has(m.Assigned, p)
	})
	if m.Epoch < cg.targetEpoch || m.Progress == record.Revoking || allFree || c.needsAssignment(cg) {
		c.startRebalanceTimeout(g, m)
		code = kerr.RebalanceInProgress.Code
	}
	call.Answer(code)
	if code == 0 {
		c.downgrade(g)
	}
}

// needsAssignment reports whether a member that joined now would cause a new target assignment.
func (c *coordinator) needsAssignment(cg *consumerGroup) bool {
	if !c.mayScan(cg) {
		return false
	}
	if cg.epoch == cg.targetEpoch && cg.checkedVersion != c.topics.version && hashTopics(c.subscribers(sortedValues(cg.members))) == cg.topicsHash {
		cg.checkedVersion, cg.scannedAt = c.topics.version, c.now.Clock
	}
	return cg.epoch > cg.targetEpoch || cg.checkedVersion != c.topics.version
}

// leaveConsumerGroup removes the leavers, and sets the code of each.
func (c *coordinator) leaveConsumerGroup(g *group, leavers []kmsg.LeaveGroupResponseMember, refuse func(messages.Code)) {
	var gone []*consumer
	for i := range leavers {
		leaver := &leavers[i]
		id := leaver.MemberID
		if id == "" && leaver.InstanceID != nil && g.consumer.byInstance[*leaver.InstanceID] != nil {
			id = g.consumer.byInstance[*leaver.InstanceID].id
		}
		if m, p := g.consumer.member(id, leaver.InstanceID); p != nil {
			leaver.ErrorCode = p.code
		} else {
			gone = append(gone, m)
		}
	}
	c.removeConsumers(g, gone, &write{group: g, refuse: refuse})
}
