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
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// GroupOffsets gives all that a group has committed.
func (a *Admin) GroupOffsets(ctx context.Context, group string) (map[TopicPartition]Offset, error) {
	offsets, _, err := a.commits(ctx, group)
	return offsets, err
}

// commits also gives the time of each commit, if the broker says.
func (a *Admin) commits(ctx context.Context, group string) (map[TopicPartition]Offset, map[TopicPartition]time.Time, error) {
	// The request names the group in the layouts from before and after version 8.
	request := kmsg.NewPtrOffsetFetchRequest()
	one := kmsg.NewOffsetFetchRequestGroup()
	request.Group, one.Group = group, group
	request.Groups = append(request.Groups, one)
	diagnostics.Ask(&request.UnknownTags)
	var offsets map[TopicPartition]Offset
	times := map[TopicPartition]time.Time{}
	err := a.retry(ctx, fmt.Sprintf("reading the offsets of group %q", group), func(ctx context.Context) error {
		offsets = map[TopicPartition]Offset{}
		var errs []error
		note := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
			if err := partitionError(topic, p.Partition, p.ErrorCode, nil); err != nil {
				errs = append(errs, err)
			} else if p.Offset >= 0 {
				offset := offsetAt(p.Offset, p.LeaderEpoch)
				offset.Metadata = orEmpty(p.Metadata)
				offsets[TopicPartition{topic, p.Partition}] = offset
				commit, _ := diagnostics.Get[diagnostics.Commit](&p.UnknownTags)
				times[TopicPartition{topic, p.Partition}] = timeAt(commit.UnixMilli)
			}
		}
		return askGroup(ctx, a, group, request, func(r *kmsg.OffsetFetchResponse) error {
			if r.Version < 8 {
				for _, t := range r.Topics {
					for _, p := range t.Partitions {
						note(t.Topic, p)
					}
				}
				return cmp.Or(cluster.Err(r.ErrorCode, nil), errors.Join(errs...))
			}
			return sole(r.Groups, func(g kmsg.OffsetFetchResponseGroup) error {
				for _, t := range g.Topics {
					for _, p := range t.Partitions {
						note(t.Topic, kmsg.OffsetFetchResponseTopicPartition(p))
					}
				}
				return cmp.Or(cluster.Err(g.ErrorCode, nil), errors.Join(errs...))
			})
		})
	})
	if err != nil {
		return nil, nil, err
	}
	return offsets, times, nil
}

// SetGroupOffsets commits offsets for a group, which must have no members.
func (a *Admin) SetGroupOffsets(ctx context.Context, group string, offsets map[TopicPartition]Offset) error {
	what := fmt.Sprintf("setting the offsets of group %q", group)
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	for name, partitions := range partitionsByTopic(offsets) {
		topic := kmsg.OffsetCommitRequestTopic{Topic: name}
		for _, partition := range partitions {
			tp := TopicPartition{name, partition}
			o := offsets[tp]
			if o.Next < 0 {
				return fmt.Errorf("%s: %v has the negative offset %d", what, tp, o.Next)
			}
			// The epoch is left out: the caller may have moved Next to where it no longer holds.
			topic.Partitions = append(topic.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: o.Next, LeaderEpoch: -1, Metadata: &o.Metadata})
		}
		request.Topics = append(request.Topics, topic)
	}
	return a.retry(ctx, what, func(ctx context.Context) error {
		return askGroup(ctx, a, group, request, func(r *kmsg.OffsetCommitResponse) error {
			var errs []error
			for _, t := range r.Topics {
				for _, p := range t.Partitions {
					if p.ErrorCode == kerr.UnknownMemberID.Code {
						return fmt.Errorf("stop its members first: %w", kerr.NonEmptyGroup)
					}
					errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, nil))
				}
			}
			if len(errs) != len(offsets) {
				return cluster.Corrupt("%d offsets were sent and %d answered", len(offsets), len(errs))
			}
			return errors.Join(errs...)
		})
	})
}

// DeleteGroupOffsets makes a group forget partitions of topics that it no longer subscribes to.
func (a *Admin) DeleteGroupOffsets(ctx context.Context, group string, partitions ...TopicPartition) error {
	set := map[TopicPartition]bool{}
	for _, tp := range partitions {
		set[tp] = true
	}
	request := kmsg.NewPtrOffsetDeleteRequest()
	request.Group = group
	for name, partitions := range partitionsByTopic(set) {
		topic := kmsg.OffsetDeleteRequestTopic{Topic: name}
		for _, partition := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: partition})
		}
		request.Topics = append(request.Topics, topic)
	}
	return a.retry(ctx, fmt.Sprintf("deleting offsets of group %q", group), func(ctx context.Context) error {
		return askGroup(ctx, a, group, request, func(r *kmsg.OffsetDeleteResponse) error {
			var errs []error
			for _, t := range r.Topics {
				for _, p := range t.Partitions {
					errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, nil))
				}
			}
			return cmp.Or(cluster.Err(r.ErrorCode, nil), errors.Join(errs...))
		})
	})
}

// Lag is how far a group is behind in a partition.
type Lag struct {
	Partition TopicPartition
	// Committed is -1 if the group has committed nothing here.
	Committed int64
	End       int64
	// Records is the number of offsets left to read. Those that retention has removed do not count.
	Records int64
}

// Lag gives a group's lag in every partition of the topics that it has committed to or is assigned, in order.
func (a *Admin) Lag(ctx context.Context, group string) ([]Lag, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	described, err := a.Group(ctx, group)
	if err != nil {
		return nil, err
	}
	committed, err := a.GroupOffsets(ctx, group)
	if err != nil {
		return nil, err
	}
	topics := described.topics(committed)
	starts, err := a.offsets(ctx, queryStart, topics)
	if err != nil {
		return nil, err
	}
	ends, err := a.offsets(ctx, queryEnd, topics)
	if err != nil {
		return nil, err
	}
	var lags []Lag
	for _, tp := range slices.SortedFunc(maps.Keys(ends), byTopicThenPartition) {
		lags = append(lags, Extent{Start: starts[tp], End: ends[tp]}.Lag(tp, committed))
	}
	return lags, nil
}

// topics lists, once each, those that the group has committed to or is assigned.
func (g *Group) topics(committed map[TopicPartition]Offset) []string {
	topics := slices.Collect(maps.Keys(partitionsByTopic(committed)))
	for _, member := range g.Members {
		for _, tp := range member.Partitions {
			topics = append(topics, tp.Topic)
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}
