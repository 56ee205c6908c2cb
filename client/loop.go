package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/deadletter"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/messages/backoff"
)

// LoopConfig says what a loop does with a message that its handler fails on, or that
// cannot be deserialized. With the zero value, the loop stops and returns the error.
type LoopConfig struct {
	// Retries is how many more times the handler is called. Later messages wait
	// meanwhile, and all attempts at one message must fit in the consumer's PollTimeout.
	Retries int
	// RetryBackoff is the pause before the first retry. It doubles with each retry, up to 32 times the first.
	// The default is 100 ms.
	RetryBackoff time.Duration
	// DeadLetterTopic, if set, gets a failed message as it was stored, and the loop goes on. The message
	// gains the headers dead-letter.topic, .partition, .offset, .timestamp (in Unix milliseconds), .group and
	// .error.
	DeadLetterTopic string
}

// maxRound is how long a loop goes on taking messages before it commits.
const maxRound = time.Second

type rawMessage = Message[[]byte, []byte]

// loop is what the three loops share. It polls raw messages, since a dead letter needs their bytes.
type loop[K, V any] struct {
	*Consumer[K, V]
	LoopConfig
	raw            *decoder[[]byte, []byte]
	one            []rawMessage
	sendDeadLetter func(context.Context, Record[[]byte, []byte]) error
}

func newLoop[K, V any](c *Consumer[K, V], config LoopConfig) (*loop[K, V], error) {
	err := errors.Join(orDefault("Retries", &config.Retries, 0), orDefault("RetryBackoff", &config.RetryBackoff, 100*time.Millisecond))
	if topic := config.DeadLetterTopic; topic != "" {
		err = errors.Join(err, cluster.CheckTopicName(topic))
		if slices.Contains(c.config.Topics, topic) || c.config.Pattern != nil && c.config.Pattern.MatchString(topic) {
			err = errors.Join(err, fmt.Errorf("the consumer subscribes to its DeadLetterTopic, %q", topic))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("loop config: %w", err)
	}
	c.automatic.Store(false)
	return &loop[K, V]{Consumer: c, LoopConfig: config, raw: newDecoder[[]byte, []byte](Bytes(), Bytes()), one: make([]rawMessage, 1)}, nil
}

// runLoop repeats a round until it fails, with a producer for dead letters if one is needed.
func (c *Consumer[K, V]) runLoop(ctx context.Context, config LoopConfig, round func(*loop[K, V]) error) (err error) {
	l, err := newLoop(c, config)
	if err != nil {
		return err
	}
	if l.DeadLetterTopic != "" {
		producer, err := NewProducer(c.client, ProducerConfig[[]byte, []byte]{})
		if err != nil {
			return err
		}
		// The error is ignored: a dead letter that is still unsent belongs to a message that was not
		// committed.
		defer func() {
			cleanup, cancel := l.cleanupContext(ctx)
			defer cancel()
			_ = producer.Close(cleanup)
		}()
		l.sendDeadLetter = func(ctx context.Context, letter Record[[]byte, []byte]) error {
			_, err := producer.Send(ctx, letter)
			return err
		}
	}
	for err == nil {
		err = round(l)
	}
	return err
}

// AtLeastOnce handles messages and then commits them, so after a crash some may be handled again, and none is
// missed. It runs until ctx ends, or until a message fails and has no retries or DeadLetterTopic left. It
// then commits what was handled and returns the reason. The message that failed is the next to be read.
//
// Like the other loops, it turns automatic commits off permanently. While it runs, nothing else may call Poll
// or Commit, not even a callback. It logs a [TruncationError], and stops at any other error of Poll.
func (c *Consumer[K, V]) AtLeastOnce(ctx context.Context, config LoopConfig, handle func(context.Context, Message[K, V]) error) error {
	return c.runLoop(ctx, config, func(l *loop[K, V]) error {
		err := l.round(ctx, func(m rawMessage) error {
			handled := false
			defer func() { // This covers a panic too.
				if !handled {
					l.unread(m)
				}
			}()
			err := l.process(ctx, m, handle)
			handled = err == nil
			return err
		})
		if err == nil {
			err = c.Commit(ctx)
			if err == nil || errors.Is(err, ErrEvicted) {
				return nil
			}
			// A commit that was only cut short is made again below.
			err = cmp.Or(ctx.Err(), err)
		}
		return l.finish(ctx, err)
	})
}

// AtMostOnce commits messages and then handles them, so after a crash some may be missed, and none is handled
// twice, except by Retries. When it stops without a crash, it moves the commit back to the first message that
// the handler has not seen. A whole poll, of up to Fetch.MaxMessages, must be handled within PollTimeout. See
// also [Consumer.AtLeastOnce].
func (c *Consumer[K, V]) AtMostOnce(ctx context.Context, config LoopConfig, handle func(context.Context, Message[K, V]) error) error {
	return c.runLoop(ctx, config, func(l *loop[K, V]) error {
		messages, err := l.poll(ctx, nil, c.limit)
		if err != nil {
			return err
		}
		err = c.Commit(ctx)
		if errors.Is(err, ErrEvicted) {
			return nil
		}
		for err == nil && len(messages) > 0 {
			if err = errors.Join(ctx.Err(), c.checkOpen()); err == nil {
				err, messages = l.process(ctx, messages[0], handle), messages[1:]
			}
		}
		if err == nil {
			return nil
		}
		l.unread(messages...)
		return l.finish(ctx, err)
	})
}

// cleanupContext returns a context for the last commit or abort, which must run even if ctx has ended.
func (l *loop[K, V]) cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), l.client.config.RequestTimeout)
}

// finish makes a last commit, and returns the reason for stopping.
func (l *loop[K, V]) finish(ctx context.Context, reason error) error {
	ctx, cancel := l.cleanupContext(ctx)
	defer cancel()
	if err := l.Commit(ctx); err != nil && !errors.Is(err, ErrClosed) {
		return errors.Join(reason, err)
	}
	return reason
}

func (l *loop[K, V]) poll(ctx context.Context, buffer []rawMessage, limit int) ([]rawMessage, error) {
	messages, err := poll(ctx, l.poller, l.raw, buffer, limit)
	return messages, l.ignoreTruncation(err)
}

func (l *loop[K, V]) ignoreTruncation(err error) error {
	if isTruncation(err) {
		l.client.log.Warn("records that were consumed have left the log", "group", l.config.Group, "error", err)
		return nil
	}
	return err
}

// round waits for a message, and visits it and those that are ready after it. It takes them one by one, so
// the positions never cover an unvisited message. The assignment can change only before the first, so it
// stops early when a rebalance is waiting.
func (l *loop[K, V]) round(ctx context.Context, visit func(rawMessage) error) error {
	messages, err := l.poll(ctx, l.one, 1)
	began, span := time.Now(), min(maxRound, l.config.PollTimeout/4)
	for n := 1; len(messages) > 0; n++ {
		if err := visit(messages[0]); err != nil {
			return err
		}
		if n == l.limit || ctx.Err() != nil || l.checkOpen() != nil || l.member.Pending() || l.member.Session().Over() || time.Since(began) > span {
			break
		}
		messages, _, err = l.raw.take(l.fetcher, l.one, 1)
	}
	return l.ignoreTruncation(err)
}

// unread moves each partition back to the first of its messages.
func (l *loop[K, V]) unread(messages ...rawMessage) {
	for _, m := range slices.Backward(messages) {
		_ = l.fetcher.Seek(At(offsetAt(m.Offset, m.epoch)).start, fetch.Partition(m.TopicPartition())) // fails only once the consumer is closed
	}
}

// process returns nil once a message has been handled or sent to the dead-letter topic.
func (l *loop[K, V]) process(ctx context.Context, raw rawMessage, handle func(context.Context, Message[K, V]) error) error {
	var m Message[K, V]
	m = retyped(raw, m.Key, m.Value)
	open, err := l.deserialize(&m, raw)
	if !open {
		return ErrClosed
	}
	failure := error(nil)
	if err != nil {
		failure = &DeserializeError{Message: raw, Err: err}
	} else if err = l.attempt(ctx, m, handle); err != nil {
		failure = fmt.Errorf("%s at offset %d: %w", m.TopicPartition(), m.Offset, err)
	}
	switch {
	case failure == nil:
		return nil
	case ctx.Err() != nil: // The message may not be to blame.
		return errors.Join(ctx.Err(), failure)
	case l.DeadLetterTopic == "":
		return failure
	}
	if err := l.sendDeadLetter(ctx, l.deadLetter(raw, err)); err != nil {
		return fmt.Errorf("%w; and its dead letter failed: %w", failure, err)
	}
	return nil
}

// deserialize reports false if the consumer, and so perhaps its deserializers, are closed.
func (l *loop[K, V]) deserialize(m *Message[K, V], raw rawMessage) (open bool, err error) {
	l.decoding.Lock()
	defer l.decoding.Unlock()
	if l.closing.Err() != nil {
		return false, nil
	}
	return true, l.decoder.deserialize(m, raw.Key, raw.Value)
}

func (l *loop[K, V]) attempt(ctx context.Context, m Message[K, V], handle func(context.Context, Message[K, V]) error) error {
	for retry := 0; ; retry++ {
		err := handle(ctx, m)
		if err == nil || retry == l.Retries || cluster.Sleep(ctx, backoff.Nth(retry, l.RetryBackoff, 32*l.RetryBackoff)) != nil {
			return err
		}
	}
}

// deadLetter leaves the timestamp to the producer. With the message's own, retention might delete it at once.
func (l *loop[K, V]) deadLetter(m rawMessage, reason error) Record[[]byte, []byte] {
	millis := int64(-1)
	if !m.Timestamp.IsZero() {
		millis = m.Timestamp.UnixMilli()
	}
	headers := deadletter.Headers(m.Headers, m.Topic, m.Partition, m.Offset, millis, l.config.Group, reason)
	return Record[[]byte, []byte]{Topic: l.DeadLetterTopic, Key: m.Key, Value: m.Value, Headers: headers}
}
