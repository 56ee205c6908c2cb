package client

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/messages/batch"
)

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
