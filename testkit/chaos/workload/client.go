package workload

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/history"
)

// Client is the library under test. Its producers and consumers retry whatever
// the protocol lets them retry, for as long as they are open.
type Client interface {
	Producer(ProducerConfig) (Producer, error)
	Consumer(ConsumerConfig) (Consumer, error)
	// Relay makes a group member that commits its offsets in its own transactions.
	Relay(ProducerConfig, ConsumerConfig) (Relay, error)
}

// DialFunc opens a connection.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Connection says how to reach the cluster.
type Connection struct {
	Name      string
	Bootstrap []string
	Dial      DialFunc
}

// Record is what is sent and polled. A nil Value is a tombstone, so the Tag that
// tells writes apart travels in a header.
type Record struct {
	client.TopicPartition
	Offset          int64
	Key, Value, Tag []byte
}

// ProducerConfig describes a producer, which is idempotent unless LeaderAck is set.
type ProducerConfig struct {
	Connection
	// Codec is none, gzip, snappy, lz4 or zstd.
	Codec string
	// LeaderAck is acks=1.
	LeaderAck       bool
	TransactionalID string
	// OldTransactions asks for the protocol from before KIP-890.
	OldTransactions bool
}

// Producer writes records.
type Producer interface {
	// Send does not wait. It calls done once, on any goroutine.
	Send(record Record, done func(offset int64, err error))
	// Flush waits until every done has returned.
	Flush(ctx context.Context) error
	Begin() error
	// End ends a flushed transaction. After an error its outcome is unknown.
	End(ctx context.Context, commit bool) (committed bool, err error)
	Close()
}

// Protocol is the way in which a group shares out partitions.
type Protocol string

// The group protocols.
const (
	Eager       Protocol = "eager"
	Cooperative Protocol = "cooperative"
	Incremental Protocol = "incremental" // KIP-848
)

// ConsumerConfig describes a consumer. It starts a partition at its group's commit,
// or else at the beginning, and never resets its offset.
type ConsumerConfig struct {
	Connection
	Topics        []string
	ReadCommitted bool
	// Group is empty for a consumer that reads all of its topics alone.
	Group    string
	Protocol Protocol
	// Gained and Lost report changes of a member's share. They run only during Poll
	// or Close, and Lost returns before the coordinator hears of it.
	Gained func(generation int32, partitions []client.TopicPartition)
	Lost   func(partitions []client.TopicPartition)
}

// Consumer reads records.
type Consumer interface {
	// Poll waits for records until ctx ends, which is no error. Nor is trouble with
	// the group that the client overcomes by joining again.
	Poll(ctx context.Context) ([]Record, error)
	Commit(ctx context.Context, offsets map[client.TopicPartition]int64) error
	Close()
}

// Relay consumes and produces. A commit includes the offsets that were polled since
// Begin, and an abort goes back to the last commit.
type Relay interface {
	Producer
	Poll(ctx context.Context) ([]Record, error)
}

// A compacted partition has hot keys, which are soon replaced, and cold ones, which
// must outlive many passes of the cleaner. Key 0 is left for the audit.
const hotKeys, coldKeys = 100, 20000

// nextRecord declares a producer's next write to a partition in the history, and returns its record.
func (l *Load) nextRecord(random *rand.Rand, producer *history.Producer, to *partition) (history.Value, Record) {
	key := history.Key(1 + random.IntN(hotKeys))
	if random.IntN(4) == 0 {
		key += history.Key(random.IntN(coldKeys))
	}
	if to.Topic == stock && random.IntN(10) == 0 {
		value := producer.SendTombstone(to.history, key)
		record := newRecord(to, key, value)
		record.Value = nil
		return value, record
	}
	value := producer.Send(to.history, key)
	l.newest.Store(uint32(value))
	return value, newRecord(to, key, value)
}

func newRecord(to *partition, key history.Key, value history.Value) Record {
	r := Record{TopicPartition: to.TopicPartition, Key: binary.BigEndian.AppendUint32(nil, uint32(key)), Tag: binary.BigEndian.AppendUint32(nil, uint32(value))}
	r.Value = payload(r)
	return r
}

// payload is about 100 bytes that follow from the tag and the key, so that a reader can check them.
func payload(r Record) []byte { return bytes.Repeat(append(bytes.Clone(r.Tag), r.Key...), 12) }

// seen returns a polled record in the history's terms.
func (l *Load) seen(r Record) history.Record {
	if len(r.Tag) != 4 || !bytes.Equal(r.Value, payload(r)) && (r.Value != nil || r.Topic != stock) {
		l.fail("a consumer", fmt.Errorf("offset %d of %s-%d is garbled: tag %x, key %x, value %x", r.Offset, r.Topic, r.Partition, r.Tag, r.Key, r.Value))
		return history.Record{Offset: r.Offset}
	}
	return history.Record{Offset: r.Offset, Value: history.Value(binary.BigEndian.Uint32(r.Tag))}
}

func (l *Load) acknowledge(p *partition, value history.Value, offset int64) {
	l.History.Acknowledge(value, offset)
	p.acknowledged.Store(uint32(value))
}

// nextOffsets returns what to commit after a poll.
func nextOffsets(records []Record) map[client.TopicPartition]int64 {
	next := map[client.TopicPartition]int64{}
	for _, r := range records {
		next[r.TopicPartition] = r.Offset + 1
	}
	return next
}
