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

// GroupOffsets returns all that a group has committed.
func (a *Admin) GroupOffsets(ctx context.Context, group string) (map[TopicPartition]Offset, error) {
	offsets, _, err := a.commits(ctx, group)
	return offsets, err
}

// commits also returns the time of each commit, if the broker says.
func (a *Admin) commits(ctx context.Context, group string) (map[TopicPartition]Offset, map[TopicPartition]time.Time, error) {
	// The request names the group in the layouts from before and after version 8.
	request := kmsg.NewPtrOffsetFetchRequest()
	one := kmsg.NewOffsetFetchRequestGroup()
	request.Group, one.Group = group, group
	request.Groups = append(request.Groups, one)
	diagnostics.Ask(&request.UnknownTags)
	var offsets map[TopicPartition]Offset
	times := map[TopicPartition]time.Time{}
	err := askGroup(ctx, a, "reading the offsets of", group, request, func(r *kmsg.OffsetFetchResponse) error {
		if err := cluster.FlattenOffsetFetch(r); err != nil {
			return err
		}
		offsets = map[TopicPartition]Offset{}
		var errs []error
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, nil))
				if p.Offset >= 0 {
					tp, offset := TopicPartition{t.Topic, p.Partition}, offsetAt(p.Offset, p.LeaderEpoch)
					offset.Metadata = cluster.OrEmpty(p.Metadata)
					commit, _ := diagnostics.Get[diagnostics.Commit](&p.UnknownTags)
					offsets[tp], times[tp] = offset, timeAt(commit.UnixMilli)
				}
			}
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return nil, nil, err
	}
	return offsets, times, nil
}

// SetGroupOffsets commits offsets for a group, which must have no members.
func (a *Admin) SetGroupOffsets(ctx context.Context, group string, offsets map[TopicPartition]Offset) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	for name, partitions := range partitionsByTopic(maps.Keys(offsets)) {
		topic := kmsg.OffsetCommitRequestTopic{Topic: name}
		for _, partition := range partitions {
			tp := TopicPartition{name, partition}
			o := offsets[tp]
			if o.Next < 0 {
				return fmt.Errorf("setting the offsets of group %q: %v has the negative offset %d", group, tp, o.Next)
			}
			// The leader epoch is left out, since the caller may have moved Next to an offset of another
			// epoch.
			topic.Partitions = append(topic.Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: o.Next, LeaderEpoch: -1, Metadata: &o.Metadata})
		}
		request.Topics = append(request.Topics, topic)
	}
	return askGroup(ctx, a, "setting the offsets of", group, request, func(r *kmsg.OffsetCommitResponse) error {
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
}

// DeleteGroupOffsets deletes a group's offsets for partitions of topics that it no longer subscribes to.
func (a *Admin) DeleteGroupOffsets(ctx context.Context, group string, partitions ...TopicPartition) error {
	request := kmsg.NewPtrOffsetDeleteRequest()
	request.Group = group
	for name, partitions := range partitionsByTopic(slices.Values(partitions)) {
		topic := kmsg.OffsetDeleteRequestTopic{Topic: name}
		for _, partition := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: partition})
		}
		request.Topics = append(request.Topics, topic)
	}
	return askGroup(ctx, a, "deleting offsets of", group, request, func(r *kmsg.OffsetDeleteResponse) error {
		var errs []error
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, nil))
			}
		}
		return cmp.Or(cluster.Err(r.ErrorCode, nil), errors.Join(errs...))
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

// Lag returns a group's lag in every partition of the topics that it has committed to or is assigned, in order.
func (a *Admin) Lag(ctx context.Context, group string) ([]Lag, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	topics, committed, _, err := a.groupTopics(ctx, group)
	if err != nil {
		return nil, err
	}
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

// groupTopics lists, in order, the topics that a group has committed to or is assigned, with its commits.
func (a *Admin) groupTopics(ctx context.Context, group string) (topics []string, committed map[TopicPartition]Offset, times map[TopicPartition]time.Time, err error) {
	described, err := a.Group(ctx, group)
	if err == nil {
		committed, times, err = a.commits(ctx, group)
	}
	partitions := slices.Collect(maps.Keys(committed))
	for _, member := range described.Members {
		partitions = append(partitions, member.Partitions...)
	}
	return slices.Sorted(maps.Keys(partitionsByTopic(slices.Values(partitions)))), committed, times, err
}

// peekBytes is how much of a partition is fetched for the sake of one timestamp.
const peekBytes = 4 << 10

// Backlog is a group's [Lag] in one partition, with what explains it.
type Backlog struct {
	// End and Records are -1 if the partition has no leader that answers.
	Lag
	// Stable is less than End while an open transaction holds back readers of committed records.
	Stable int64
	// Behind is the age of the first record that is left to read, by its timestamp and this
	// machine's clock. It is 0 if there is none, and -1 if it could not be read or has no timestamp.
	Behind time.Duration
	// CommittedAt is zero unless the broker is Troupe.
	CommittedAt time.Time
}

// Backlog is [Admin.Lag] with details for troubleshooting. It does not wait for offline partitions. To find
// the lag in time, it reads one record from each partition in which the group lags.
func (a *Admin) Backlog(ctx context.Context, group string) ([]Backlog, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	topics, committed, times, err := a.groupTopics(ctx, group)
	if err != nil {
		return nil, err
	}
	extents, m, err := a.extents(ctx, topics)
	if err != nil {
		return nil, err
	}
	var backlog []Backlog
	unread := map[TopicPartition]Extent{}
	for _, name := range topics {
		for i := range m.Topics[name].Partitions {
			tp := TopicPartition{name, int32(i)}
			extent, known := extents[tp]
			b := Backlog{Lag: extent.Lag(tp, committed), Stable: extent.Stable, CommittedAt: times[tp]}
			if !known {
				b.End, b.Records, b.Stable, b.Behind = -1, -1, -1, -1
			} else if b.Records > 0 {
				unread[tp], b.Behind = Extent{Start: b.End - b.Records, End: b.End}, -1
			}
			backlog = append(backlog, b)
		}
	}
	ages, err := a.firstAges(ctx, unread)
	if err != nil {
		return nil, err
	}
	for i, b := range backlog {
		if age, known := ages[b.Partition]; known {
			backlog[i].Behind = age
		}
	}
	return backlog, nil
}

// firstAges returns the age of the first record of each range, or 0 for one that holds only
// the markers of transactions. It leaves out what it cannot read.
func (a *Admin) firstAges(ctx context.Context, ranges map[TopicPartition]Extent) (ages map[TopicPartition]time.Duration, err error) {
	reader, err := NewReader(a.client, ReaderConfig[None, None]{Fetch: FetchConfig{
		ReadUncommitted: true, MaxPartitionBytes: peekBytes, MaxWait: 10 * time.Millisecond,
	}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, ctx.Err(), reader.Close(ctx)) }()
	waiting := maps.Clone(ranges)
	for tp, r := range ranges {
		if err := reader.Assign(AtOffset(r.Start), tp); err != nil {
			return nil, err
		}
	}
	ages = map[TopicPartition]time.Duration{}
	setAge := func(tp TopicPartition, age time.Duration) {
		if _, open := waiting[tp]; open {
			ages[tp] = age
			delete(waiting, tp)
			reader.Unassign(tp)
		}
	}
	reading, cancel := withStepTimeout(ctx)
	defer cancel()
	for len(waiting) > 0 {
		messages, err := reader.Poll(reading)
		if failed, ok := errors.AsType[*PartitionError](err); ok {
			setAge(failed.Partition, -1)
		} else if err != nil && !isTruncation(err) {
			break
		}
		for _, m := range messages {
			if m.Timestamp.IsZero() {
				setAge(m.TopicPartition(), -1)
			}
			setAge(m.TopicPartition(), max(time.Since(m.Timestamp), 0))
		}
		for tp, at := range reader.Positions() {
			if at.Next >= ranges[tp].End {
				setAge(tp, 0)
			}
		}
	}
	return ages, nil
}
