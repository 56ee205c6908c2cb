package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/consumer"
)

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
