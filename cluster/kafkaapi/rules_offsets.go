package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// The first versions that name topics by ID.
const (
	offsetCommitByID    = 10
	offsetFetchByID     = 10
	txnOffsetCommitByID = 6
)

// needEither judges a topic that a request names by ID in some versions.
func (g *guard) needEither(op kmsg.ACLOperation, byID bool, name string, id messages.UUID) messages.Code {
	if byID {
		return g.needTopicID(op, id)
	}
	return g.needTopic(op, name)
}

func guardOffsetCommit(g *guard, request *kmsg.OffsetCommitRequest) messages.Code {
	if code := g.needGroup(opRead, request.Group); code != 0 {
		return code
	}
	sift(g, &request.Topics, func(r *kmsg.OffsetCommitResponse) *[]kmsg.OffsetCommitResponseTopic { return &r.Topics },
		func(t kmsg.OffsetCommitRequestTopic) messages.Code {
			return g.needEither(opRead, request.Version >= offsetCommitByID, t.Topic, t.TopicID)
		})
	return 0
}

func guardTxnOffsetCommit(g *guard, request *kmsg.TxnOffsetCommitRequest) messages.Code {
	if code := g.needTransactionAndGroup(request.TransactionalID, request.Group); code != 0 {
		return code
	}
	sift(g, &request.Topics, func(r *kmsg.TxnOffsetCommitResponse) *[]kmsg.TxnOffsetCommitResponseTopic { return &r.Topics },
		func(t kmsg.TxnOffsetCommitRequestTopic) messages.Code {
			return g.needEither(opRead, request.Version >= txnOffsetCommitByID, t.Topic, t.TopicID)
		})
	return 0
}

func guardOffsetDelete(g *guard, request *kmsg.OffsetDeleteRequest) messages.Code {
	if code := g.needGroup(opDelete, request.Group); code != 0 {
		return code
	}
	var refusals []kmsg.OffsetDeleteResponseTopic
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool {
		code := g.needTopic(opRead, t.Topic)
		if code != 0 {
			refusal := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				refusal.Partitions = append(refusal.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			refusals = append(refusals, refusal)
		}
		return code != 0
	})
	amend(g, func(r *kmsg.OffsetDeleteResponse) {
		if r.ErrorCode == 0 {
			r.Topics = append(r.Topics, refusals...)
		}
	})
	return 0
}

// guardOffsetFetch leaves hidden topics out of an answer about all of a group's
// offsets, and refuses those that are named.
func guardOffsetFetch(g *guard, request *kmsg.OffsetFetchRequest) messages.Code {
	if request.Version < offsetFetchBatches {
		return guardOneOffsetFetch(g, request)
	}
	sift(g, &request.Groups, func(r *kmsg.OffsetFetchResponse) *[]kmsg.OffsetFetchResponseGroup { return &r.Groups },
		func(group kmsg.OffsetFetchRequestGroup) messages.Code { return g.needGroup(opDescribe, group.Group) })

	byID := request.Version >= offsetFetchByID
	refusals := make(map[string][]kmsg.OffsetFetchResponseGroupTopic)
	for i := range request.Groups {
		group := &request.Groups[i]
		// This leaves an empty list, not the null that asks for everything.
		group.Topics = slices.DeleteFunc(group.Topics, func(t kmsg.OffsetFetchRequestGroupTopic) bool {
			code := g.needEither(opDescribe, byID, t.Topic, t.TopicID)
			if code != 0 {
				refusal := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
				for _, index := range t.Partitions {
					refusal.Partitions = append(refusal.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(refusedOffset(index, code)))
				}
				refusals[group.Group] = append(refusals[group.Group], refusal)
			}
			return code != 0
		})
	}
	amend(g, func(r *kmsg.OffsetFetchResponse) {
		view := g.x.view()
		for i := range r.Groups {
			group := &r.Groups[i]
			keep(&group.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool {
				if byID {
					topic := view.TopicByID(t.TopicID)
					return topic != nil && g.sees(topic.Name)
				}
				return g.sees(t.Topic)
			})
			if group.ErrorCode == 0 {
				group.Topics = append(group.Topics, refusals[group.Group]...)
				delete(refusals, group.Group)
			}
		}
	})
	return 0
}

func guardOneOffsetFetch(g *guard, request *kmsg.OffsetFetchRequest) messages.Code {
	if code := g.needGroup(opDescribe, request.Group); code != 0 {
		return code
	}
	var refusals []kmsg.OffsetFetchResponseTopic
	request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.OffsetFetchRequestTopic) bool {
		code := g.needTopic(opDescribe, t.Topic)
		if code != 0 {
			refusal := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				refusal.Partitions = append(refusal.Partitions, refusedOffset(index, code))
			}
			refusals = append(refusals, refusal)
		}
		return code != 0
	})
	amend(g, func(r *kmsg.OffsetFetchResponse) {
		keep(&r.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return g.sees(t.Topic) })
		if r.ErrorCode == 0 || request.Version < offsetFetchTopError {
			r.Topics = append(r.Topics, refusals...)
		}
	})
	return 0
}

const offsetFetchTopError = 2 // the first version with a code for the whole group

func refusedOffset(index int32, code messages.Code) kmsg.OffsetFetchResponseTopicPartition {
	return kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}
