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

// problem is an error code with its explanation.
type problem struct {
	code    messages.Code
	message string
}

func problemf(err *kerr.Error, format string, args ...any) *problem {
	return &problem{code: err.Code, message: brief(fmt.Sprintf(format, args...))}
}

// beat is a ConsumerGroupHeartbeat on its way through the coordinator.
type beat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	call *coordination.Call
}

func (b beat) refuse(p *problem) {
	response := respond[*kmsg.ConsumerGroupHeartbeatResponse](b.call.Request)
	response.ErrorCode, response.ErrorMessage = p.code, &p.message
	b.call.Reply.Send(response)
}

func (b beat) owned() ownership {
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
	b := beat{request, call}
	if p := b.check(c.view.Settings.ConsumerAssignors); p != nil {
		b.refuse(p)
		return
	}
	c.serveInTurn(request.Group, call, func(g *group) {
		switch {
		case g.consumer == nil && b.MemberEpoch != joinEpoch:
			b.refuse(&problem{kerr.GroupIDNotFound.Code, *notFound(g.id, g, "consumer")})
		case c.crowded(g):
			b.refuse(problemf(kerr.PolicyViolation, "The coordinator holds its share of cluster.max.groups. Delete groups, or raise the setting."))
		case g.consumer == nil && !g.empty():
			c.upgrade(g, b)
		case b.MemberEpoch < 0:
			c.consumerLeaves(g, b)
		default:
			c.consumerBeats(g, b)
		}
	})
}

func (b beat) check(assignors []string) *problem {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	joins := b.MemberEpoch == joinEpoch
	switch {
	case blank(&b.MemberID) && (b.Version >= 1 || b.MemberEpoch > 0 || b.MemberEpoch == leaveEpoch):
		return problemf(kerr.InvalidRequest, "The member ID is empty.")
	case blank(&b.Group) || blank(b.InstanceID) || blank(b.RackID):
		return problemf(kerr.InvalidRequest, "The group ID, instance ID or rack is empty.")
	case !storable(b.Group, b.MemberID, text(b.InstanceID), text(b.RackID), text(b.SubscribedTopicRegex)) || !storable(b.SubscribedTopicNames...):
		return problemf(kerr.InvalidRequest, "A string is longer than %d bytes.", record.MaxString)
	case joins && b.RebalanceTimeoutMillis == -1:
		return problemf(kerr.InvalidRequest, "A member that joins must give its rebalance timeout.")
	case joins && (b.Topics == nil || len(b.Topics) > 0):
		return problemf(kerr.InvalidRequest, "A member that joins must give an empty list of owned partitions.")
	case joins && b.SubscribedTopicNames == nil && b.SubscribedTopicRegex == nil:
		return problemf(kerr.InvalidRequest, "A member that joins must give topic names or a pattern.")
	case b.MemberEpoch == awayEpoch && b.InstanceID == nil:
		return problemf(kerr.InvalidRequest, "Only a member with an instance ID may leave for a while.")
	case b.MemberEpoch < awayEpoch:
		return problemf(kerr.InvalidRequest, "%d is not a member epoch.", b.MemberEpoch)
	case b.ServerAssignor != nil && !slices.Contains(assignors, *b.ServerAssignor):
		return problemf(kerr.UnsupportedAssignor, "There is no assignor %q. Choose from: %s.", *b.ServerAssignor, strings.Join(assignors, ", "))
	}
	if pattern := text(b.SubscribedTopicRegex); pattern != "" {
		if _, err := regexp.Compile(pattern); err != nil {
			return problemf(kerr.InvalidRegularExpression, "The subscription's pattern is not in RE2 syntax: %v.", err)
		}
	}
	return nil
}

// member finds the member that a request comes from.
func (cg *consumerGroup) member(id string, instanceID *string) (*consumer, *problem) {
	if instanceID == nil {
		if m := cg.members[id]; m != nil {
			return m, nil
		}
		return nil, problemf(kerr.UnknownMemberID, "The group has no member %s.", id)
	}
	switch m := cg.byInstance[*instanceID]; {
	case m == nil:
		return nil, problemf(kerr.UnknownMemberID, "The group has no instance %s.", *instanceID)
	case m.id != id:
		return nil, problemf(kerr.FencedInstanceID, "Instance %s now belongs to member %s.", *instanceID, m.id)
	default:
		return m, nil
	}
}

// admit starts the step of a member that joins, as a new one, as itself again, or
// in the place of a static member.
func (c *coordinator) admit(g *group, cg *consumerGroup, id string, instanceID *string) (*step, *problem) {
	s := &step{g: g, cg: cg, before: cg.members[id], after: new(consumer)}
	if instanceID != nil && cg.byInstance[*instanceID] != nil {
		if s.before != nil && s.before != cg.byInstance[*instanceID] {
			return nil, problemf(kerr.FencedInstanceID, "Member %s is in the group, but not as instance %s.", id, *instanceID)
		}
		s.before = cg.byInstance[*instanceID]
	}
	if s.before != nil {
		*s.after = *s.before
	} else if limit := int(c.view.Settings.ConsumerMaxSize); len(cg.members) >= limit {
		c.reached("group.consumer.max.size", g)
		return nil, problemf(kerr.GroupMaxSizeReached, "The group has %d members, which is group.consumer.max.size.", limit)
	}
	if s.after.id != id || s.after.Epoch == awayEpoch {
		s.after.id, s.after.Epoch, s.after.PreviousEpoch = id, joinEpoch, joinEpoch
	}
	if instanceID != nil {
		s.after.InstanceID = instanceID
	}
	return s, nil
}

// identify starts the step for a heartbeat.
func (c *coordinator) identify(g *group, cg *consumerGroup, b beat, owned ownership) (*step, *problem) {
	if b.MemberEpoch == joinEpoch {
		id := b.MemberID
		if id == "" {
			id = messages.NewUUID(c.env.Random).String()
		}
		s, p := c.admit(g, cg, id, b.InstanceID)
		// The same ID again is a retry, or a member that was fenced.
		if p == nil && s.before != nil && s.before.id != id && s.before.Classic == nil && s.before.Epoch != awayEpoch {
			return nil, problemf(kerr.UnreleasedInstanceID, "Instance %s still belongs to member %s.", *b.InstanceID, s.before.id)
		}
		return s, p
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
		return nil, problemf(kerr.FencedMemberEpoch, "The member is in epoch %d, not %d. It must give up its partitions and join again.", m.Epoch, b.MemberEpoch)
	}
	return &step{g: g, cg: cg, before: m, after: new(*m)}, nil
}

func (c *coordinator) consumerBeats(g *group, b beat) {
	cg, owned := g.consumer, b.owned()
	if cg == nil {
		cg = newConsumerGroup()
	}
	s, p := c.identify(g, cg, b, owned)
	if p != nil {
		b.refuse(p)
		return
	}
	if g.stored != nil {
		s.records = append(s.records, tombstone(g.key(record.ClassicKind)))
	}
	b.update(&s.after.Member)
	if s.after.sight != b.call.Authorizer && c.screened(s.after) {
		cg.checked = 0
	}
	s.after.sight = b.call.Authorizer
	c.advance(s, owned)

	// A client sends every field after an error, when it may have missed an assignment.
	full := b.RebalanceTimeoutMillis != -1 && owned != nil && (b.SubscribedTopicNames != nil || b.SubscribedTopicRegex != nil)
	tell := full || !slices.Equal(s.before.Assigned, s.after.Assigned)
	progressed := s.before == nil || !slices.Equal(s.before.Revoking, s.after.Revoking)
	p = c.commitUpdate(s, b.call, func(m *consumer) {
		g.classic = classicGroup{}
		m.sight = s.after.sight
		if progressed {
			m.actBy = time.Time{}
		}
		c.heardFromConsumer(g, m)
		b.call.Reply.Send(b.response(m, tell, c.view.Settings.ConsumerHeartbeatInterval))
	})
	if p != nil {
		b.refuse(p)
	}
}

// update takes over the fields that the heartbeat has. The others have not changed.
func (b beat) update(m *record.Member) {
	m.ClientID, m.ClientHost, m.Classic = b.call.Client.ID, b.call.Client.Host, nil
	if b.RackID != nil {
		m.Rack = b.RackID
	}
	if b.RebalanceTimeoutMillis != -1 {
		m.RebalanceTimeoutMillis = b.RebalanceTimeoutMillis
	}
	// A member that joins says all: what it leaves out, it no longer wants.
	joins := b.MemberEpoch == joinEpoch
	if joins || b.ServerAssignor != nil {
		m.Assignor = b.ServerAssignor
	}
	if joins || b.SubscribedTopicNames != nil {
		m.Topics = distinct(b.SubscribedTopicNames)
	}
	if joins || b.SubscribedTopicRegex != nil {
		m.Pattern = text(b.SubscribedTopicRegex)
	}
}

// distinct keeps no spare capacity, which the group's size would not count.
func distinct(names []string) []string {
	return slices.Clone(slices.Compact(slices.Sorted(slices.Values(names))))
}

func (b beat) response(m *consumer, withAssignment bool, interval time.Duration) kmsg.Response {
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

func (c *coordinator) consumerLeaves(g *group, b beat) {
	m, p := g.consumer.member(b.MemberID, b.InstanceID)
	if p != nil {
		b.refuse(p)
		return
	}
	w := &write{group: g, refuse: b.call.Answer}
	if b.MemberEpoch == awayEpoch {
		// The member keeps its partitions for the rest of its session.
		away := m.Current
		away.Epoch, away.Revoking, m.actBy = awayEpoch, nil, time.Time{}
		if away.Progress == record.Revoking {
			away.Progress = record.Awaiting
		}
		c.write([]journal.Record{put(g.memberKey(record.CurrentKind, m.id), &away)}, w)
	} else {
		c.removeConsumers(g, []*consumer{m}, w)
	}
	response := respond[*kmsg.ConsumerGroupHeartbeatResponse](b.call.Request)
	response.MemberID, response.MemberEpoch = &b.MemberID, b.MemberEpoch
	g.next(task{run: func(*group) { b.call.Reply.Send(response) }, refuse: b.call.Answer})
}
