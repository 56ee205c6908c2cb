package client

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Interceptor observes or changes what a producer sends. Its methods may be called concurrently. An error or
// a panic in one is logged, and does not fail the send.
type Interceptor[K, V any] interface {
	// OnSend returns the record to send, before it is serialized. If it fails, the record goes on unchanged.
	OnSend(ctx context.Context, record Record[K, V]) (Record[K, V], error)
	// OnAcknowledge is called once for each OnSend, with success or failure, before the application gets the
	// result. It must not block.
	OnAcknowledge(result Result, err error)
	// Close is called when the producer closes, after the last OnAcknowledge.
	Close() error
}

func (p *Producer[K, V]) intercept(ctx context.Context, interceptor Interceptor[K, V], record Record[K, V]) Record[K, V] {
	record.Headers = slices.Clip(record.Headers) // an append must not write into the application's array
	p.callSafely(interceptor, "OnSend", func() error {
		changed, err := interceptor.OnSend(ctx, record)
		if err == nil {
			record = changed
		}
		return err
	})
	return record
}

func (p *Producer[K, V]) acknowledge(result Result, err error) {
	for _, interceptor := range p.interceptors {
		p.callSafely(interceptor, "OnAcknowledge", func() error {
			interceptor.OnAcknowledge(result, err)
			return nil
		})
	}
}

func (p *Producer[K, V]) callSafely(interceptor Interceptor[K, V], method string, call func() error) {
	defer func() {
		if reason := recover(); reason != nil {
			p.client.log.Error("an interceptor panicked",
				"interceptor", fmt.Sprintf("%T", interceptor), "method", method, "panic", reason, "stack", string(debug.Stack()))
		}
	}()
	if err := call(); err != nil {
		p.client.log.Warn("an interceptor failed", "interceptor", fmt.Sprintf("%T", interceptor), "method", method, "error", err)
	}
}

// Partitioner chooses the partition of each record. It must be safe for concurrent use. If it is an
// [io.Closer], it is closed with its producer.
type Partitioner interface {
	// Partition returns a number from 0 to layout.Partitions()-1. The key and value are
	// serialized, nil for null, and valid only during the call.
	Partition(topic string, key, value []byte, layout Layout) (int32, error)
}

// PartitionerFunc makes a function a [Partitioner].
type PartitionerFunc func(topic string, key, value []byte, layout Layout) (int32, error)

// Partition calls f.
func (f PartitionerFunc) Partition(topic string, key, value []byte, layout Layout) (int32, error) {
	return f(topic, key, value, layout)
}

// Broker is a live broker.
type Broker struct {
	ID int32
	// Addr is the HOST:PORT that it advertises.
	Addr string
	Rack string
}

// Layout is the cluster as a partitioner sees it, for one topic.
type Layout struct {
	metadata *cluster.Metadata
	topic    *cluster.Topic
}

// Partitions is the number of the topic's partitions, which is at least 1.
func (l Layout) Partitions() int32 { return int32(len(l.topic.Partitions)) }

// Leader returns a partition's leader, or false while the partition is unavailable.
func (l Layout) Leader(partition int32) (Broker, bool) {
	if partition < 0 || partition >= l.Partitions() {
		return Broker{}, false
	}
	leader, ok := l.metadata.Brokers[l.topic.Partitions[partition].Leader]
	return Broker(leader), ok
}

// Brokers lists the live brokers by ID.
func (l Layout) Brokers() []Broker { return brokersOf(l.metadata) }

func brokersOf(m *cluster.Metadata) []Broker {
	brokers := make([]Broker, 0, len(m.Brokers))
	for _, b := range m.Brokers {
		brokers = append(brokers, Broker(b))
	}
	slices.SortFunc(brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return brokers
}

// PartitionForKey returns the partition in which the default partitioner, like Java's, puts a serialized key.
// partitions is the topic's number of partitions, and must be at least 1.
func PartitionForKey(key []byte, partitions int32) int32 { return batch.KeyHash(key) % partitions }

// RoundRobinPartitioner sends each topic's records to its available partitions in turn, whatever their keys.
func RoundRobinPartitioner() Partitioner { return &roundRobin{next: map[string]int32{}} }

type roundRobin struct {
	mu   sync.Mutex
	next map[string]int32
}

func (d *roundRobin) Partition(topic string, _, _ []byte, layout Layout) (int32, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := layout.Partitions()
	partition := d.next[topic] % n
	// If no partition is available, this ends where it started.
	for range n {
		if _, ok := layout.Leader(partition); ok {
			break
		}
		partition = (partition + 1) % n
	}
	d.next[topic] = partition + 1
	return partition, nil
}

func (p *Producer[K, V]) place(ctx context.Context, record *Record[[]byte, []byte]) (partition int32, err error) {
	layout := Layout{metadata: p.client.cluster.Metadata()}
	layout.topic = layout.metadata.Topics[record.Topic]
	if layout.topic == nil || layout.topic.Err != nil {
		if layout.topic, err = p.engine.Topic(ctx, record.Topic); err != nil {
			return 0, err
		}
		layout.metadata = p.client.cluster.Metadata()
	}
	if partition, err = p.partitioner.Partition(record.Topic, record.Key, record.Value, layout); err != nil {
		return 0, fmt.Errorf("partitioning: %w", err)
	}
	if partition < 0 || partition >= layout.Partitions() {
		return 0, fmt.Errorf("%w: the partitioner chose %d, where topic %q has 0 to %d",
			ErrNoSuchPartition, partition, record.Topic, layout.Partitions()-1)
	}
	return partition, nil
}
