package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
)

// poller implements the methods that [Reader] and [Consumer] share.
type poller[K, V any] struct {
	client  *Client
	fetcher *fetch.Fetcher
	limit   int
	// group is nil for a reader.
	group interface {
		// polling is called on entering a poll and on leaving it.
		polling()
		// beforeTake applies rebalances and starts automatic commits. It reports whether messages may be
		// returned.
		beforeTake(ctx context.Context) (bool, error)
	}

	// pollLock is held during a poll, and guards the decoder.
	pollLock chan struct{}
	decoder  *decoder[K, V]
	wake     wakeup.Signal
	// decoding is held while a loop runs a deserializer, which it does outside a poll.
	decoding sync.Mutex

	// closing ends when Close begins. closed ends when Close stops waiting for polls and commits.
	closing, closed         context.Context
	beginClose, stopWaiting context.CancelFunc
	// lifecycle is held throughout start and close.
	lifecycle sync.Mutex
	// owner is the reader or consumer, as the client knows it.
	owner child
}

func newPoller[K, V any](c *Client, config ReaderConfig[K, V]) (*poller[K, V], fetch.Config, error) {
	key, keyErr := deserializerFor(config.Key, "key")
	value, valueErr := deserializerFor(config.Value, "value")
	tuning, err := config.Fetch.withDefaults(c.config)
	in := &poller[K, V]{
		client: c, limit: tuning.MaxMessages, decoder: newDecoder(key, value),
		pollLock: make(chan struct{}, 1), wake: wakeup.New(),
	}
	settings := fetch.Config{
		Cluster: c.cluster, Wake: in.wake.Raise, Logger: c.log, Rack: c.config.Rack, ReplicaLease: c.config.MetadataMaxAge,
		ReadCommitted: !tuning.ReadUncommitted, MaxWait: tuning.MaxWait,
		MinBytes: int32(tuning.MinBytes), MaxBytes: int32(tuning.MaxBytes), MaxPartitionBytes: int32(tuning.MaxPartitionBytes),
	}
	switch config.Reset {
	case ResetToStart:
		settings.Reset = new(AtStart().start)
	case ResetToEnd:
		settings.Reset = new(AtEnd().start)
	case ResetNever:
	default:
		err = errors.Join(err, fmt.Errorf("there is no Reset %d", config.Reset))
	}
	return in, settings, errors.Join(keyErr, valueErr, err)
}

// start registers owner with the client, and then launches its goroutines.
func (in *poller[K, V]) start(owner child, launch func()) error {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	if err := in.client.addChild(owner); err != nil {
		return err
	}
	in.owner = owner
	in.closed, in.stopWaiting = context.WithCancel(context.Background())
	in.closing, in.beginClose = context.WithCancel(in.closed)
	launch()
	return nil
}

// close waits for a running poll to end, calls last and stops everything. last is told whether the poll ended
// in time.
func (in *poller[K, V]) close(ctx context.Context, last func(ctx context.Context, pollEnded bool) error) error {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	if in.checkOpen() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, in.client.config.RequestTimeout)
	defer cancel()
	defer in.stopWaiting()
	defer context.AfterFunc(ctx, in.stopWaiting)()
	in.beginClose()
	pollEnded := acquire(ctx, in.pollLock) == nil
	err := last(ctx, pollEnded)
	in.fetcher.Close()
	in.client.removeChild(in.owner)
	in.decoding.Lock()
	defer in.decoding.Unlock()
	return errors.Join(err, closeAll(in.decoder.key, in.decoder.value))
}

// acquire locks a mutex that is a channel of capacity one. A free mutex is locked even if ctx has ended.
func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	default:
	}
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (in *poller[K, V]) checkOpen() error {
	if in.closing.Err() != nil {
		return ErrClosed
	}
	return nil
}

// Poll waits for messages, and returns them in order within each partition. It returns
// none, and no error, when a position has only moved past records that are hidden,
// such as the marker that ends a transaction.
//
// With an error it returns no messages. The context's error, [ErrClosed] and [ErrReplaced] are final. After
// any other, such as a [DeserializeError], [PartitionError] or [TruncationError], the next Poll continues. A
// broker that fails or a leader that moves causes no error: Poll waits for the cluster to recover.
func (in *poller[K, V]) Poll(ctx context.Context) ([]Message[K, V], error) {
	return poll(ctx, in, in.decoder, nil, in.limit)
}

// Messages iterates over the messages. It polls for one at a time, so a commit covers only those that the loop
// has seen. It also yields the errors of Poll, and ends after a final one.
func (in *poller[K, V]) Messages(ctx context.Context) iter.Seq2[Message[K, V], error] {
	return func(yield func(Message[K, V], error) bool) {
		buffer := make([]Message[K, V], 1)
		for {
			messages, err := poll(ctx, in, in.decoder, buffer, 1)
			if len(messages) > 0 && !yield(messages[0], nil) {
				return
			}
			if err == nil {
				continue
			}
			// A deserializer's error may wrap anything.
			_, skippable := errors.AsType[*DeserializeError](err)
			final := !skippable && (errors.Is(err, ctx.Err()) || errors.Is(err, ErrClosed) || errors.Is(err, ErrReplaced))
			if !yield(Message[K, V]{}, err) || final {
				return
			}
		}
	}
}

// poll is Poll with a choice of decoder.
func poll[K, V, L, W any](ctx context.Context, in *poller[K, V], d *decoder[L, W], buffer []Message[L, W], limit int) ([]Message[L, W], error) {
	select {
	case in.pollLock <- struct{}{}:
	default:
		select {
		case in.pollLock <- struct{}{}:
		case <-in.closing.Done():
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer func() { <-in.pollLock }()
	if in.group != nil {
		in.fetcher.MarkProcessed()
		in.group.polling()
		defer in.group.polling()
	}
	for {
		if err := in.checkOpen(); err != nil {
			return nil, err
		}
		mayTake := true
		if in.group != nil {
			var err error
			if mayTake, err = in.group.beforeTake(ctx); err != nil {
				return nil, err
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if mayTake {
			if messages, progress, err := d.take(in.fetcher, buffer, limit); progress {
				return messages, err
			}
		}
		select {
		case <-in.wake:
		case <-in.closing.Done():
		case <-ctx.Done():
		}
	}
}

// Assigned lists the partitions that are being read, paused or not, in order.
func (in *poller[K, V]) Assigned() []TopicPartition {
	return convert[TopicPartition](in.fetcher.Assigned())
}

// Seek makes the next Poll read partitions from another position.
func (in *poller[K, V]) Seek(to Position, partitions ...TopicPartition) error {
	if err := errors.Join(in.checkOpen(), to.check()); err != nil {
		return err
	}
	return in.fetcher.Seek(to.start, convert[fetch.Partition](partitions)...)
}

// Pause stops Poll from returning the messages of partitions, until they are resumed or
// assigned anew. A consumer must still poll to stay in its group.
func (in *poller[K, V]) Pause(partitions ...TopicPartition) error {
	if err := in.checkOpen(); err != nil {
		return err
	}
	return in.fetcher.Pause(true, convert[fetch.Partition](partitions)...)
}

// Resume undoes Pause.
func (in *poller[K, V]) Resume(partitions ...TopicPartition) error {
	if err := in.checkOpen(); err != nil {
		return err
	}
	return in.fetcher.Pause(false, convert[fetch.Partition](partitions)...)
}

// Position returns the offset after the last message that Poll returned. It waits if the starting offset is
// still being looked up.
func (in *poller[K, V]) Position(ctx context.Context, partition TopicPartition) (Offset, error) {
	position, err := in.fetcher.Position(ctx, fetch.Partition(partition))
	if err != nil {
		return Offset{}, errors.Join(in.checkOpen(), err)
	}
	return offsetAt(position.Offset, position.Epoch), nil
}

// Positions returns all the positions that are known, without waiting.
func (in *poller[K, V]) Positions() map[TopicPartition]Offset {
	offsets := map[TopicPartition]Offset{}
	for p, position := range in.fetcher.Positions() {
		offsets[TopicPartition(p)] = offsetAt(position.Offset, position.Epoch)
	}
	return offsets
}

// convert turns the public names of partitions into the fetcher's, or back.
func convert[To, From TopicPartition | fetch.Partition](partitions []From) []To {
	converted := make([]To, len(partitions))
	for i, p := range partitions {
		converted[i] = To(p)
	}
	return converted
}
