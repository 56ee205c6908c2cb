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

// surveyPatience is how long a survey asks again, which covers a new topic or a change of leader.
const surveyPatience = time.Second

// Extent is the range of offsets that a partition holds.
type Extent struct {
	// Stable is where a reader of committed records stops, and End is the high watermark.
	Start, Stable, End int64
}

// Lag gives the lag in partition tp, whose extent is e, of a group with these offsets.
func (e Extent) Lag(tp TopicPartition, committed map[TopicPartition]Offset) Lag {
	lag := Lag{Partition: tp, Committed: consumer.NoCommit, End: e.End}
	if offset, ok := committed[tp]; ok {
		lag.Committed = offset.Next
	}
	lag.Records = consumer.Lag(lag.Committed, e.Start, e.End)
	return lag
}

// Extents gives the extent of the topics' partitions. It is for looking at a cluster that
// may be in trouble: where [Admin.EndOffsets] waits for a partition that has no leader, or
// whose leader does not answer, Extents leaves it out.
func (a *Admin) Extents(ctx context.Context, topics ...string) (map[TopicPartition]Extent, error) {
	extents, _, err := a.extents(ctx, topics)
	return extents, err
}

func (a *Admin) extents(ctx context.Context, topics []string) (map[TopicPartition]Extent, *cluster.Metadata, error) {
	leader := func(p cluster.Partition) []int32 { return []int32{p.Leader} }
	found, m, err := a.survey(ctx, topics, leader, queryStart, queryStable, queryEnd)
	extents := map[TopicPartition]Extent{}
	for at, offsets := range found {
		extents[at.partition] = Extent{offsets[0], offsets[1], offsets[2]}
	}
	return extents, m, err
}

// ReplicaEnds gives the offset at which each broker's copy of the topics' partitions ends.
// A follower's lag is the difference from its leader. Brokers that do not answer are left out.
func (a *Admin) ReplicaEnds(ctx context.Context, topics ...string) (map[TopicPartition]map[int32]int64, error) {
	found, _, err := a.survey(ctx, topics, func(p cluster.Partition) []int32 { return p.Replicas }, queryLogEnd)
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

// survey puts the queries, in order, to the chosen replicas of each partition, and gives
// the answers of those that answered them all.
func (a *Admin) survey(ctx context.Context, topics []string, choose func(cluster.Partition) []int32, queries ...offsetQuery) (map[replicaAt][]int64, *cluster.Metadata, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	for attempt, began := 0, time.Now(); ; attempt++ {
		var m *cluster.Metadata
		err := a.retry(ctx, "listing offsets", func(ctx context.Context) (err error) {
			m, err = a.describe(ctx, topics)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		wanted := map[int32]map[TopicPartition]bool{}
		for id := range m.Brokers {
			wanted[id] = map[TopicPartition]bool{}
		}
		for _, name := range topics {
			for i, p := range m.Topics[name].Partitions {
				for _, id := range choose(p) {
					if wanted[id] != nil {
						wanted[id][TopicPartition{name, int32(i)}] = true
					}
				}
			}
		}
		found, passing := map[replicaAt][]int64{}, false
		for _, answer := range fanOut(slices.Collect(maps.Keys(wanted)), func(id int32) surveyed { return a.surveyOne(ctx, m, id, wanted[id], queries) }) {
			maps.Copy(found, answer.offsets)
			_, refused := errors.AsType[*kerr.Error](answer.err)
			if refused && !cluster.Retriable(answer.err) {
				return nil, nil, fmt.Errorf("listing offsets: %w", answer.err)
			}
			passing = passing || refused
		}
		if !passing || time.Since(began) > surveyPatience {
			return found, m, ctx.Err()
		}
		if err := cluster.Sleep(ctx, a.cluster.Backoff(attempt)); err != nil {
			return nil, nil, err
		}
	}
}

type surveyed struct {
	offsets map[replicaAt][]int64
	err     error
}

func (a *Admin) surveyOne(ctx context.Context, m *cluster.Metadata, id int32, wanted map[TopicPartition]bool, queries []offsetQuery) surveyed {
	ctx, cancel := withShare(ctx)
	defer cancel()
	s := surveyed{offsets: map[replicaAt][]int64{}}
	for _, query := range queries {
		if len(wanted) == 0 {
			break
		}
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
