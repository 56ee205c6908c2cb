package group

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// requestError is an error code with its explanation.
type requestError struct {
	code    messages.Code
	message string
}

func requestErrorf(err *kerr.Error, format string, args ...any) *requestError {
	return &requestError{code: err.Code, message: truncate(fmt.Sprintf(format, args...))}
}

// heartbeatCall is a ConsumerGroupHeartbeat and its call.
type heartbeatCall struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	call *coordination.Call
}

func (b heartbeatCall) refuse(p *requestError) {
	response := respond[*kmsg.ConsumerGroupHeartbeatResponse](b.call.Request)
	response.ErrorCode, response.ErrorMessage = p.code, &p.message
	b.call.Reply.Send(response)
}

func (b heartbeatCall) owned() ownership {
	if b.Topics == nil {
		return nil
	}
	owned := ownership{}
	for _, t := range b.Topics {
		for _, index := range t.Partitions {
			owned[messages.PartitionID{Topic: t.TopicID, Index: index}] = true
		}
	}
	return owned
}

func (c *coordinator) consumerHeartbeat(call *coordination.Call, request *kmsg.ConsumerGroupHeartbeatRequest) {
	b := heartbeatCall{request, call}
	if p := b.check(c.view.Settings.ConsumerAssignors); p != nil {
		b.refuse(p)
		return
	}
	c.submitCall(request.Group, call, func(g *group) {
		switch {
		case g.consumer == nil && b.MemberEpoch != joinEpoch:
			b.refuse(&requestError{kerr.GroupIDNotFound.Code, *notFound(g.id, g, "consumer")})
		case c.atGroupLimit(g):
			b.refuse(requestErrorf(kerr.PolicyViolation, "The coordinator holds its share of cluster.max.groups. Delete groups, or raise the setting."))
		case g.consumer == nil && !g.empty():
			c.upgrade(g, b)
		case b.MemberEpoch < 0:
			c.serveConsumerLeave(g, b)
		default:
			c.serveConsumerHeartbeat(g, b)
		}
	})
}

func (b heartbeatCall) check(assignors []string) *requestError {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	joins := b.MemberEpoch == joinEpoch
	switch {
	case blank(&b.MemberID) && (b.Version >= 1 || b.MemberEpoch > 0 || b.MemberEpoch == leaveEpoch):
		return requestErrorf(kerr.InvalidRequest, "The member ID is empty.")
	case blank(&b.Group) || blank(b.InstanceID) || blank(b.RackID):
		return requestErrorf(kerr.InvalidRequest, "The group ID, instance ID or rack is empty.")
	case !storable(b.Group, b.MemberID, orEmpty(b.InstanceID), orEmpty(b.RackID), orEmpty(b.SubscribedTopicRegex)) || !storable(b.SubscribedTopicNames...):
		return requestErrorf(kerr.InvalidRequest, "A string is longer than %d bytes.", record.MaxString)
	case joins && b.RebalanceTimeoutMillis == -1:
		return requestErrorf(kerr.InvalidRequest, "A member that joins must give its rebalance timeout.")
	case joins && (b.Topics == nil || len(b.Topics) > 0):
		return requestErrorf(kerr.InvalidRequest, "A member that joins must give an empty list of owned partitions.")
	case joins && b.SubscribedTopicNames == nil && b.SubscribedTopicRegex == nil:
		return requestErrorf(kerr.InvalidRequest, "A member that joins must give topic names or a pattern.")
	case b.MemberEpoch == staticLeaveEpoch && b.InstanceID == nil:
		return requestErrorf(kerr.InvalidRequest, "Only a member with an instance ID may leave for a while.")
	case b.MemberEpoch < staticLeaveEpoch:
		return requestErrorf(kerr.InvalidRequest, "%d is not a member epoch.", b.MemberEpoch)
	case b.ServerAssignor != nil && !slices.Contains(assignors, *b.ServerAssignor):
		return requestErrorf(kerr.UnsupportedAssignor, "There is no assignor %q. Choose from: %s.", *b.ServerAssignor, strings.Join(assignors, ", "))
	}
	if pattern := orEmpty(b.SubscribedTopicRegex); pattern != "" {
		if _, err := regexp.Compile(pattern); err != nil {
			return requestErrorf(kerr.InvalidRegularExpression, "The subscription's pattern is not in RE2 syntax: %v.", err)
		}
	}
	return nil
}

// member finds the member that a request comes from.
func (cg *consumerGroup) member(id string, instanceID *string) (*consumer, *requestError) {
	if instanceID == nil {
		if m := cg.members[id]; m != nil {
			return m, nil
		}
		return nil, requestErrorf(kerr.UnknownMemberID, "The group has no member %s.", id)
	}
	switch m := cg.byInstance[*instanceID]; {
	case m == nil:
		return nil, requestErrorf(kerr.UnknownMemberID, "The group has no instance %s.", *instanceID)
	case m.id != id:
		return nil, requestErrorf(kerr.FencedInstanceID, "Instance %s now belongs to member %s.", *instanceID, m.id)
	default:
		return m, nil
	}
}

// startJoin starts the update for a member that joins. The member may be new, may be joining again, or may be
// replacing a static member.
func (c *coordinator) startJoin(g *group, cg *consumerGroup, id string, instanceID *string) (*memberUpdate, *requestError) {
	u := &memberUpdate{g: g, cg: cg, before: cg.members[id], after: new(consumer)}
	if instanceID != nil && cg.byInstance[*instanceID] != nil {
		if u.before != nil && u.before != cg.byInstance[*instanceID] {
			return nil, requestErrorf(kerr.FencedInstanceID, "Member %s is in the group, but not as instance %s.", id, *instanceID)
		}
		u.before = cg.byInstance[*instanceID]
	}
	if u.before != nil {
		*u.after = *u.before
	} else if limit := int(c.view.Settings.ConsumerMaxSize); len(cg.members) >= limit {
		c.logLimit("group.consumer.max.size", g)
		return nil, requestErrorf(kerr.GroupMaxSizeReached, "The group has %d members, which is group.consumer.max.size.", limit)
	}
	if u.after.id != id || u.after.Epoch == staticLeaveEpoch {
		u.after.id, u.after.Epoch, u.after.PreviousEpoch = id, joinEpoch, joinEpoch
	}
	if instanceID != nil {
		u.after.InstanceID = instanceID
	}
	return u, nil
}

// startUpdate finds or admits the member that sent a heartbeat, checks its epoch, and starts its update.
func (c *coordinator) startUpdate(g *group, cg *consumerGroup, b heartbeatCall, owned ownership) (*memberUpdate, *requestError) {
	if b.MemberEpoch == joinEpoch {
		id := b.MemberID
		if id == "" {
			id = messages.NewUUID(c.env.Random).String()
		}
		u, p := c.startJoin(g, cg, id, b.InstanceID)
		// A join under the member's own ID is a retry, or comes after the member was fenced. Under another
		// ID it must wait until the instance is free.
		if p == nil && u.before != nil && u.before.id != id && u.before.Classic == nil && u.before.Epoch != staticLeaveEpoch {
			return nil, requestErrorf(kerr.UnreleasedInstanceID, "Instance %s still belongs to member %s.", *b.InstanceID, u.before.id)
		}
		return u, p
	}
	m, p := cg.member(b.MemberID, b.InstanceID)
	if p != nil {
		return nil, p
	}
	// A member may be one epoch behind, if the answer that raised it was lost.
	missedAnswer := b.MemberEpoch < m.Epoch && b.MemberEpoch == m.PreviousEpoch && owned != nil
	for partition := range owned {
		missedAnswer = missedAnswer && has(m.Assigned, partition)
	}
	if b.MemberEpoch != m.Epoch && !missedAnswer {
		return nil, requestErrorf(kerr.FencedMemberEpoch, "The member is in epoch %d, not %d. It must give up its partitions and join again.", m.Epoch, b.MemberEpoch)
	}
	return &memberUpdate{g: g, cg: cg, before: m, after: new(*m)}, nil
}

func (c *coordinator) serveConsumerHeartbeat(g *group, b heartbeatCall) {
	cg, owned := g.consumer, b.owned()
	if cg == nil {
		cg = newConsumerGroup()
	}
	u, p := c.startUpdate(g, cg, b, owned)
	if p != nil {
		b.refuse(p)
		return
	}
	if g.stored != nil {
		u.records = append(u.records, tombstone(g.key(record.ClassicKind)))
	}
	b.update(&u.after.Member)
	if u.after.authorizer != b.call.Authorizer && c.limitedByACLs(u.after) {
		cg.checkedVersion = 0
	}
	u.after.authorizer = b.call.Authorizer
	c.advance(u, owned)

	// A client sends every field after an error, when it may have missed an assignment.
	full := b.RebalanceTimeoutMillis != -1 && owned != nil && (b.SubscribedTopicNames != nil || b.SubscribedTopicRegex != nil)
	sendAssignment := full || !slices.Equal(u.before.Assigned, u.after.Assigned)
	progressed := u.before == nil || !slices.Equal(u.before.Revoking, u.after.Revoking)
	p = c.commitUpdate(u, b.call, func(m *consumer) {
		g.classic = classicGroup{}
		m.authorizer = u.after.authorizer
		if progressed {
			m.rebalanceDeadline = time.Time{}
		}
		c.renewConsumerSession(g, m)
		b.call.Reply.Send(b.response(m, sendAssignment, c.view.Settings.ConsumerHeartbeatInterval))
	})
	if p != nil {
		b.refuse(p)
	}
}

// update copies the fields that the heartbeat has. A client leaves out those that have not changed.
func (b heartbeatCall) update(m *record.Member) {
	m.ClientID, m.ClientHost, m.Classic = b.call.Client.ID, b.call.Client.Host, nil
	if b.RackID != nil {
		m.Rack = b.RackID
	}
	if b.RebalanceTimeoutMillis != -1 {
		m.RebalanceTimeoutMillis = b.RebalanceTimeoutMillis
	}
	// A join has every field, so here one that is left out is cleared.
	joins := b.MemberEpoch == joinEpoch
	if joins || b.ServerAssignor != nil {
		m.Assignor = b.ServerAssignor
	}
	if joins || b.SubscribedTopicNames != nil {
		m.Topics = distinct(b.SubscribedTopicNames)
	}
	if joins || b.SubscribedTopicRegex != nil {
		m.Pattern = orEmpty(b.SubscribedTopicRegex)
	}
}

// distinct sorts names and drops repeats. The result has no spare capacity, which the group's size would
// not count.
func distinct(names []string) []string {
	return slices.Clone(slices.Compact(slices.Sorted(slices.Values(names))))
}

func (b heartbeatCall) response(m *consumer, withAssignment bool, interval time.Duration) kmsg.Response {
	response := respond[*kmsg.ConsumerGroupHeartbeatResponse](b.call.Request)
	response.MemberID, response.MemberEpoch, response.HeartbeatIntervalMillis = new(m.id), m.Epoch, int32(interval.Milliseconds())
	if withAssignment {
		response.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, t := range record.ByTopic(m.Assigned) {
			response.Assignment.Topics = append(response.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Indexes})
		}
	}
	return response
}

func (c *coordinator) serveConsumerLeave(g *group, b heartbeatCall) {
	m, p := g.consumer.member(b.MemberID, b.InstanceID)
	if p != nil {
		b.refuse(p)
		return
	}
	w := &write{group: g, refuse: b.call.Answer}
	if b.MemberEpoch == staticLeaveEpoch {
		// The member keeps its partitions for the rest of its session.
		left := m.Current
		left.Epoch, left.Revoking, m.rebalanceDeadline = staticLeaveEpoch, nil, time.Time{}
		if left.Progress == record.Revoking {
			left.Progress = record.Awaiting
		}
		c.write([]journal.Record{put(g.memberKey(record.CurrentKind, m.id), &left)}, w)
	} else {
		c.removeConsumers(g, []*consumer{m}, w)
	}
	response := respond[*kmsg.ConsumerGroupHeartbeatResponse](b.call.Request)
	response.MemberID, response.MemberEpoch = &b.MemberID, b.MemberEpoch
	g.next(task{run: func(*group) { b.call.Reply.Send(response) }, refuse: b.call.Answer})
}
