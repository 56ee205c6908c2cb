package client

import (
	"context"
	"errors"
	"maps"
	"time"
)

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
