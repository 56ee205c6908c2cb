package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/client/internal/produce"
	"github.com/troupe-mq/troupe/messages/batch"
)

var (
	// ErrDeliveryTimeout means that no acknowledgement came within DeliveryTimeout. The
	// record may have been written all the same.
	ErrDeliveryTimeout = produce.ErrDeliveryTimeout
	// ErrNoSuchPartition means that a record or a partitioner named a partition out of range.
	ErrNoSuchPartition = produce.ErrPartition
)

// Producer writes records. It is safe for concurrent use, and one shared producer
// batches better than many. Records that one goroutine sends to a partition are
// written in that order.
//
// Before a send call returns, the record has passed through the interceptors, the serializers and the
// partitioner, and has been copied into a batch, so its memory may be reused. The call blocks while the
// topic's metadata is unknown or the buffer is full. Its context bounds only that wait: cancelling it does
// not withdraw a record that has been queued.
type Producer[K, V any] struct {
	client        *Client
	engine        *produce.Engine
	key           Serializer[K]
	value         Serializer[V]
	interceptors  []Interceptor[K, V]
	partitioner   Partitioner
	transactional bool

	// plugins is read-locked while a send may be inside an interceptor, serializer or partitioner, so that
	// Close does not close one that is in use.
	plugins sync.RWMutex
	closed  atomic.Bool
	// closeDone is closed when the first Close returns.
	closeDone chan struct{}
	// unreported is the first failure since the last Flush of a record that has no callback.
	unreported atomic.Pointer[error]
}

// NewProducer checks config and returns a producer. Close it, or close c, which closes its producers.
func NewProducer[K, V any](c *Client, config ProducerConfig[K, V]) (*Producer[K, V], error) {
	engineConfig, err := config.engineConfig()
	key, keyErr := serializerFor(config.Key, "key")
	value, valueErr := serializerFor(config.Value, "value")
	if slices.Contains(config.Interceptors, nil) {
		err = errors.Join(err, errors.New("an interceptor is nil"))
	}
	if err := errors.Join(err, keyErr, valueErr); err != nil {
		return nil, fmt.Errorf("producer config: %w", err)
	}
	p := &Producer[K, V]{
		client: c, key: key, value: value, interceptors: slices.Clone(config.Interceptors),
		partitioner: config.Partitioner, transactional: config.TransactionalID != "", closeDone: make(chan struct{}),
	}
	engineConfig.Logger, engineConfig.RequestTimeout, engineConfig.Report = c.log, c.config.RequestTimeout, p.report
	p.engine = produce.New(c.cluster, engineConfig)
	if err := c.addChild(p); err != nil {
		return nil, errors.Join(err, p.engine.Close(context.Background()))
	}
	return p, nil
}

// Send writes a record and waits for the result. If ctx ends first, the record may
// still be written. For throughput, call it from many goroutines or use [Producer.SendFunc].
func (p *Producer[K, V]) Send(ctx context.Context, record Record[K, V]) (Result, error) {
	return p.sendFuture(ctx, record, true).Wait(ctx)
}

// SendAsync queues a record, and returns a future for its result.
func (p *Producer[K, V]) SendAsync(ctx context.Context, record Record[K, V]) *Future {
	return p.sendFuture(ctx, record, false)
}

func (p *Producer[K, V]) sendFuture(ctx context.Context, record Record[K, V], urgent bool) *Future {
	f := &Future{done: make(chan struct{}), topic: record.Topic}
	if err := p.send(ctx, record, f, urgent); err != nil {
		f.complete(failed(record.Topic), err)
	}
	return f
}

// SendFunc queues a record, and allocates nothing to do so. If it returns an error,
// the record was not queued. Otherwise done is called exactly once.
//
// A producer's callbacks run on one goroutine, in each partition's order. They must
// not block, and so must not send, flush or close. With a nil done, a failure is
// returned by the next Flush or Close.
func (p *Producer[K, V]) SendFunc(ctx context.Context, record Record[K, V], done func(Result, error)) error {
	return p.send(ctx, record, done, false)
}

// Flush sends all queued records without waiting for Linger, and waits until each has its result.
func (p *Producer[K, V]) Flush(ctx context.Context) error {
	if err := p.engine.Flush(ctx); err != nil {
		return err
	}
	return p.takeUnreported()
}

func (p *Producer[K, V]) takeUnreported() error {
	if err := p.unreported.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// Close waits for the records that were sent, aborts an open transaction, and closes the interceptors,
// serializers and partitioner. If ctx ends first, the remaining records fail with [ErrClosed] and Close
// returns an error. A second call only waits for the first.
func (p *Producer[K, V]) Close(ctx context.Context) error {
	if p.closed.Swap(true) {
		select {
		case <-p.closeDone:
		case <-ctx.Done():
		}
		return nil
	}
	defer close(p.closeDone)
	err := p.engine.Close(ctx)
	if err != nil {
		err = fmt.Errorf("the producer closed with work unfinished: %w", err)
	}
	p.plugins.Lock()
	defer p.plugins.Unlock()
	p.client.removeChild(p)
	for _, interceptor := range p.interceptors {
		p.callSafely(interceptor, "Close", interceptor.Close)
	}
	return errors.Join(err, p.takeUnreported(), closeAll(p.key, p.value, p.partitioner))
}

func failed(topic string) Result { return Result{Topic: topic, Partition: -1, Offset: -1} }

// scratch is the memory that one sending call serializes into.
type scratch struct {
	key, value []byte
	headers    []batch.Header
}

const maxScratch = 1 << 20

var scratches = sync.Pool{New: func() any {
	both := make([]byte, 1024)
	return &scratch{key: both[:0:128], value: both[128:128]}
}}

// growToFit returns a buffer with room for used. It cannot reuse used, which may be the application's memory.
func growToFit(buffer, used []byte) []byte {
	if len(used) > cap(buffer) && len(used) <= maxScratch {
		return make([]byte, 0, 2*len(used))
	}
	return buffer
}

// lockPlugins read-locks plugins, unless the producer is closed. It never waits, so a plugin that itself
// sends cannot deadlock with Close.
func (p *Producer[K, V]) lockPlugins() bool {
	if !p.plugins.TryRLock() {
		return false
	}
	if p.closed.Load() {
		p.plugins.RUnlock()
		return false
	}
	return true
}

// send runs the pipeline. tag is a *Future or a callback.
func (p *Producer[K, V]) send(ctx context.Context, record Record[K, V], tag any, urgent bool) error {
	if !p.lockPlugins() {
		return ErrClosed
	}
	defer p.plugins.RUnlock()
	for _, interceptor := range p.interceptors {
		record = p.intercept(ctx, interceptor, record)
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	in := Envelope{record.Topic, record.Headers}
	key, err := p.key.Serialize(s.key, record.Key, in)
	if err != nil {
		return p.rejected(record.Topic, fmt.Errorf("serializing the key: %w", err))
	}
	value, err := p.value.Serialize(s.value, record.Value, in)
	if err != nil {
		return p.rejected(record.Topic, fmt.Errorf("serializing the value: %w", err))
	}
	raw := Record[[]byte, []byte]{record.Topic, record.Partition, key, value, record.Headers, record.Timestamp}
	err = p.enqueue(ctx, &raw, s, tag, urgent)
	s.key, s.value = growToFit(s.key, key), growToFit(s.value, value)
	return p.rejected(record.Topic, err)
}

// sendRaw is SendFunc for a record that needs no interceptor or serializer.
func (p *Producer[K, V]) sendRaw(ctx context.Context, record Record[[]byte, []byte], done func(Result, error)) error {
	if !p.lockPlugins() {
		return ErrClosed
	}
	defer p.plugins.RUnlock()
	return p.rejected(record.Topic, p.enqueue(ctx, &record, new(scratch), done, false))
}

func (p *Producer[K, V]) enqueue(ctx context.Context, record *Record[[]byte, []byte], s *scratch, tag any, urgent bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r := produce.Record{Topic: record.Topic, Key: record.Key, Value: record.Value, Urgent: urgent}
	r.Tag, r.Timestamp = tag, record.Timestamp.UnixMilli()
	if record.Timestamp.IsZero() {
		r.Timestamp = time.Now().UnixMilli()
	} else if r.Timestamp < 0 {
		return fmt.Errorf("the timestamp %v is before 1970", record.Timestamp)
	}
	switch {
	case record.Partition != nil:
		r.Partition, r.HasPartition = *record.Partition, true
	case p.partitioner != nil:
		partition, err := p.place(ctx, record)
		if err != nil {
			return err
		}
		r.Partition, r.HasPartition = partition, true
	}
	s.headers = s.headers[:0]
	for _, h := range record.Headers {
		s.headers = append(s.headers, batch.Header(h))
	}
	r.Headers = s.headers
	err := p.engine.Append(ctx, &r)
	clear(s.headers)
	return err
}

// rejected tells the transaction and the interceptors of a record that was not queued, if err is not nil.
func (p *Producer[K, V]) rejected(topic string, err error) error {
	if err != nil {
		p.engine.FailTransaction(err)
		p.acknowledge(failed(topic), err)
	}
	return err
}

func (p *Producer[K, V]) report(outcome produce.Outcome, entries []produce.Entry) {
	result, err := Result{Topic: outcome.Topic, Partition: outcome.Partition, Offset: -1}, outcome.Err
	if err != nil {
		err = fmt.Errorf("writing to %v: %w", TopicPartition{outcome.Topic, outcome.Partition}, err)
	}
	millis := int64(-1)
	for i, entry := range entries {
		if outcome.BaseOffset >= 0 {
			result.Offset = outcome.BaseOffset + int64(i)
		}
		if outcome.LogAppendTime >= 0 {
			entry.Timestamp = outcome.LogAppendTime
		}
		if entry.Timestamp != millis {
			millis, result.Timestamp = entry.Timestamp, time.UnixMilli(entry.Timestamp)
		}
		p.acknowledge(result, err)
		switch waiter := entry.Tag.(type) {
		case *Future:
			waiter.complete(result, err)
		case func(Result, error):
			if waiter != nil {
				waiter(result, err)
			} else if err != nil {
				p.unreported.CompareAndSwap(nil, new(err))
			}
		}
	}
}

// Future is the result of a record, once there is one.
type Future struct {
	done   chan struct{}
	topic  string
	result Result
	err    error
}

func (f *Future) complete(result Result, err error) {
	f.result, f.err = result, err
	close(f.done)
}

// Done is closed when Wait would not block.
func (f *Future) Done() <-chan struct{} { return f.done }

// Wait returns the result. If ctx ends first it returns the context's error, and may be called again.
func (f *Future) Wait(ctx context.Context) (Result, error) {
	select {
	case <-f.done:
	case <-ctx.Done():
		select {
		case <-f.done:
		default:
			return failed(f.topic), ctx.Err()
		}
	}
	return f.result, f.err
}
