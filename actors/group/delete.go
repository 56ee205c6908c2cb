package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// subscriptions gives the topics that a group's members consume, if that can be told.
func (c *coordinator) subscriptions(g *group) (topics map[string]bool, known bool) {
	if g.consumer == nil {
		return g.classic.subscriptions()
	}
	topics = map[string]bool{}
	for _, m := range g.consumer.members {
		for _, topic := range c.subscribed(m) {
			topics[topic.Name] = true
		}
	}
	return topics, true
}

// dropOffsets deletes offsets, in as many batches as that takes, and then calls
// then. Nothing else happens to the group in between.
func (c *coordinator) dropOffsets(g *group, partitions []topicPartition, then func(), refuse func(messages.Code)) {
	if len(partitions) == 0 {
		then()
		return
	}
	var records []journal.Record
	for room := coordination.Groups.MaxMessageBytes(c.view) / 2; room >= 0 && len(partitions) > 0; partitions = partitions[1:] {
		r := tombstone(g.offsetKey(partitions[0]))
		records, room = append(records, r), room-len(r.Key)-16
	}
	c.write(records, &write{group: g, refuse: refuse, then: func() { c.dropOffsets(g, partitions, then, refuse) }})
}

// dropGroup deletes an empty group that has no offsets.
func (c *coordinator) dropGroup(g *group, then func(), refuse func(messages.Code)) {
	records := []journal.Record{tombstone(g.key(record.ClassicKind))}
	if g.consumer != nil {
		records = g.consumerTombstones()
	}
	c.write(records, &write{group: g, refuse: refuse, then: func() {
		g.classic = classicGroup{}
		then()
	}})
}

func (c *coordinator) offsetDelete(call *coordination.Call, request *kmsg.OffsetDeleteRequest) {
	c.serveInTurn(request.Group, call, func(g *group) {
		if !g.exists {
			call.Answer(kerr.GroupIDNotFound.Code)
			return
		}
		if g.consumer == nil && !g.empty() && g.classic.protocolType != consumerProtocolType {
			call.Answer(kerr.NonEmptyGroup.Code)
			return
		}
		response, doomed := respond[*kmsg.OffsetDeleteResponse](request), map[topicPartition]bool{}
		subscribed, known := c.subscriptions(g)
		for _, t := range request.Topics {
			topic := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				entry := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition}
				switch {
				case c.view.Topic(t.Topic).Partition(p.Partition) == nil:
					entry.ErrorCode = kerr.UnknownTopicOrPartition.Code
				case subscribed[t.Topic] || !known:
					entry.ErrorCode = kerr.GroupSubscribedToTopic.Code
				default:
					doomed[topicPartition{t.Topic, p.Partition}] = true
				}
				topic.Partitions = append(topic.Partitions, entry)
			}
			response.Topics = append(response.Topics, topic)
		}
		partitions := g.partitions(func(p topicPartition, _ offset) bool { return doomed[p] })
		c.dropOffsets(g, partitions, func() { call.Reply.Send(response) }, call.Answer)
	})
}

func (c *coordinator) deleteGroups(call *coordination.Call, request *kmsg.DeleteGroupsRequest) {
	ids := distinct(request.Groups)
	response, left := respond[*kmsg.DeleteGroupsResponse](request), len(ids)
	response.Groups = make([]kmsg.DeleteGroupsResponseGroup, left)
	if left == 0 {
		call.Reply.Send(response)
	}
	for i, id := range ids {
		var settle messages.Reply[messages.Code] = func(code messages.Code) {
			response.Groups[i].Group, response.Groups[i].ErrorCode = id, code
			left--
			if left == 0 {
				call.Reply.Send(response)
			}
		}
		c.submit(id, task{alone: true, refuse: settle.Send, run: func(g *group) {
			switch {
			case !g.exists:
				settle.Send(kerr.GroupIDNotFound.Code)
			case !g.empty():
				settle.Send(kerr.NonEmptyGroup.Code)
			default:
				all := g.partitions(func(topicPartition, offset) bool { return true })
				c.dropOffsets(g, all, func() { c.dropGroup(g, func() { settle.Send(0) }, settle.Send) }, settle.Send)
			}
		}})
	}
}
