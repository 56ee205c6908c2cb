package produce

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/batch"
)

// ErrPartition means that a record names a partition that its topic does not have.
var ErrPartition = errors.New("no such partition")

// Record is a serialized record. Append copies its bytes.
type Record struct {
	Topic string
	// Partition is used only if HasPartition is set. Otherwise the key or the sticky partitioner decides.
	Partition    int32
	HasPartition bool
	Key, Value   []byte
	Headers      []batch.Header
	Entry
	// Urgent means that somebody waits for the record, so that its batch must not linger.
	Urgent bool
}

type topic struct {
	name string
	// partitions never shrinks. count is how many of them exist now, which is 0 while the topic is missing.
	partitions []*partition
	count      int32
	// batchBytes is BatchBytes, or less once the topic has refused a batch as too large.
	batchBytes int
	// sticky gets the records without keys. stickyDone is set when its batch is full or sent.
	sticky     *partition
	stickyDone bool
	// missingSince is when the metadata first reported the topic as unknown.
	missingSince time.Time
}

// Append adds a record to its partition's batch. It waits for the topic's metadata
// and for memory. Unless it returns an error, the record will be reported.
func (e *Engine) Append(ctx context.Context, r *Record) error {
	payload := batch.PayloadSize(r.Key, r.Value, r.Headers)
	if payload > e.config.MaxRecordBytes {
		return fmt.Errorf("the record has %d bytes, and MaxRecordBytes is %d: %w", payload, e.config.MaxRecordBytes, kerr.MessageTooLarge)
	}
	var hash int32
	if !r.HasPartition && r.Key != nil {
		hash = batch.KeyHash(r.Key)
	}
	for refreshes := 0; ; {
		e.mu.Lock()
		if err := e.accepting(); err != nil {
			e.mu.Unlock()
			return err
		}
		t := e.topics[r.Topic]
		if t == nil || t.count == 0 {
			e.mu.Unlock()
			if _, err := e.Topic(ctx, r.Topic); err != nil {
				return err
			}
			continue
		}
		if count := t.count; r.HasPartition && (r.Partition < 0 || r.Partition >= count) {
			e.mu.Unlock()
			// The partition may be new. The second refresh is sure to have begun after this call.
			refreshes++
			if refreshes > 2 || r.Partition < 0 {
				return fmt.Errorf("%w: %d, where topic %q has 0 to %d", ErrPartition, r.Partition, r.Topic, count-1)
			}
			if err := e.awaitRefresh(ctx, r.Topic); err != nil {
				return err
			}
			continue
		}
		if e.place(t, r, hash, payload) {
			e.mu.Unlock()
			return nil
		}
		if e.memoryFreed == nil {
			e.memoryFreed = make(chan struct{})
			e.endLinger()
		}
		memoryFreed := e.memoryFreed
		e.mu.Unlock()
		select {
		case <-memoryFreed:
		case <-e.closing.Done():
		case <-ctx.Done():
			return fmt.Errorf("waiting for room among the %d BufferBytes: %w", e.config.BufferBytes, ctx.Err())
		}
	}
}

func (e *Engine) accepting() error {
	if e.phase != engineRunning {
		return cluster.ErrClosed
	}
	if e.transactional() {
		return e.txn.accepting()
	}
	return nil
}

// Topic returns a topic's metadata, and waits for it for at most the delivery timeout.
func (e *Engine) Topic(ctx context.Context, name string) (*cluster.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, e.config.DeliveryTimeout)
	defer cancel()
	defer context.AfterFunc(e.closing, cancel)()
	described, err := e.cluster.Topic(ctx, name, e.config.CreateTopics)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase != engineRunning {
		return nil, cluster.ErrClosed
	}
	if err != nil {
		return nil, err
	}
	if e.topics[name] == nil {
		e.topics[name] = &topic{name: name, batchBytes: e.config.BatchBytes}
	}
	// The monitor may have skipped newer metadata, which came before the topic was in e.topics.
	if latest := e.cluster.Metadata().Topics[name]; latest.Err == nil {
		described = latest
	}
	e.route(e.topics[name], described)
	return described, nil
}

func (e *Engine) awaitRefresh(ctx context.Context, name string) error {
	stale := e.cluster.Metadata().Stale
	e.cluster.Refresh()
	select {
	case <-stale:
	case <-e.closing.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	_, err := e.Topic(ctx, name)
	return err
}

// place chooses the record's partition and adds it to a batch. It reports false if there is no memory for it.
func (e *Engine) place(t *topic, r *Record, hash int32, payload int) bool {
	var p *partition
	switch {
	case r.HasPartition:
		p = t.partitions[r.Partition]
	case r.Key != nil:
		p = t.partitions[hash%t.count]
	default:
		for p = t.stickyPartition(); e.sealIfFull(p, r.Timestamp, payload); {
			p = t.stickyPartition()
		}
		return e.add(p, r, payload)
	}
	e.sealIfFull(p, r.Timestamp, payload)
	return e.add(p, r, payload)
}

// stickyPartition returns the partition for records without keys.
func (t *topic) stickyPartition() *partition {
	if t.sticky != nil && !t.stickyDone && t.sticky.index < t.count && t.sticky.sender != nil {
		return t.sticky
	}
	// Round-robin from a random start spreads the load evenly, both across producers and across one's
	// batches.
	start := rand.N(t.count)
	if t.sticky != nil {
		start = t.sticky.index + 1
	}
	t.sticky, t.stickyDone = t.partitions[start%t.count], false
	for i := range t.count {
		if p := t.partitions[(start+i)%t.count]; p.sender != nil && p.lastErr == nil {
			t.sticky = p
			break
		}
	}
	return t.sticky
}

// sealIfFull closes the partition's open batch if the record does not fit in it, and reports whether it did.
func (e *Engine) sealIfFull(p *partition, timestamp int64, payload int) bool {
	b := p.open()
	if b == nil || b.builder.SizeWith(timestamp, payload) <= p.topic.batchBytes {
		return false
	}
	p.seal(b)
	p.wake()
	return true
}

func (e *Engine) add(p *partition, r *Record, payload int) bool {
	b := p.open()
	builder := &batch.Builder{}
	if b != nil {
		builder = &b.builder
	}
	size, have := builder.SizeWith(r.Timestamp, payload), cap(builder.Bytes())
	need := entrySize
	if size > have {
		// Starting at the size of the last batch saves copying, when memory is plentiful.
		if e.used+bufferSize(p.lastSize) < e.config.BufferBytes/2 {
			size = max(size, p.lastSize)
		}
		need += bufferSize(size) - have
	}
	if e.used > 0 && e.used+need > e.config.BufferBytes {
		return false
	}
	if b == nil {
		b = e.begin(p)
	}
	if size > have {
		e.grow(b, size)
	}
	b.builder.AddSized(r.Timestamp, payload, r.Key, r.Value, r.Headers)
	b.entries = append(b.entries, r.Entry)
	b.charge, e.used = b.charge+entrySize, e.used+entrySize
	if r.Urgent && !b.due.IsZero() {
		b.due = time.Time{}
		p.wake()
	}
	return true
}

// begin opens a batch at the end of a partition's queue.
func (e *Engine) begin(p *partition) *producerBatch {
	b, now := batchPool.Get().(*producerBatch), time.Now()
	e.serial++
	b.serial, b.deadline = e.serial, now.Add(e.config.DeliveryTimeout)
	if e.memoryFreed == nil {
		b.due = now.Add(e.config.Linger)
	}
	p.queue = append(p.queue, b)
	e.live++
	if e.live == 1 {
		e.wakeMonitor.Raise()
	}
	if !e.registered(p) {
		e.wakeRegistrar.Raise()
	}
	p.activate()
	return b
}

// producerBatch is a batch from its first record until its outcome is reported.
type producerBatch struct {
	builder batch.Builder
	entries []Entry
	serial  uint64
	// charge is what the batch counts against BufferBytes.
	charge int
	// due is when it stops lingering, and deadline when it fails.
	due, deadline time.Time

	phase batchPhase
	// encoded means that the records have been compressed, which is done once, before the first attempt.
	encoded bool
	// numbered means that producer holds a sequence number, which a broker may have seen.
	numbered bool
	producer batch.Producer
	attempts int
	outcome  Outcome
}

type batchPhase uint8

const (
	batchOpen     batchPhase = iota // It takes more records.
	batchReady                      // It waits to be sent, or to be sent again.
	batchInFlight                   // Its bytes belong to the sender.
	batchAnswered                   // Its outcome is set, and is acted on when the batch is first in its queue.
)

// accepted reports whether a broker has written the batch.
func (b *producerBatch) accepted() bool { return b.phase == batchAnswered && b.outcome.Err == nil }

const entrySize = int(unsafe.Sizeof(Entry{}))

var batchPool = sync.Pool{New: func() any { return new(producerBatch) }}

func (b *producerBatch) recycle() {
	clear(b.entries)
	*b = producerBatch{entries: b.entries[:0]}
	batchPool.Put(b)
}

// Buffers come in powers of two, so that a quiet partition holds little memory.
const minBufferBits = 9

var buffers [bits.UintSize]sync.Pool

func bufferBits(size int) int { return max(bits.Len(uint(size-1)), minBufferBits) }

func bufferSize(size int) int { return 1 << bufferBits(size) }

func getBuffer(size int) []byte {
	if pooled, ok := buffers[bufferBits(size)].Get().(*[]byte); ok {
		return *pooled
	}
	return make([]byte, 0, bufferSize(size))
}

func putBuffer(buffer []byte) {
	if buffer != nil {
		buffers[bufferBits(cap(buffer))].Put(new(buffer[:0]))
	}
}

// grow moves the batch to a buffer of at least size bytes, and charges the difference against BufferBytes.
func (e *Engine) grow(b *producerBatch, size int) {
	old := b.builder.Move(getBuffer(size))
	more := bufferSize(size) - cap(old)
	b.charge, e.used = b.charge+more, e.used+more
	putBuffer(old)
}
