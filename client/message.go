package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Message is a record that was read. The application may keep it. Its byte slices point into a whole fetch
// response and keep that in memory, so copy those that are kept for long.
type Message[K, V any] struct {
	Topic     string
	Partition int32
	epoch     int32
	Offset    int64
	// Timestamp is zero if the record has none.
	Timestamp time.Time
	Key       K
	Value     V
	Headers   []Header
}

// TopicPartition names the message's partition.
func (m Message[K, V]) TopicPartition() TopicPartition { return TopicPartition{m.Topic, m.Partition} }

// Next is what to commit, or to store, once the message has been processed.
func (m Message[K, V]) Next() Offset { return offsetAt(m.Offset+1, m.epoch) }

// Position is a place in a partition to read from. The zero value is [AtStart].
type Position struct{ start fetch.Start }

// AtStart is the oldest record that is still kept.
func AtStart() Position { return Position{} }

// AtEnd is the next record to be written, at the moment when the broker is asked.
func AtEnd() Position { return Position{fetch.Start{Kind: fetch.AtLatest}} }

// AtOffset is the record with that offset, or the next one if compaction has removed it.
func AtOffset(offset int64) Position { return At(Offset{Next: offset}) }

// At is [AtOffset] for an offset that a consumer gave, and so notices if the log has
// been truncated since.
func At(offset Offset) Position {
	return Position{fetch.Start{Kind: fetch.AtOffset, Position: fetch.Position{Offset: offset.Next, Epoch: offset.leaderEpoch()}}}
}

// AtTime is the first record with a timestamp of t or later, or else the end.
func AtTime(t time.Time) Position {
	return Position{fetch.Start{Kind: fetch.AtTime, Millis: t.UnixMilli()}}
}

func (p Position) check() error {
	if p.start.Offset < 0 {
		return fmt.Errorf("the offset %d is negative: use AtStart or AtEnd", p.start.Offset)
	}
	return nil
}

// Errors of consumers and readers.
var (
	// ErrNotAssigned means that a call named a partition that is not being read.
	ErrNotAssigned = fetch.ErrNotAssigned
	// ErrEvicted means that a commit came too late: the consumer has been removed from its group, and its
	// partitions may have new owners. The next Poll joins again.
	ErrEvicted = member.ErrEvicted
	// ErrReplaced means that a newer consumer has the same InstanceID. This one can only be closed.
	ErrReplaced = errors.New("another consumer has taken the InstanceID")
	// ErrNoOffset comes in a [PartitionError] when, with [ResetNever], the group has no commit.
	ErrNoOffset = fetch.ErrNoOffset
	// ErrCorruptBatch comes in a [PartitionError] for a batch that fails its checksum, has an
	// impossible offset or length, or cannot be decoded.
	ErrCorruptBatch = fetch.ErrCorrupt
)

// DeserializeError reports a record whose key or value could not be read. To skip
// the record, poll again. Until then the position stays at the record, so that an
// application that stops does not commit past it.
type DeserializeError struct {
	// Message is the record as it is stored.
	Message Message[[]byte, []byte]
	Err     error
}

func (e *DeserializeError) Error() string {
	return fmt.Sprintf("%s at offset %d: %v", e.Message.TopicPartition(), e.Message.Offset, e.Err)
}

func (e *DeserializeError) Unwrap() error { return e.Err }

// PartitionError reports a partition that cannot be read for now. The others are
// still read. This one is tried again every second, until it works or is moved by Seek.
type PartitionError struct {
	Partition TopicPartition
	// Offset is the position, or -1 if there is none yet.
	Offset int64
	Err    error
}

func (e *PartitionError) Error() string {
	if e.Offset < 0 {
		return fmt.Sprintf("%s: %v", e.Partition, e.Err)
	}
	return fmt.Sprintf("%s at offset %d: %v", e.Partition, e.Offset, e.Err)
}

func (e *PartitionError) Unwrap() error { return e.Err }

// TruncationError reports that records which were read, from End up to Position, are no longer in the log.
// Either a replica that lacked them became the leader, or the topic was deleted and created again. The next
// Poll continues from End.
type TruncationError struct {
	Partition     TopicPartition
	Position, End int64
}

func (e *TruncationError) Error() string {
	return fmt.Sprintf("%s was read up to offset %d, but its log has been truncated to %d", e.Partition, e.Position, e.End)
}

func failureError(f *fetch.Failure) error {
	if f.Err == nil {
		return &TruncationError{Partition: TopicPartition(f.Partition), Position: f.Offset, End: f.End}
	}
	return &PartitionError{Partition: TopicPartition(f.Partition), Offset: f.Offset, Err: f.Err}
}

func isTruncation(err error) bool {
	_, is := errors.AsType[*TruncationError](err)
	return is
}

// headerSlab is how many headers are allocated at once.
const headerSlab = 256

// decoder turns fetched records into messages, with no allocation for each.
type decoder[K, V any] struct {
	key   Deserializer[K]
	value Deserializer[V]
	visit fetch.Visitor

	out     []Message[K, V]
	failure *DeserializeError
	// spare is preallocated space for headers. names caches the last record's header keys, which the next is
	// likely to repeat.
	spare []Header
	names [8]string
}

func newDecoder[K, V any](key Deserializer[K], value Deserializer[V]) *decoder[K, V] {
	d := &decoder[K, V]{key: key, value: value}
	d.visit = d.add
	return d
}

// take fills buffer, or a new slice if it is nil, with up to limit of the fetched messages. It returns
// messages or an error, never both. progress is also true when a position has only moved past hidden records.
func (d *decoder[K, V]) take(from *fetch.Fetcher, buffer []Message[K, V], limit int) (messages []Message[K, V], progress bool, err error) {
	d.out, d.failure = buffer[:0], nil
	if buffer == nil {
		d.out = make([]Message[K, V], 0, from.Ready(limit))
	}
	moved, failure := from.Take(limit, d.visit)
	messages, d.out = d.out, nil
	switch {
	case failure != nil:
		return nil, true, failureError(failure)
	case d.failure != nil:
		return nil, true, d.failure
	}
	return messages, moved, nil
}

func (d *decoder[K, V]) add(from fetch.Partition, epoch int32, record *batch.Reader) fetch.Action {
	n := len(d.out)
	d.out = slices.Grow(d.out, 1)[:n+1]
	m := &d.out[n]
	m.Topic, m.Partition, m.epoch, m.Offset = from.Topic, from.Partition, epoch, record.Offset
	m.Timestamp, m.Headers = (time.Time{}), nil
	if record.Timestamp != batch.NoTimestamp {
		m.Timestamp = time.UnixMilli(record.Timestamp)
	}
	if record.HeaderCount > 0 {
		m.Headers = d.headers(record)
	}
	err := d.deserialize(m, record.Key, record.Value)
	if err == nil {
		return fetch.Consume
	}
	// The messages before it are handed out first.
	d.out = d.out[:n]
	if n > 0 {
		return fetch.Keep
	}
	d.failure = &DeserializeError{Message: retyped(*m, record.Key, record.Value), Err: err}
	return fetch.SkipNextTime
}

func (d *decoder[K, V]) deserialize(m *Message[K, V], key, value []byte) (err error) {
	in := Envelope{Topic: m.Topic, Headers: m.Headers}
	if m.Key, err = d.key.Deserialize(key, in); err != nil {
		return fmt.Errorf("the key: %w", err)
	}
	if m.Value, err = d.value.Deserialize(value, in); err != nil {
		return fmt.Errorf("the value: %w", err)
	}
	return nil
}

func (d *decoder[K, V]) headers(record *batch.Reader) []Header {
	n := record.HeaderCount
	if len(d.spare) < n {
		d.spare = make([]Header, max(n, headerSlab))
	}
	headers := d.spare[:n:n]
	d.spare = d.spare[n:]
	at := 0
	for i := range headers {
		var key []byte
		key, headers[i].Value, at = record.NextHeader(at)
		name := &d.names[i%len(d.names)]
		if *name != string(key) {
			*name = string(key)
		}
		headers[i].Key = *name
	}
	return headers
}

// retyped returns m with another key and value.
func retyped[K, V, L, W any](m Message[K, V], key L, value W) Message[L, W] {
	return Message[L, W]{
		Topic: m.Topic, Partition: m.Partition, epoch: m.epoch, Offset: m.Offset,
		Timestamp: m.Timestamp, Key: key, Value: value, Headers: m.Headers,
	}
}
