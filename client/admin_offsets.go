package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// offsetQuery is a ListOffsets timestamp, which may be one of the special negative values, and an isolation
// level.
type offsetQuery struct {
	timestamp int64
	isolation int8
	// ownCopy asks a broker about its own replica, whether it leads or not.
	ownCopy bool
}

var (
	queryStart  = offsetQuery{timestamp: -2}
	queryEnd    = offsetQuery{timestamp: -1}
	queryStable = offsetQuery{timestamp: -1, isolation: 1}
	queryLogEnd = offsetQuery{timestamp: -1, ownCopy: true}
)

// debuggingReplica is the replica ID by which ListOffsets asks about a broker's own copy.
const debuggingReplica = -2

// StartOffsets returns the first offset that each partition of the topics still has.
func (a *Admin) StartOffsets(ctx context.Context, topics ...string) (map[TopicPartition]int64, error) {
	return a.offsets(ctx, queryStart, topics)
}

// EndOffsets returns each partition's high watermark: one past the last record that can be read.
func (a *Admin) EndOffsets(ctx context.Context, topics ...string) (map[TopicPartition]int64, error) {
	return a.offsets(ctx, queryEnd, topics)
}

// StableOffsets is EndOffsets for a reader of committed records, who stops at the first open transaction.
func (a *Admin) StableOffsets(ctx context.Context, topics ...string) (map[TopicPartition]int64, error) {
	return a.offsets(ctx, queryStable, topics)
}

// OffsetsAt returns the offset of each partition's first record with a timestamp at or
// after t. Where there is none, it returns the end offset.
func (a *Admin) OffsetsAt(ctx context.Context, t time.Time, topics ...string) (map[TopicPartition]int64, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	// The ends are listed first, so that a record written between the two requests is not skipped.
	offsets, err := a.offsets(ctx, queryEnd, topics)
	if err != nil {
		return nil, err
	}
	found, err := a.offsets(ctx, offsetQuery{timestamp: max(t.UnixMilli(), 0)}, topics)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(found, func(_ TopicPartition, offset int64) bool { return offset < 0 })
	maps.Copy(offsets, found)
	return offsets, nil
}

func (a *Admin) offsets(ctx context.Context, query offsetQuery, topics []string) (map[TopicPartition]int64, error) {
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	found := map[TopicPartition]int64{}
	err := a.retry(ctx, "listing offsets", func(ctx context.Context) error {
		m, err := a.describe(ctx, topics)
		if err != nil {
			return err
		}
		for leader, wanted := range partitionsByBroker(m, topics, leaderOnly) {
			maps.DeleteFunc(wanted, func(tp TopicPartition, _ bool) bool { _, known := found[tp]; return known })
			if err := a.offsetsFrom(ctx, m, leader, query, wanted, found); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

func leaderOnly(p cluster.Partition) []int32 { return []int32{p.Leader} }

// partitionsByBroker groups the topics' partitions under the brokers that choose picks for each.
func partitionsByBroker(m *cluster.Metadata, topics []string, choose func(cluster.Partition) []int32) map[int32]map[TopicPartition]bool {
	byBroker := map[int32]map[TopicPartition]bool{}
	for _, name := range topics {
		for i, p := range m.Topics[name].Partitions {
			for _, id := range choose(p) {
				if byBroker[id] == nil {
					byBroker[id] = map[TopicPartition]bool{}
				}
				byBroker[id][TopicPartition{name, int32(i)}] = true
			}
		}
	}
	return byBroker
}

// offsetsFrom moves what it learns from wanted to found, even if it fails for other partitions.
func (a *Admin) offsetsFrom(ctx context.Context, m *cluster.Metadata, leader int32, query offsetQuery, wanted map[TopicPartition]bool, found map[TopicPartition]int64) error {
	switch {
	case len(wanted) == 0:
		return nil
	case leader < 0:
		return fmt.Errorf("%v: %w", slices.MinFunc(slices.Collect(maps.Keys(wanted)), byTopicThenPartition), kerr.LeaderNotAvailable)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = query.isolation
	if query.ownCopy {
		request.ReplicaID = debuggingReplica
	}
	for name, partitions := range partitionsByTopic(maps.Keys(wanted)) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, partition := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition: partition, Timestamp: query.timestamp, CurrentLeaderEpoch: m.Topics[name].Partitions[partition].LeaderEpoch,
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	return askBroker(ctx, a, m, leader, &cluster.WithOptions{Request: request, Min: 2}, func(r *kmsg.ListOffsetsResponse) (refused error) {
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				tp := TopicPartition{t.Topic, p.Partition}
				if err := cluster.Err(p.ErrorCode, nil); err != nil {
					refused = cmp.Or(refused, fmt.Errorf("%v: %w", tp, err))
				} else if wanted[tp] {
					found[tp] = p.Offset
					delete(wanted, tp)
				}
			}
		}
		if refused == nil && len(wanted) > 0 {
			return cluster.Corrupt("the answer leaves out %d partitions", len(wanted))
		}
		return refused
	})
}

// DeleteRecords removes a partition's records before an offset.
func (a *Admin) DeleteRecords(ctx context.Context, tp TopicPartition, before int64) error {
	if before < 0 {
		// The protocol would take -1 to mean everything.
		return fmt.Errorf("deleting records of %v: the offset %d is negative", tp, before)
	}
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.TimeoutMillis = cluster.Millis(a.cluster.RequestTimeout() / 10 * 9)
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic: tp.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: tp.Partition, Offset: before}},
	}}
	return a.retry(ctx, fmt.Sprintf("deleting records of %v", tp), func(ctx context.Context) error {
		m, err := a.describe(ctx, []string{tp.Topic})
		if err != nil {
			return err
		}
		partitions := m.Topics[tp.Topic].Partitions
		if tp.Partition < 0 || int(tp.Partition) >= len(partitions) {
			return kerr.UnknownTopicOrPartition
		}
		return askBroker(ctx, a, m, partitions[tp.Partition].Leader, request, func(r *kmsg.DeleteRecordsResponse) error {
			return checkOnly(r.Topics, func(t kmsg.DeleteRecordsResponseTopic) error {
				return checkOnly(t.Partitions, func(p kmsg.DeleteRecordsResponseTopicPartition) error { return cluster.Err(p.ErrorCode, nil) })
			})
		})
	})
}
