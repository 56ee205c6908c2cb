package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// Reset says where to read a partition that has no commit, or whose position is
// outside the log. It is Java's auto.offset.reset.
type Reset int8

const (
	// ResetToStart misses nothing that is still kept. It is the default.
	ResetToStart Reset = iota
	// ResetToEnd reads only what is written from then on.
	ResetToEnd
	// ResetNever makes it a [PartitionError], with [ErrNoOffset] or kerr.OffsetOutOfRange.
	ResetNever
)

// FetchConfig tunes how a [Consumer] or [Reader] reads. For each broker, at most two
// responses are held in memory.
type FetchConfig struct {
	// ReadUncommitted also shows the records of open and aborted transactions. By
	// default they are hidden, and an open transaction holds back what follows it.
	ReadUncommitted bool
	// MaxMessages bounds one Poll. The default is 500.
	MaxMessages int
	// MinBytes is how much data a broker waits for before it answers a fetch, and MaxWait is how long it
	// waits at most. The defaults are 1 and 500 ms. Larger values save requests but delay records. A Seek or
	// Resume may also take up to MaxWait, if a fetch is in flight.
	MinBytes int
	MaxWait  time.Duration
	// MaxBytes bounds a response, and MaxPartitionBytes one partition's part of it. The defaults are 16 MiB
	// and 1 MiB. A single batch that is larger is still delivered.
	MaxBytes, MaxPartitionBytes int
}

func (f FetchConfig) withDefaults(client Config) (FetchConfig, error) {
	err := errors.Join(
		orDefault("Fetch.MaxMessages", &f.MaxMessages, 500),
		orDefault("Fetch.MinBytes", &f.MinBytes, 1),
		orDefault("Fetch.MaxWait", &f.MaxWait, 500*time.Millisecond),
		orDefault("Fetch.MaxBytes", &f.MaxBytes, min(16<<20, client.MaxResponseBytes/2)),
		orDefault("Fetch.MaxPartitionBytes", &f.MaxPartitionBytes, 1<<20),
	)
	switch {
	case err != nil:
	case f.MaxWait < time.Millisecond || max(f.MaxWait.Milliseconds(), int64(max(f.MinBytes, f.MaxBytes, f.MaxPartitionBytes))) > math.MaxInt32:
		err = errors.New("the sizes in Fetch must be under 2 GiB, and its MaxWait from 1 ms to 24 days")
	case f.MaxBytes >= client.MaxResponseBytes:
		err = fmt.Errorf("the client's MaxResponseBytes, %d, must exceed Fetch.MaxBytes, %d", client.MaxResponseBytes, f.MaxBytes)
	}
	return f, err
}

// ReaderConfig describes a [Reader].
type ReaderConfig[K, V any] struct {
	// Key and Value may be left nil for []byte, string, *string, numbers and [None].
	Key   Deserializer[K]
	Value Deserializer[V]
	Reset Reset
	Fetch FetchConfig
}

// Reader is the simple consumer. It belongs to no group: the application assigns its
// partitions, and keeps its positions. It is safe for concurrent use.
type Reader[K, V any] struct{ *poller[K, V] }

// NewReader returns a reader with no partitions.
func NewReader[K, V any](c *Client, config ReaderConfig[K, V]) (*Reader[K, V], error) {
	in, settings, err := newPoller(c, config)
	if err != nil {
		return nil, fmt.Errorf("reader config: %w", err)
	}
	r := &Reader[K, V]{in}
	if err := in.start(r, func() { in.fetcher = fetch.New(settings) }); err != nil {
		return nil, err
	}
	return r, nil
}

// Assign adds partitions, to be read from a position. It does no I/O, and a partition
// that does not exist is waited for.
func (r *Reader[K, V]) Assign(from Position, partitions ...TopicPartition) error {
	for _, p := range partitions {
		if err := cluster.CheckTopicName(p.Topic); err != nil {
			return err
		}
		if p.Partition < 0 {
			return fmt.Errorf("topic %q has no partition %d", p.Topic, p.Partition)
		}
	}
	if err := errors.Join(r.checkOpen(), from.check()); err != nil {
		return err
	}
	r.fetcher.Assign(from.start, convert[fetch.Partition](partitions)...)
	return nil
}

// AssignTopic assigns all the partitions that a topic has now.
func (r *Reader[K, V]) AssignTopic(ctx context.Context, from Position, topic string) error {
	// This waits for a new topic to appear. Its cached number of partitions may be old, so that is asked for
	// below.
	if _, err := r.client.cluster.Topic(ctx, topic, false); err != nil {
		return err
	}
	return r.client.cluster.Retry(ctx, func() error {
		metadata, err := r.client.Admin().describe(ctx, []string{topic})
		if err != nil {
			return err
		}
		partitions := make([]TopicPartition, len(metadata.Topics[topic].Partitions))
		for i := range partitions {
			partitions[i] = TopicPartition{topic, int32(i)}
		}
		return r.Assign(from, partitions...)
	})
}

// Unassign stops reading partitions, and forgets their positions.
func (r *Reader[K, V]) Unassign(partitions ...TopicPartition) {
	r.fetcher.Unassign(convert[fetch.Partition](partitions)...)
}

// Close ends a Poll that is waiting, and closes the deserializers. It never waits for a broker.
func (r *Reader[K, V]) Close(ctx context.Context) error {
	return r.close(ctx, func(context.Context, bool) error { return nil })
}
