package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// commit is an OffsetCommit or a TxnOffsetCommit.
type commit struct {
	memberID   string
	instanceID *string
	// epoch is a generation or a member epoch. It is negative from a client that
	// is not a member.
	epoch int32
	// producer is set in a transaction.
	producer *journal.Producer
	// consumerCodes is set if the request's version knows the error codes of the consumer protocol.
	consumerCodes bool
	// expiresAt is -1 unless the client chose a retention time.
	expiresAt int64
	items     []commitItem
	call      *coordination.Call
	// response is sent once each item has its code.
	response kmsg.Response
}

type commitItem struct {
	topic       *metadata.Topic
	index       int32
	offset      int64
	leaderEpoch int32
	metadata    string
	// code points into the response.
	code *messages.Code
	// unknown is set for a partition that does not exist, whose code is final from the start.
	unknown bool
}

// add appends an item for a partition of a topic that was named, or else given by ID.
func (cm *commit) add(view *metadata.View, byID bool, name string, id messages.UUID, item commitItem) {
	item.topic = view.Topic(name)
	if byID {
		item.topic = view.TopicByID(id)
	}
	if byID && item.topic == nil {
		item.unknown, *item.code = true, kerr.UnknownTopicID.Code
	} else if item.topic.Partition(item.index) == nil {
		item.unknown, *item.code = true, kerr.UnknownTopicOrPartition.Code
	}
	cm.items = append(cm.items, item)
}

// refuse fails every item, with the code unless it has one of its own.
func (cm *commit) refuse(code messages.Code) {
	for _, item := range cm.items {
		if !item.unknown {
			*item.code = code
		}
	}
	cm.call.Reply.Send(cm.response)
}

func (c *coordinator) offsetCommit(call *coordination.Call, request *kmsg.OffsetCommitRequest) {
	response := call.Refusal(request, 0).(*kmsg.OffsetCommitResponse)
	cm := &commit{
		memberID: request.MemberID, instanceID: request.InstanceID, epoch: request.Generation,
		consumerCodes: request.Version >= 9, expiresAt: -1, call: call, response: response,
	}
	if retention := request.RetentionTimeMillis; request.Version >= 2 && request.Version <= 4 && retention != -1 {
		cm.expiresAt = max(c.now.UnixMilli+min(retention, 1<<62), 0)
	}
	for i, t := range request.Topics {
		for j, p := range t.Partitions {
			item := commitItem{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata), code: &response.Topics[i].Partitions[j].ErrorCode}
			cm.add(c.view, request.Version >= 10, t.Topic, t.TopicID, item)
		}
	}
	response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.OffsetCommitResponseTopic) bool { return len(t.Partitions) == 0 })
	c.commit(request.Group, cm)
}

func (c *coordinator) commit(groupID string, cm *commit) {
	// The empty group ID is allowed here, for old clients that have no other.
	if !storable(groupID) {
		cm.refuse(kerr.InvalidGroupID.Code)
		return
	}
	c.submit(groupID, task{refuse: cm.refuse, run: func(g *group) {
		if code := c.mayCommit(g, cm); code != 0 {
			cm.refuse(code)
		} else if c.atGroupLimit(g) {
			cm.refuse(kerr.PolicyViolation.Code)
		} else {
			c.storeOffsets(g, cm)
		}
	}})
}

// storeOffsets writes the items that pass, and answers when they have committed.
func (c *coordinator) storeOffsets(g *group, cm *commit) {
	records := make([]journal.Record, 0, len(cm.items))
	room, reserved, short := coordination.Groups.MaxMessageBytes(c.view), 0, false
	c.updateMemory(g)
	for _, item := range cm.items {
		switch {
		case item.unknown:
		case c.view.TopicByID(item.topic.ID) == nil: // It was deleted while the request waited.
			*item.code = kerr.UnknownTopicOrPartition.Code
		case len(item.metadata) > min(int(c.view.Settings.OffsetMetadataMaxBytes), record.MaxString):
			*item.code = kerr.OffsetMetadataTooLarge.Code
		}
		if *item.code != 0 {
			continue
		}
		p := topicPartition{item.topic.Name, item.index}
		bytes, code := c.checkOffset(g, p, item.metadata, reserved)
		if code != 0 {
			*item.code, short = code, true
			continue
		}
		value := &kmsg.OffsetCommitValue{
			Version: 4, Offset: item.offset, LeaderEpoch: item.leaderEpoch, Metadata: item.metadata,
			CommitTimestamp: c.now.UnixMilli, ExpireTimestamp: cm.expiresAt, TopicID: item.topic.ID,
		}
		if cm.expiresAt != -1 {
			value.Version = 1
		}
		r := put(g.offsetKey(p), value)
		records, reserved, room = append(records, r), reserved+bytes, room-len(r.Key)-len(r.Value)
		if room < 0 {
			c.logLimit("max.message.bytes", g)
			cm.refuse(clientCode(kerr.MessageTooLarge.Code))
			return
		}
	}
	if short {
		c.logLimit("broker.max.offset.bytes", g)
	}
	done := func() { cm.call.Reply.Send(cm.response) }
	if len(records) == 0 {
		done()
		return
	}
	c.start(&journal.Write{Records: records, Producer: cm.producer},
		&write{group: g, shared: true, reserved: usage{offsets: reserved}, then: done, refuse: cm.refuse})
}

// mayCommit checks that the sender is a current member of the group, or may commit without being one.
func (c *coordinator) mayCommit(g *group, cm *commit) messages.Code {
	anonymous := cm.epoch < 0 && cm.memberID == "" && cm.instanceID == nil
	switch {
	case cm.epoch < 0 && g.empty(), anonymous && cm.producer != nil:
		return 0
	case !g.exists && cm.consumerCodes:
		return kerr.GroupIDNotFound.Code
	case !g.exists:
		return kerr.IllegalGeneration.Code
	case g.consumer != nil:
		return g.consumer.mayCommit(cm)
	}
	m, code := g.classic.memberOf(cm.epoch, cm.memberID, cm.instanceID)
	if code != 0 || cm.producer != nil {
		return code
	}
	if g.classic.state == completing {
		// The member knows its generation, but not yet which partitions go with it.
		return kerr.RebalanceInProgress.Code
	}
	c.renewSession(g, m)
	return 0
}

// mayCommit lets a commit from an earlier epoch pass if the member has owned each
// of its partitions ever since. A commit that crosses with a heartbeat then does
// not fail, and only the members that a rebalance touches notice it.
func (cg *consumerGroup) mayCommit(cm *commit) messages.Code {
	m := cg.members[cm.memberID]
	if m == nil {
		return kerr.UnknownMemberID.Code
	}
	if m.Classic == nil && !cm.consumerCodes && cm.producer == nil {
		return kerr.UnsupportedVersion.Code
	}
	stale := cm.epoch > m.Epoch
	for _, item := range cm.items {
		if !item.unknown && cm.epoch < m.Epoch {
			since, owned := m.Since[messages.PartitionID{Topic: item.topic.ID, Index: item.index}]
			stale = stale || !owned || cm.epoch < since
		}
	}
	switch {
	case !stale:
		return 0
	case m.Classic == nil && cm.consumerCodes:
		return kerr.StaleMemberEpoch.Code
	}
	return kerr.IllegalGeneration.Code
}

// txnOffsetCommit stores offsets that count once the producer's transaction commits. The sender has
// verified that the transaction includes this partition, and the replica checks at the append that it
// still does.
func (c *coordinator) txnOffsetCommit(call *coordination.Call, request *kmsg.TxnOffsetCommitRequest) {
	response := call.Refusal(request, 0).(*kmsg.TxnOffsetCommitResponse)
	cm := &commit{
		memberID: request.MemberID, instanceID: request.InstanceID, epoch: request.Generation,
		producer:      &journal.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch},
		consumerCodes: request.Version >= 6, expiresAt: -1, call: call, response: response,
	}
	for i, t := range request.Topics {
		for j, p := range t.Partitions {
			item := commitItem{index: p.Partition, offset: p.Offset, leaderEpoch: p.LeaderEpoch, metadata: orEmpty(p.Metadata), code: &response.Topics[i].Partitions[j].ErrorCode}
			cm.add(c.view, request.Version >= 6, t.Topic, t.TopicID, item)
		}
	}
	response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.TxnOffsetCommitResponseTopic) bool { return len(t.Partitions) == 0 })
	switch {
	case !validID(request.Group):
		cm.refuse(kerr.InvalidGroupID.Code)
	case request.ProducerID < 0 || request.ProducerEpoch < 0:
		cm.refuse(kerr.InvalidProducerIDMapping.Code)
	default:
		c.commit(request.Group, cm)
	}
}

// writeMarker ends a transaction in this coordinator's partition, and answers when the marker has
// committed. The request comes from the broker's transaction router, which sends one marker at a time.
func (c *coordinator) writeMarker(call *coordination.Call, marker kmsg.WriteTxnMarkersRequestMarker) {
	if marker.ProducerID < 0 || marker.ProducerEpoch < 0 {
		call.Answer(kerr.InvalidRequest.Code)
		return
	}
	end := &batch.Marker{ProducerID: marker.ProducerID, ProducerEpoch: marker.ProducerEpoch, CoordinatorEpoch: marker.CoordinatorEpoch, Commit: marker.Committed}
	c.start(&journal.Write{Marker: end, DecisionOffset: call.DecisionOffset}, &write{refuse: call.Answer, then: func() { call.Answer(0) }})
}
