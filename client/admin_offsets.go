package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/consumer"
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

// availableOffsetsTimeout is how long availableOffsets retries, which is enough for a new topic or a change
// of leader.
const availableOffsetsTimeout = time.Second

// Extent is the range of offsets that a partition holds.
type Extent struct {
	// Stable is where a reader of committed records stops, and End is the high watermark.
	Start, Stable, End int64
}

// Lag computes a group's lag in partition tp from its committed offsets. e is the extent of tp.
func (e Extent) Lag(tp TopicPartition, committed map[TopicPartition]Offset) Lag {
	lag := Lag{Partition: tp, Committed: consumer.NoCommit, End: e.End}
	if offset, ok := committed[tp]; ok {
		lag.Committed = offset.Next
	}
	lag.Records = consumer.Lag(lag.Committed, e.Start, e.End)
	return lag
}

// Extents returns the extent of each of the topics' partitions. Unlike [Admin.EndOffsets], it does not wait
// for a partition that has no leader or whose leader does not answer, and leaves it out. That suits a cluster
// that may be unhealthy.
func (a *Admin) Extents(ctx context.Context, topics ...string) (map[TopicPartition]Extent, error) {
	extents, _, err := a.extents(ctx, topics)
	return extents, err
}

func (a *Admin) extents(ctx context.Context, topics []string) (map[TopicPartition]Extent, *cluster.Metadata, error) {
	found, m, err := a.availableOffsets(ctx, topics, leaderOnly, queryStart, queryStable, queryEnd)
	extents := map[TopicPartition]Extent{}
	for at, offsets := range found {
		extents[at.partition] = Extent{offsets[0], offsets[1], offsets[2]}
	}
	return extents, m, err
}

// ReplicaEnds returns the offset at which each broker's copy of the topics' partitions ends.
// A follower's lag is the difference from its leader. Brokers that do not answer are left out.
func (a *Admin) ReplicaEnds(ctx context.Context, topics ...string) (map[TopicPartition]map[int32]int64, error) {
	found, _, err := a.availableOffsets(ctx, topics, func(p cluster.Partition) []int32 { return p.Replicas }, queryLogEnd)
	ends := map[TopicPartition]map[int32]int64{}
	for at, offsets := range found {
		if ends[at.partition] == nil {
			ends[at.partition] = map[int32]int64{}
		}
		ends[at.partition][at.broker] = offsets[0]
	}
	return ends, err
}

type replicaAt struct {
	partition TopicPartition
	broker    int32
}

// availableOffsets sends the queries, in order, to the chosen replicas of each partition. It returns the
// offsets of the replicas that answered them all.
func (a *Admin) availableOffsets(ctx context.Context, topics []string, choose func(cluster.Partition) []int32, queries ...offsetQuery) (map[replicaAt][]int64, *cluster.Metadata, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	for attempt, began := 0, time.Now(); ; attempt++ {
		m, err := a.metadata(ctx, "listing offsets", topics...)
		if err != nil {
			return nil, nil, err
		}
		wanted := partitionsByBroker(m, topics, choose)
		found, transient := map[replicaAt][]int64{}, false
		for _, answer := range fanOut(slices.Collect(maps.Keys(m.Brokers)), func(id int32) brokerOffsets { return a.offsetsOnBroker(ctx, m, id, wanted[id], queries) }) {
			maps.Copy(found, answer.offsets)
			_, refused := errors.AsType[*kerr.Error](answer.err)
			if refused && !cluster.Retriable(answer.err) {
				return nil, nil, fmt.Errorf("listing offsets: %w", answer.err)
			}
			transient = transient || refused
		}
		if !transient || time.Since(began) > availableOffsetsTimeout {
			return found, m, ctx.Err()
		}
		if err := cluster.Sleep(ctx, a.cluster.Backoff(attempt)); err != nil {
			return nil, nil, err
		}
	}
}

type brokerOffsets struct {
	offsets map[replicaAt][]int64
	err     error
}

func (a *Admin) offsetsOnBroker(ctx context.Context, m *cluster.Metadata, id int32, wanted map[TopicPartition]bool, queries []offsetQuery) brokerOffsets {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	s := brokerOffsets{offsets: map[replicaAt][]int64{}}
	for _, query := range queries {
		found := map[TopicPartition]int64{}
		if err := a.offsetsFrom(ctx, m, id, query, wanted, found); err != nil {
			s.err = err
		}
		clear(wanted)
		for tp, offset := range found {
			wanted[tp] = true
			s.offsets[replicaAt{tp, id}] = append(s.offsets[replicaAt{tp, id}], offset)
		}
	}
	maps.DeleteFunc(s.offsets, func(_ replicaAt, offsets []int64) bool { return len(offsets) < len(queries) })
	return s
}
