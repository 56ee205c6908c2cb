package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// intake is what a [Reader] and a [Consumer] share.
type intake[K, V any] struct {
	client  *Client
	fetcher *fetch.Fetcher
	limit   int
	// group is nil for a reader.
	group interface {
		// polling is called on entering a poll and on leaving it.
		polling()
		// settle does what must happen between two polls' messages, and reports
		// whether more may be handed out.
		settle(ctx context.Context) (bool, error)
	}

	// turn is held during a poll, and guards the decoder.
	turn    chan struct{}
	decoder *decoder[K, V]
	news    chan struct{}
	// decoding is held while a loop, which does so outside a poll, is in a deserializer.
	decoding sync.Mutex

	// closing ends when Close begins, and closed when it has stopped waiting for others.
	closing, closed       context.Context
	beginClose, stopGrace context.CancelFunc
	// lifecycle is held throughout start and close.
	lifecycle sync.Mutex
	forget    func()
}

func newIntake[K, V any](c *Client, config ReaderConfig[K, V]) (*intake[K, V], fetch.Config, error) {
	key, keyErr := deserializerFor(config.Key, "key")
	value, valueErr := deserializerFor(config.Value, "value")
	tuning, err := config.Fetch.withDefaults(c.config)
	in := &intake[K, V]{
		client: c, limit: tuning.MaxMessages, decoder: newDecoder(key, value),
		turn: make(chan struct{}, 1), news: make(chan struct{}, 1),
	}
	settings := fetch.Config{
		Cluster: c.cluster, Wake: in.wake, Logger: c.log, Rack: c.config.Rack, ReplicaLease: c.config.MetadataMaxAge,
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

// start has the client adopt owner, and then launches its goroutines.
func (in *intake[K, V]) start(owner interface{ Close(context.Context) error }, launch func()) (err error) {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	if in.forget, err = in.client.adopt(owner); err != nil {
		return err
	}
	in.closed, in.stopGrace = context.WithCancel(context.Background())
	in.closing, in.beginClose = context.WithCancel(in.closed)
	launch()
	return nil
}

// close waits for a poll to end, runs last and stops everything. last is told
// whether the wait succeeded.
func (in *intake[K, V]) close(ctx context.Context, last func(ctx context.Context, alone bool) error) error {
	in.lifecycle.Lock()
	defer in.lifecycle.Unlock()
	if in.open() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, in.client.config.RequestTimeout)
	defer cancel()
	defer in.stopGrace()
	defer context.AfterFunc(ctx, in.stopGrace)()
	in.beginClose()
	alone := acquire(ctx, in.turn) == nil
	err := last(ctx, alone)
	in.fetcher.Close()
	in.forget()
	in.decoding.Lock()
	defer in.decoding.Unlock()
	return errors.Join(err, closeAll(in.decoder.key, in.decoder.value))
}

// acquire takes a lock that is a channel of one. A free one is taken even if ctx has ended.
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

func (in *intake[K, V]) open() error {
	if in.closing.Err() != nil {
		return ErrClosed
	}
	return nil
}

func (in *intake[K, V]) wake() {
	select {
	case in.news <- struct{}{}:
	default:
	}
}

// Poll waits for messages, and gives them in order within each partition. It gives
// none, and no error, when a position has only moved past records that are hidden,
// such as the marker that ends a transaction.
//
// With an error it gives no messages. If the error is the context's, [ErrClosed] or
// [ErrReplaced], there is no point in going on. After any other, such as a
// [DeserializeError], [PartitionError] or [TruncationError], the next Poll carries on.
// Brokers that fail or move are no error: Poll waits for them.
func (in *intake[K, V]) Poll(ctx context.Context) ([]Message[K, V], error) {
	return poll(ctx, in, in.decoder, nil, in.limit)
}

// Messages polls for one message at a time, so leaving the loop loses nothing, and a
// commit covers only what the loop has seen. It yields the errors of Poll too, and
// ends after one of those that are final.
func (in *intake[K, V]) Messages(ctx context.Context) iter.Seq2[Message[K, V], error] {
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
func poll[K, V, L, W any](ctx context.Context, in *intake[K, V], d *decoder[L, W], buffer []Message[L, W], limit int) ([]Message[L, W], error) {
	select {
	case in.turn <- struct{}{}:
	default:
		select {
		case in.turn <- struct{}{}:
		case <-in.closing.Done():
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer func() { <-in.turn }()
	if in.group != nil {
		in.group.polling()
		defer in.group.polling()
	}
	for {
		if err := in.open(); err != nil {
			return nil, err
		}
		entitled := true
		if in.group != nil {
			var err error
			if entitled, err = in.group.settle(ctx); err != nil {
				return nil, err
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if entitled {
			if messages, news, err := d.take(in.fetcher, buffer, limit); news {
				return messages, err
			}
		}
		select {
		case <-in.news:
		case <-in.closing.Done():
		case <-ctx.Done():
		}
	}
}

// Assigned lists the partitions that are being read, paused or not, in order.
func (in *intake[K, V]) Assigned() []TopicPartition { return outward(in.fetcher.Assigned()) }

// Seek makes the next Poll read partitions from another position.
func (in *intake[K, V]) Seek(to Position, partitions ...TopicPartition) error {
	if err := errors.Join(in.open(), to.check()); err != nil {
		return err
	}
	return in.fetcher.Seek(to.start, inward(partitions)...)
}

// Pause stops Poll from giving the messages of partitions, until they are resumed or
// assigned anew. A consumer must still poll to stay in its group.
func (in *intake[K, V]) Pause(partitions ...TopicPartition) error {
	if err := in.open(); err != nil {
		return err
	}
	return in.fetcher.Pause(true, inward(partitions)...)
}

// Resume undoes Pause.
func (in *intake[K, V]) Resume(partitions ...TopicPartition) error {
	if err := in.open(); err != nil {
		return err
	}
	return in.fetcher.Pause(false, inward(partitions)...)
}

// Position gives the offset after the last message that was handed out. It waits if
// the place to start from is still being looked up.
func (in *intake[K, V]) Position(ctx context.Context, partition TopicPartition) (Offset, error) {
	position, err := in.fetcher.Position(ctx, fetch.Partition(partition))
	if err != nil {
		return Offset{}, errors.Join(in.open(), err)
	}
	return offsetAt(position.Offset, position.Epoch), nil
}

// Positions gives all the positions that are known, without waiting.
func (in *intake[K, V]) Positions() map[TopicPartition]Offset {
	offsets := map[TopicPartition]Offset{}
	for p, position := range in.fetcher.Positions() {
		offsets[TopicPartition(p)] = offsetAt(position.Offset, position.Epoch)
	}
	return offsets
}

func inward(partitions []TopicPartition) []fetch.Partition {
	converted := make([]fetch.Partition, len(partitions))
	for i, p := range partitions {
		converted[i] = fetch.Partition(p)
	}
	return converted
}

func outward(partitions []fetch.Partition) []TopicPartition {
	converted := make([]TopicPartition, len(partitions))
	for i, p := range partitions {
		converted[i] = TopicPartition(p)
	}
	return converted
}
