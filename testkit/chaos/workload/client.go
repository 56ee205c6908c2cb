package workload

import (
	"context"
	"net"

	"github.com/troupe-mq/troupe/client"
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
