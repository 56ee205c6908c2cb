package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/messages/backoff"
)

// LoopConfig says what a loop does with a message that its handler fails on, or that
// cannot be deserialized. With the zero value, the loop stops and gives the error.
type LoopConfig struct {
	// Retries is how many more times the handler is called. Later messages wait
	// meanwhile, and all attempts at one message must fit in the consumer's PollTimeout.
	Retries int
	// RetryBackoff is the pause before the first retry. It doubles, up to 32 times
	// itself. The default is 100 ms.
	RetryBackoff time.Duration
	// DeadLetterTopic gets the message as it was stored, and the loop goes on. It gains
	// the headers dead-letter.topic, .partition, .offset, .timestamp (in Unix
	// milliseconds), .group and .error.
	DeadLetterTopic string
}

const (
	// maxRound is how long a loop goes on taking messages before it commits.
	maxRound = time.Second
	// maxDeadLetterReason bounds the text of the error in a dead letter.
	maxDeadLetterReason = 1024
)

type rawMessage = Message[[]byte, []byte]

// loop is what the three loops share. It polls raw messages, since a dead letter needs their bytes.
type loop[K, V any] struct {
	*Consumer[K, V]
	LoopConfig
	raw *decoder[[]byte, []byte]
	one []rawMessage
	// bury writes a dead letter.
	bury func(context.Context, Record[[]byte, []byte]) error
}

func newLoop[K, V any](c *Consumer[K, V], config LoopConfig) (*loop[K, V], error) {
	err := errors.Join(orDefault("Retries", &config.Retries, 0), orDefault("RetryBackoff", &config.RetryBackoff, 100*time.Millisecond))
	if topic := config.DeadLetterTopic; topic != "" {
		err = errors.Join(err, checkTopicName(topic))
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
		// A letter that is still unsent belongs to a message that was not committed.
		defer func() {
			grace, cancel := l.grace(ctx)
			defer cancel()
			_ = producer.Close(grace)
		}()
		l.bury = func(ctx context.Context, letter Record[[]byte, []byte]) error {
			_, err := producer.Send(ctx, letter)
			return err
		}
	}
	for err == nil {
		err = round(l)
	}
	return err
}

// AtLeastOnce handles messages and then commits them, so after a crash some may be
// handled again, and none is missed. It runs until ctx ends or a message fails for
// good, commits what was handled, and gives the reason. The message that failed is
// the next to be read.
//
// Like the other loops it turns automatic commits off for good, and must be the
// consumer's only caller of Poll and Commit, callbacks included. It logs a truncation,
// and stops at Poll's other errors.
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

// AtMostOnce commits messages and then handles them, so after a crash some may be
// missed, and none is handled twice, except by Retries. When it stops in good order,
// it gives back the messages that the handler has not seen. A whole poll, of up to
// Fetch.MaxMessages, must be handled within PollTimeout. See [Consumer.AtLeastOnce].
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
			if err = errors.Join(ctx.Err(), c.open()); err == nil {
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

// grace gives the time to wind up in, after ctx may have ended.
func (l *loop[K, V]) grace(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), l.client.config.RequestTimeout)
}

// finish makes a last commit, and gives the reason for stopping.
func (l *loop[K, V]) finish(ctx context.Context, reason error) error {
	ctx, cancel := l.grace(ctx)
	defer cancel()
	if err := l.Commit(ctx); err != nil && !errors.Is(err, ErrClosed) {
		return errors.Join(reason, err)
	}
	return reason
}

func (l *loop[K, V]) poll(ctx context.Context, buffer []rawMessage, limit int) ([]rawMessage, error) {
	messages, err := poll(ctx, l.intake, l.raw, buffer, limit)
	return messages, l.tolerate(err)
}

func (l *loop[K, V]) tolerate(err error) error {
	if isTruncation(err) {
		l.client.log.Warn("records that were consumed have left the log", "group", l.config.Group, "error", err)
		return nil
	}
	return err
}

// round waits for a message, and visits it and those that are ready after it. It
// takes them one by one, so the positions never cover one that was not visited, and
// it stops early for a rebalance. The partitions do not change after the first.
func (l *loop[K, V]) round(ctx context.Context, visit func(rawMessage) error) error {
	messages, err := l.poll(ctx, l.one, 1)
	began, span := time.Now(), min(maxRound, l.config.PollTimeout/4)
	for n := 1; len(messages) > 0; n++ {
		if err := visit(messages[0]); err != nil {
			return err
		}
		if n == l.limit || ctx.Err() != nil || l.open() != nil || l.member.Pending() || l.member.Term().Over() || time.Since(began) > span {
			break
		}
		messages, _, err = l.raw.take(l.fetcher, l.one, 1)
	}
	return l.tolerate(err)
}

// unread moves each partition back to the first of its messages.
func (l *loop[K, V]) unread(messages ...rawMessage) {
	for _, m := range slices.Backward(messages) {
		_ = l.fetcher.Seek(At(offsetAt(m.Offset, m.epoch)).start, fetch.Partition(m.TopicPartition())) // fails only once the consumer is closed
	}
}

// process gives nil once a message has been handled or buried.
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
	if err := l.bury(ctx, l.deadLetter(raw, err)); err != nil {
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

// deadLetter has the time of its writing, or retention might remove it on arrival.
func (l *loop[K, V]) deadLetter(m rawMessage, reason error) Record[[]byte, []byte] {
	text, millis := reason.Error(), int64(-1)
	if !m.Timestamp.IsZero() {
		millis = m.Timestamp.UnixMilli()
	}
	return Record[[]byte, []byte]{Topic: l.DeadLetterTopic, Key: m.Key, Value: m.Value, Headers: append(slices.Clip(m.Headers),
		Header{"dead-letter.topic", []byte(m.Topic)},
		Header{"dead-letter.partition", strconv.AppendInt(nil, int64(m.Partition), 10)},
		Header{"dead-letter.offset", strconv.AppendInt(nil, m.Offset, 10)},
		Header{"dead-letter.timestamp", strconv.AppendInt(nil, millis, 10)},
		Header{"dead-letter.group", []byte(l.config.Group)},
		Header{"dead-letter.error", fmt.Appendf(nil, "%.*s", maxDeadLetterReason, text)},
	)}
}
