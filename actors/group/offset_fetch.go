package group

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

func (c *coordinator) fetchGroup(asked kmsg.OffsetFetchRequestGroup, request *kmsg.OffsetFetchRequest) kmsg.OffsetFetchResponseGroup {
	g := cmp.Or(c.existing(asked.Group), new(group))
	answer := kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: g.mayFetch(asked)}
	if answer.ErrorCode != 0 {
		return answer
	}
	if asked.Topics == nil { // That asks for all that the group has committed.
		for _, p := range g.partitions(func(p topicPartition, o offset) bool { return g.offsets[p] == o && !c.topicDeleted(p, o) }) {
			if n := len(asked.Topics); n == 0 || asked.Topics[n-1].Topic != p.topic {
				asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.topic, TopicID: c.view.Topic(p.topic).ID})
			}
			last := &asked.Topics[len(asked.Topics)-1]
			last.Partitions = append(last.Partitions, p.index)
		}
	}
	for _, t := range asked.Topics {
		answer.Topics = append(answer.Topics, c.fetchTopic(g, t, request))
	}
	return answer
}

func (g *group) mayFetch(asked kmsg.OffsetFetchRequestGroup) messages.Code {
	if g.consumer == nil || asked.MemberID == nil && asked.MemberEpoch < 0 {
		return 0
	}
	switch m := g.consumer.members[orEmpty(asked.MemberID)]; {
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.Epoch == asked.MemberEpoch:
		return 0
	case m.Classic != nil:
		return kerr.IllegalGeneration.Code
	}
	return kerr.StaleMemberEpoch.Code
}

func (c *coordinator) fetchTopic(g *group, asked kmsg.OffsetFetchRequestGroupTopic, request *kmsg.OffsetFetchRequest) kmsg.OffsetFetchResponseGroupTopic {
	answer := kmsg.OffsetFetchResponseGroupTopic{Topic: asked.Topic, TopicID: asked.TopicID}
	var unknown messages.Code
	if request.Version >= 10 {
		if topic := c.view.TopicByID(asked.TopicID); topic != nil {
			asked.Topic = topic.Name
		} else {
			unknown = kerr.UnknownTopicID.Code
		}
	}
	diagnose := diagnostics.Asked(&request.UnknownTags)
	for _, index := range asked.Partitions {
		p := topicPartition{asked.Topic, index}
		entry := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(string), ErrorCode: unknown}
		if request.RequireStable && g.unstable(p) {
			entry.ErrorCode = kerr.UnstableOffsetCommit.Code
		} else if o, found := g.offsets[p]; found && !c.topicDeleted(p, o) {
			entry.Offset, entry.LeaderEpoch, *entry.Metadata = o.offset, o.leaderEpoch, o.metadata
			if diagnose {
				diagnostics.Put(&entry.UnknownTags, diagnostics.Commit{UnixMilli: o.committedAt})
			}
		}
		answer.Partitions = append(answer.Partitions, entry)
	}
	return answer
}

// offsetFetch answers from what has committed, so it never waits for a write. A request
// before version 8 names one group, and is converted to the later form and back.
func (c *coordinator) offsetFetch(request *kmsg.OffsetFetchRequest) kmsg.Response {
	response := respond[*kmsg.OffsetFetchResponse](request)
	if request.Version >= 8 {
		for _, asked := range request.Groups {
			response.Groups = append(response.Groups, c.fetchGroup(asked, request))
		}
		return response
	}

	asked := kmsg.OffsetFetchRequestGroup{Group: request.Group, MemberEpoch: -1}
	if request.Topics != nil || request.Version < 2 {
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(request.Topics))
		for i, t := range request.Topics {
			asked.Topics[i].Topic, asked.Topics[i].Partitions = t.Topic, t.Partitions
		}
	}
	// These versions name no member, so the group cannot refuse them.
	for _, t := range c.fetchGroup(asked, request).Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
