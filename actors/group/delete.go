package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// subscriptions gives the topics that a group's members consume. known is false if their metadata cannot
// be read.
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

// dropOffsets deletes offsets, in as many batches as that takes, and then calls then. No other task of the
// group runs in between.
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
	c.submitCall(request.Group, call, func(g *group) {
		if !g.exists {
			call.Answer(kerr.GroupIDNotFound.Code)
			return
		}
		if g.consumer == nil && !g.empty() && g.classic.protocolType != consumerProtocolType {
			call.Answer(kerr.NonEmptyGroup.Code)
			return
		}
		response, toDelete := respond[*kmsg.OffsetDeleteResponse](request), map[topicPartition]bool{}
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
					toDelete[topicPartition{t.Topic, p.Partition}] = true
				}
				topic.Partitions = append(topic.Partitions, entry)
			}
			response.Topics = append(response.Topics, topic)
		}
		partitions := g.partitions(func(p topicPartition, _ offset) bool { return toDelete[p] })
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
		var finish messages.Reply[messages.Code] = func(code messages.Code) {
			response.Groups[i].Group, response.Groups[i].ErrorCode = id, code
			left--
			if left == 0 {
				call.Reply.Send(response)
			}
		}
		c.submit(id, task{exclusive: true, refuse: finish.Send, run: func(g *group) {
			switch {
			case !g.exists:
				finish.Send(kerr.GroupIDNotFound.Code)
			case !g.empty():
				finish.Send(kerr.NonEmptyGroup.Code)
			default:
				all := g.partitions(func(topicPartition, offset) bool { return true })
				c.dropOffsets(g, all, func() { c.dropGroup(g, func() { finish.Send(0) }, finish.Send) }, finish.Send)
			}
		}})
	}
}

// sweep deletes the offsets of deleted topics. With expire it also deletes those
// past their retention, and then the groups that have nothing left. What fails
// is found again by the next sweep.
func (c *coordinator) sweep(groupIDs []string, expire bool) {
	ignore := func(messages.Code) {}
	for _, id := range groupIDs {
		if g := c.groups[id]; len(c.removableOffsets(g, expire)) == 0 && (!expire || !g.unused()) {
			continue
		}
		// The offsets are checked again once no commit is under way, so that a tombstone cannot follow a
		// new commit.
		c.submit(id, task{exclusive: true, refuse: ignore, run: func(g *group) {
			c.dropOffsets(g, c.removableOffsets(g, expire), func() {
				if expire && g.unused() {
					c.dropGroup(g, func() {}, ignore)
				}
			}, ignore)
		}})
	}
}

func (g *group) unused() bool {
	return g.exists && g.empty() && len(g.offsets) == 0 && len(g.pending) == 0 && len(g.classic.pendingMembers) == 0
}

// removableOffsets lists the partitions whose offsets are to be deleted.
func (c *coordinator) removableOffsets(g *group, expire bool) []topicPartition {
	expired := func(topicPartition, offset) bool { return false }
	if expire {
		expired = c.expiry(g)
	}
	// A tombstone deletes both the committed offset and the pending ones, so it is written only if none of
	// them is still needed.
	wanted := map[topicPartition]bool{}
	for _, offsets := range g.pending {
		for p, o := range offsets {
			wanted[p] = wanted[p] || !c.topicDeleted(p, o)
		}
	}
	return g.partitions(func(p topicPartition, _ offset) bool {
		o, committed := g.offsets[p]
		return !wanted[p] && (!committed || c.topicDeleted(p, o) || expired(p, o))
	})
}

// expiry gives the test for offsets.retention.minutes. An offset never expires
// while a member may consume its topic. The time counts from the commit, or from
// when a classic group became empty if that was later.
func (c *coordinator) expiry(g *group) func(topicPartition, offset) bool {
	subscribed, known := c.subscriptions(g)
	var emptySince int64
	if g.consumer == nil && g.empty() {
		emptySince = g.classic.since
	} else if g.consumer == nil && g.classic.state != stable {
		known = false
	}
	return func(p topicPartition, o offset) bool {
		if !known || subscribed[p.topic] {
			return false
		}
		if o.expiresAt != -1 {
			return c.now.UnixMilli >= o.expiresAt
		}
		return c.now.UnixMilli-max(o.committedAt, emptySince) >= c.view.Settings.OffsetsRetention.Milliseconds()
	}
}
