package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/client/internal/produce"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Acks says which replicas must have a record before it counts as written.
type Acks int

const (
	// AcksAll waits for every in-sync replica. Only it allows idempotence and transactions.
	AcksAll Acks = iota
	// AcksLeader waits for the leader alone. A failover can lose the record, and a retry can repeat it.
	AcksLeader
	// AcksNone waits for nothing. A lost record goes unnoticed, and results have no offset.
	AcksNone
)

// Compression is a codec for batches.
type Compression int

// The codecs. A batch that would not shrink is sent as it is.
const (
	NoCompression Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// ProducerConfig configures a [Producer]. The zero value writes every record once,
// in order, to all in-sync replicas.
type ProducerConfig[K, V any] struct {
	// Key and Value serialize. They may be left out for []byte, string, *string,
	// int16, int32, int64, float32, float64 and [None].
	Key   Serializer[K]
	Value Serializer[V]
	// Interceptors see every record and result, in this order.
	Interceptors []Interceptor[K, V]
	// Partitioner chooses the partition of records that name none. By default a key goes to the same
	// partition as with Java's client, and records without keys fill one partition's batch at a time.
	Partitioner Partitioner

	Acks Acks
	// DisableIdempotence lets a retry repeat a record, for a broker that grants no producer ID.
	// Order is still kept, by having only one batch of a partition in flight.
	DisableIdempotence bool
	// Compression trades the client's CPU for network and disk. The default is none.
	Compression Compression

	// BatchBytes is the size, before compression, at which a batch is sent. The default
	// is 256 KiB. A batch takes only the memory that it needs, and is split if its
	// topic refuses it as too large.
	BatchBytes int
	// Linger is how long a batch waits for more records. More gives fewer and larger requests, and adds up to
	// that much latency. The default is 5 ms, and time.Nanosecond turns it off. Send, Flush and Commit do not
	// wait for it.
	Linger time.Duration
	// BufferBytes bounds the memory of records that are not yet acknowledged. When it is used up, sending
	// blocks, which is the producer's backpressure. The default is 32 MiB.
	BufferBytes int
	// MaxRecordBytes bounds a record's key, value and headers together, before
	// compression. The default is 1 MiB, or BufferBytes if that is less.
	MaxRecordBytes int
	// MaxInFlight is the number of requests that may await a response on one connection. The default and the
	// maximum is 5, since a broker recognizes a retry only among a producer's last 5 batches.
	MaxInFlight int

	// MaxAttempts bounds how often a batch is sent, so 1 means no retry. By default a batch is retried until
	// DeliveryTimeout.
	MaxAttempts int
	// DeliveryTimeout bounds the time from a record's acceptance to its result. It also
	// bounds the wait for a topic's metadata, and each transactional call. The default
	// is 2 minutes. It should outlast a failover.
	DeliveryTimeout time.Duration
	// CreateTopics lets a broker with auto.create.topics.enable make a missing topic.
	// By default a misspelt name is an error.
	CreateTopics bool

	// TransactionalID makes the producer transactional: it then sends only between Begin and Commit or Abort.
	// Give each instance of an application its own ID and keep it across restarts, so that a restarted
	// instance ends the transaction that it left open.
	TransactionalID string
	// TransactionTimeout is how long a transaction may stay open, and so hold up readers,
	// before the broker aborts it. The default is 1 minute.
	TransactionTimeout time.Duration
}

const maxInFlight = 5

func (c ProducerConfig[K, V]) engineConfig() (produce.Config, error) {
	err := errors.Join(
		orDefault("BatchBytes", &c.BatchBytes, 256<<10),
		orDefault("Linger", &c.Linger, 5*time.Millisecond),
		orDefault("BufferBytes", &c.BufferBytes, 32<<20),
		orDefault("MaxRecordBytes", &c.MaxRecordBytes, min(1<<20, c.BufferBytes)),
		orDefault("MaxInFlight", &c.MaxInFlight, maxInFlight),
		orDefault("MaxAttempts", &c.MaxAttempts, 0),
		orDefault("DeliveryTimeout", &c.DeliveryTimeout, 2*time.Minute),
		orDefault("TransactionTimeout", &c.TransactionTimeout, time.Minute),
	)
	idempotent := c.Acks == AcksAll && !c.DisableIdempotence
	switch {
	case err != nil:
	case c.Acks < AcksAll || c.Acks > AcksNone:
		err = fmt.Errorf("%d is not AcksAll, AcksLeader or AcksNone", c.Acks)
	case c.Compression < NoCompression || c.Compression > Zstd:
		err = fmt.Errorf("%d is not one of the Compression constants", c.Compression)
	case c.MaxInFlight > maxInFlight:
		err = fmt.Errorf("MaxInFlight is %d, and may be at most %d", c.MaxInFlight, maxInFlight)
	case c.MaxRecordBytes > c.BufferBytes:
		err = fmt.Errorf("MaxRecordBytes (%d) exceeds BufferBytes (%d)", c.MaxRecordBytes, c.BufferBytes)
	case max(c.MaxRecordBytes, c.BatchBytes) > 1<<30:
		err = errors.New("MaxRecordBytes and BatchBytes may be at most 1 GiB")
	case c.Linger >= c.DeliveryTimeout:
		err = fmt.Errorf("DeliveryTimeout (%v) must exceed Linger (%v)", c.DeliveryTimeout, c.Linger)
	case c.TransactionalID != "" && !idempotent:
		err = errors.New("a TransactionalID needs AcksAll and idempotence")
	}
	if err != nil {
		return produce.Config{}, err
	}
	return produce.Config{
		Acks: [...]int16{AcksAll: -1, AcksLeader: 1, AcksNone: 0}[c.Acks], Idempotent: idempotent, Codec: batch.Codec(c.Compression),
		BatchBytes: c.BatchBytes, BufferBytes: c.BufferBytes, MaxRecordBytes: c.MaxRecordBytes,
		MaxInFlight: c.MaxInFlight, MaxAttempts: c.MaxAttempts, Linger: c.Linger, DeliveryTimeout: c.DeliveryTimeout,
		CreateTopics: c.CreateTopics, TransactionalID: c.TransactionalID, TransactionTimeout: c.TransactionTimeout,
	}, nil
}
