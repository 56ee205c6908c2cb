package group_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// client remembers what it has been told, and says that unless an option
// (group, id, epoch, instance) says otherwise.
type client struct {
	name, id string
	protocol string
	instance *string
	epoch    int32
}

// request sends a command of the form VERB CLIENT, at the newest version or at v=N.
func (s *scene) request(c command) {
	name := c.words[0]
	if s.clients[name] == nil {
		s.clients[name] = &client{name: name, epoch: -1}
	}
	cl := s.clients[name]
	if instance := c.nullable("instance"); instance != nil {
		cl.instance = instance
	}
	request := s.build(c, cl)
	request.SetVersion(int16(c.number("v", int32(request.MaxVersion()))))
	s.call(name, request, func(response kmsg.Response) {
		if join, ok := response.(*kmsg.JoinGroupResponse); ok && join.ErrorCode == kerr.MemberIDRequired.Code && !slices.Contains(c.words, "once") {
			s.learn(cl, join.MemberID)
			s.request(c)
			return
		}
		s.say("%s: %s %s", name, c.verb, s.show(cl, response))
	})
}

func (s *scene) learn(cl *client, id string) {
	cl.id = id
	if s.aliases[id] == "" {
		s.aliases[id] = cl.name
	}
}

func (s *scene) topicID(name string) messages.UUID {
	if topic := s.topics[name]; topic != nil {
		return topic.ID
	}
	return messages.UUID{0xff}
}

func (s *scene) build(c command, cl *client) kmsg.Request {
	groupID, id, epoch := c.text("group", "g"), c.text("id", cl.id), c.number("epoch", cl.epoch)
	var named partitions
	if len(c.words) > 1 && strings.Contains(c.words[1], ":") {
		named = c.partitions(c.words[1])
	}
	switch c.verb {
	case "join": // It follows MEMBER_ID_REQUIRED, unless the word "once" is there.
		r := &kmsg.JoinGroupRequest{
			Group: groupID, MemberID: id, InstanceID: cl.instance, ProtocolType: c.text("type", "consumer"),
			SessionTimeoutMillis: c.millis("session", "10s"), RebalanceTimeoutMillis: c.millis("rebalance", "30s"),
		}
		subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: c.list("topics", "orders")}
		for _, t := range c.partitions(c.text("owned", "")) {
			subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: t.topic, Partitions: t.indexes})
		}
		for _, name := range c.list("protocols", "range") {
			r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
		}
		return r
	case "sync": // A leader adds CLIENT=PARTITIONS for each member.
		r := &kmsg.SyncGroupRequest{Group: groupID, MemberID: id, InstanceID: cl.instance, Generation: epoch}
		r.Protocol = new(c.text("protocol", cl.protocol))
		if !slices.Contains(c.words, "untyped") {
			r.ProtocolType = new("consumer")
		}
		for name, other := range s.clients {
			assignment := kmsg.ConsumerMemberAssignment{UserData: []byte(c.text("userdata", ""))}
			for _, t := range c.partitions(c.text(name, "")) {
				assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.topic, Partitions: t.indexes})
			}
			if assignment.Topics != nil {
				r.GroupAssignment = append(r.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: assignment.AppendTo(nil)})
			}
		}
		return r
	case "heartbeat":
		return &kmsg.HeartbeatRequest{Group: groupID, MemberID: id, InstanceID: cl.instance, Generation: epoch}
	case "leave":
		return &kmsg.LeaveGroupRequest{Group: groupID, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: cl.instance}}}
	case "enter", "beat": // ConsumerGroupHeartbeat: the first, and a later one.
		return s.buildBeat(c, cl)
	case "commit": // commit CLIENT PARTITIONS offset=N
		r := &kmsg.OffsetCommitRequest{Group: groupID, MemberID: id, InstanceID: cl.instance, Generation: epoch, RetentionTimeMillis: int64(c.millis("retention", "-1ms"))}
		for _, t := range named {
			topic := kmsg.OffsetCommitRequestTopic{Topic: t.topic, TopicID: s.topicID(t.topic)}
			for _, index := range t.indexes {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
					Partition: index, Offset: int64(c.number("offset", 1)), LeaderEpoch: c.number("leader-epoch", -1), Metadata: c.nullable("metadata"),
				})
			}
			r.Topics = append(r.Topics, topic)
		}
		return r
	case "txn-commit":
		r := &kmsg.TxnOffsetCommitRequest{Group: groupID, MemberID: id, InstanceID: cl.instance, Generation: epoch, ProducerID: int64(c.number("producer", 1))}
		for _, t := range named {
			topic := kmsg.TxnOffsetCommitRequestTopic{Topic: t.topic, TopicID: s.topicID(t.topic)}
			for _, index := range t.indexes {
				topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: index, Offset: int64(c.number("offset", 1)), LeaderEpoch: -1})
			}
			r.Topics = append(r.Topics, topic)
		}
		return r
	case "marker": // marker CLIENT commit|abort
		return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: int64(c.number("producer", 1)), Committed: c.words[1] == "commit",
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: coordination.Groups.Topic, Partitions: []int32{0}}},
		}}}
	case "fetch": // With no partitions it asks for all. The word "stable" requires that.
		r := &kmsg.OffsetFetchRequest{Group: groupID, RequireStable: slices.Contains(c.words, "stable")}
		asked := kmsg.OffsetFetchRequestGroup{Group: groupID, MemberEpoch: epoch}
		if id != "" {
			asked.MemberID = &id
		}
		if slices.Contains(c.words, "none") {
			r.Topics, asked.Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
		}
		for _, t := range named {
			r.Topics = append(r.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.topic, Partitions: t.indexes})
			asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.topic, TopicID: s.topicID(t.topic), Partitions: t.indexes})
		}
		r.Groups = append(r.Groups, asked)
		return r
	case "delete-offsets":
		r := &kmsg.OffsetDeleteRequest{Group: groupID}
		for _, t := range named {
			topic := kmsg.OffsetDeleteRequestTopic{Topic: t.topic}
			for _, index := range t.indexes {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: index})
			}
			r.Topics = append(r.Topics, topic)
		}
		return r
	case "list":
		return &kmsg.ListGroupsRequest{StatesFilter: c.list("states", ""), TypesFilter: c.list("types", "")}
	case "describe":
		return &kmsg.DescribeGroupsRequest{Groups: []string{groupID}}
	case "describe-consumers":
		return &kmsg.ConsumerGroupDescribeRequest{Groups: []string{groupID}}
	case "delete":
		return &kmsg.DeleteGroupsRequest{Groups: c.list("group", "g")}
	}
	s.t.Fatalf("unknown command %q", c.verb)
	return nil
}

func (s *scene) buildBeat(c command, cl *client) kmsg.Request {
	s.learn(cl, cl.name)
	r := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: c.text("group", "g"), MemberID: c.text("id", cl.id), InstanceID: cl.instance, MemberEpoch: c.number("epoch", cl.epoch),
		RebalanceTimeoutMillis: c.millis("rebalance", "-1ms"), SubscribedTopicRegex: c.nullable("pattern"), ServerAssignor: c.nullable("assignor"),
	}
	if c.verb == "enter" {
		r.MemberEpoch, r.RebalanceTimeoutMillis = 0, c.millis("rebalance", "30s")
	}
	if c.nullable("topics") != nil || c.verb == "enter" && r.SubscribedTopicRegex == nil {
		r.SubscribedTopicNames = c.list("topics", "orders")
	}
	if c.nullable("owned") != nil || c.verb == "enter" {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range c.partitions(c.text("owned", "")) {
			r.Topics = append(r.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: s.topicID(t.topic), Partitions: t.indexes})
		}
	}
	return r
}

func outcome(code messages.Code) string {
	if code == 0 {
		return "ok"
	}
	return messages.CodeName(code)
}

// words gathers the parts of an answer.
type words []string

func (w *words) add(format string, args ...any) { *w = append(*w, fmt.Sprintf(format, args...)) }

func (w words) sorted() string { return strings.Join(slices.Sorted(slices.Values(w)), ", ") }

func (s *scene) topicName(name string, id messages.UUID) string {
	if name == "" && s.names[id] == "" {
		return "?"
	}
	return name + s.names[id]
}

func (s *scene) classicAssignment(data []byte) (p partitions) {
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(data); err != nil && len(data) > 0 {
		s.t.Error(err)
	}
	for _, t := range assignment.Topics {
		p = append(p, topicPartitions{t.Topic, t.Partitions})
	}
	return p
}

// show gives a response as text, and lets the client learn from it.
func (s *scene) show(cl *client, response kmsg.Response) string {
	var w words
	switch r := response.(type) {
	case nil:
		return "NOT_COORDINATOR"
	case *kmsg.JoinGroupResponse:
		if r.ErrorCode == 0 || r.ErrorCode == kerr.MemberIDRequired.Code {
			s.learn(cl, r.MemberID)
		}
		if r.ErrorCode != 0 {
			return outcome(r.ErrorCode)
		}
		cl.epoch, cl.protocol = r.Generation, *r.Protocol
		text := fmt.Sprintf("generation %d, %s, ", r.Generation, *r.Protocol)
		if r.LeaderID != r.MemberID {
			return text + "follows" + strings.Repeat(" and has members", min(len(r.Members), 1))
		}
		if r.SkipAssignment {
			text += "need not deal, "
		}
		return text + fmt.Sprintf("leads %d", len(r.Members))
	case *kmsg.SyncGroupResponse:
		if r.ErrorCode != 0 {
			return outcome(r.ErrorCode)
		}
		return s.classicAssignment(r.MemberAssignment).String()
	case *kmsg.HeartbeatResponse:
		return outcome(r.ErrorCode)
	case *kmsg.LeaveGroupResponse:
		if len(r.Members) > 0 {
			return outcome(r.ErrorCode) + ", member " + outcome(r.Members[0].ErrorCode)
		}
		return outcome(r.ErrorCode)
	case *kmsg.ConsumerGroupHeartbeatResponse:
		if r.ErrorCode != 0 {
			return outcome(r.ErrorCode)
		}
		cl.epoch = r.MemberEpoch
		if r.Assignment == nil {
			return fmt.Sprint("epoch ", r.MemberEpoch)
		}
		var p partitions
		for _, t := range r.Assignment.Topics {
			p = append(p, topicPartitions{s.names[t.TopicID], t.Partitions})
		}
		return fmt.Sprintf("epoch %d, %s", r.MemberEpoch, p)
	case *kmsg.OffsetCommitResponse:
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				w.add("%s", outcome(p.ErrorCode))
			}
		}
	case *kmsg.TxnOffsetCommitResponse:
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				w.add("%s", outcome(p.ErrorCode))
			}
		}
	case *kmsg.WriteTxnMarkersResponse:
		return outcome(r.Markers[0].Topics[0].Partitions[0].ErrorCode)
	case *kmsg.OffsetFetchResponse:
		return s.showOffsets(r)
	case *kmsg.OffsetDeleteResponse:
		if r.ErrorCode != 0 {
			return outcome(r.ErrorCode)
		}
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				w.add("%s", outcome(p.ErrorCode))
			}
		}
	case *kmsg.DeleteGroupsResponse:
		for _, g := range r.Groups {
			w.add("%s", outcome(g.ErrorCode))
		}
	default:
		return s.showGroups(response)
	}
	return strings.Join(w, ", ")
}

func (s *scene) showOffsets(r *kmsg.OffsetFetchResponse) string {
	var w words
	add := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
		text := fmt.Sprintf("%s:%d=%d", topic, p.Partition, p.Offset)
		if p.LeaderEpoch != -1 || *p.Metadata != "" {
			text += fmt.Sprintf(" (%d %q)", p.LeaderEpoch, *p.Metadata)
		}
		if p.ErrorCode != 0 {
			text += " " + outcome(p.ErrorCode)
		}
		w.add("%s", text)
	}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			add(t.Topic, p)
		}
	}
	for _, g := range r.Groups {
		r.ErrorCode = g.ErrorCode
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				add(s.topicName(t.Topic, t.TopicID), kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	if r.ErrorCode != 0 {
		return outcome(r.ErrorCode)
	}
	return "[" + strings.Join(w, ", ") + "]"
}

func (s *scene) showGroups(response kmsg.Response) string {
	var w words
	switch r := response.(type) {
	case *kmsg.ListGroupsResponse:
		for _, g := range r.Groups {
			w.add("%s %s %s %q", g.Group, g.GroupType, g.GroupState, g.ProtocolType)
		}
		return "[" + w.sorted() + "]"
	case *kmsg.DescribeGroupsResponse:
		g := r.Groups[0]
		for _, m := range g.Members {
			w.add("%s %s", m.ClientID, s.classicAssignment(m.MemberAssignment))
		}
		return fmt.Sprintf("%s %s %q [%s]", outcome(g.ErrorCode), g.State, g.Protocol, w.sorted())
	}
	g := response.(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
	if g.ErrorCode != 0 {
		return outcome(g.ErrorCode)
	}
	named := func(a kmsg.Assignment) (p partitions) {
		for _, t := range a.TopicPartitions {
			p = append(p, topicPartitions{t.Topic, t.Partitions})
		}
		return p
	}
	for _, m := range g.Members {
		text := fmt.Sprintf("%s%s@%d %s", m.ClientID, []string{"(classic)", ""}[m.MemberType], m.MemberEpoch, named(m.Assignment))
		if target := named(m.TargetAssignment); target.String() != named(m.Assignment).String() {
			text += " -> " + target.String()
		}
		w.add("%s", text)
	}
	return fmt.Sprintf("%s, epoch %d, %s [%s]", g.State, g.Epoch, g.AssignorName, w.sorted())
}
