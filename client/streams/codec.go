package streams

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// serdeFor returns the first candidate that fits T, or else T's default, or else nil.
func serdeFor[T any](candidates ...any) client.Serde[T] {
	for _, candidate := range candidates {
		if serde, ok := candidate.(client.Serde[T]); ok {
			return serde
		}
	}
	serde, _ := client.DefaultSerde[T]()
	return serde
}

// requireSerde records a mistake in the topology if serde is nil.
func requireSerde[T any](g *engine.Graph, serde client.Serde[T], field, operator, name string) {
	if serde == nil {
		g.Fail("%s %q: a %s of type %v has no default encoding: give it a serde, such as client.JSON", operator, name, field, reflect.TypeFor[T]())
	}
}

// maxScratch bounds the buffer that a codec keeps.
const maxScratch = 1 << 16

// codec is a serde with a buffer, for one goroutine.
type codec[T any] struct {
	serde client.Serde[T]
	in    client.Envelope
	buf   []byte
	// scalar says that a T cannot point into the bytes that it was read from.
	scalar bool
}

func newCodec[T any](serde client.Serde[T], topic string) *codec[T] {
	kind := reflect.TypeFor[T]().Kind()
	return &codec[T]{serde: serde, in: client.Envelope{Topic: topic}, buf: make([]byte, 0, 64), scalar: reflect.Bool <= kind && kind <= reflect.Complex128}
}

// encode returns bytes that are valid until its next call, or nil for null.
func (c *codec[T]) encode(v T) ([]byte, error) {
	out, err := c.serde.Serialize(c.buf, v, c.in)
	if len(out) > cap(c.buf) && len(out) <= maxScratch {
		c.buf = make([]byte, 0, 2*len(out)) // out may be the application's
	}
	return out, err
}

// decode copies data first, because the store reuses it and a deserializer may keep its input.
func (c *codec[T]) decode(data []byte) (T, error) {
	if !c.scalar {
		data = bytes.Clone(data)
	}
	return c.serde.Deserialize(data, c.in)
}

// rows turns the keys and values of one store into bytes and back. What cannot be read
// back fails the task, whatever the setting for bad records: skipping it would corrupt state.
type rows[K, V any] struct {
	from  engine.Reader
	topic string
	key   *codec[K]
	value *codec[V]

	entryBuf, cellBuf []byte
}

func newRows[K, V any](from engine.Reader, n *engine.Node, key client.Serde[K], value client.Serde[V]) *rows[K, V] {
	topic := from.Changelog(n)
	return &rows[K, V]{from: from, topic: topic, key: newCodec(key, topic), value: newCodec(value, topic)}
}

func (r *rows[K, V]) plain(key []byte) []byte {
	r.entryBuf = state.PlainKey(r.entryBuf[:0], key)
	return r.entryBuf
}

func (r *rows[K, V]) timed(kind state.Kind, key []byte, time, seq int64) []byte {
	r.entryBuf = state.TimedKey(r.entryBuf[:0], kind, key, time, seq)
	return r.entryBuf
}

func (r *rows[K, V]) cell(timestamp int64, value []byte) []byte {
	r.cellBuf = state.Cell(r.cellBuf[:0], timestamp, value)
	return r.cellBuf
}

// valueOf reads a cell. It reports false for none, and after a failure.
func (r *rows[K, V]) valueOf(cell []byte) (v V, timestamp int64, ok bool) {
	if cell == nil {
		return v, 0, false
	}
	timestamp, data := state.SplitCell(cell)
	v, err := r.value.decode(data)
	return v, timestamp, r.check("value", err)
}

// keyOf reads the user's key in an entry's.
func (r *rows[K, V]) keyOf(entry string) (K, bool) {
	key, err := r.key.serde.Deserialize(state.UserKey(entry), r.key.in)
	return key, r.check("key", err)
}

func (r *rows[K, V]) check(field string, err error) bool {
	if err != nil {
		r.from.Fail(fmt.Errorf("a stored %s of %s cannot be read; if its type has changed, give the store a new name: %w", field, r.topic, err))
	}
	return err == nil
}

// reject deals with a record of s that an operator could not handle.
func (s Stream[K, V]) reject(t *engine.Task, key K, value V, timestamp int64, reason error) {
	t.Reject(reason, timestamp, func() (k, v []byte, err error) {
		if s.key == nil || s.value == nil {
			return nil, nil, fmt.Errorf("a stream of %v and %v needs serdes for that", reflect.TypeFor[K](), reflect.TypeFor[V]())
		}
		if k, err = newCodec(s.key, t.DeadLetterTopic).encode(key); err == nil {
			v, err = newCodec(s.value, t.DeadLetterTopic).encode(value)
		}
		return k, v, err
	})
}

// keyBytes serializes a record's key. It returns nil for a key that is null, which it counts, or bad, which
// it rejects.
func (s Stream[K, V]) keyBytes(t *engine.Task, c *codec[K], key K, value V, timestamp int64) []byte {
	data, err := c.encode(key)
	if err != nil {
		s.reject(t, key, value, timestamp, fmt.Errorf("serializing the key: %w", err))
		return nil
	}
	if data == nil {
		t.Counts.NullKeys++
	}
	return data
}
