package streams

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
)

// Stream is a sequence of records, each with a key, a value and an event time. It is
// only a description, and may feed any number of operators. The zero value is not usable.
//
// A stream knows its serdes. An operator that keeps a type keeps its serde, and one that
// changes it takes the new type's default. Where there is none and the stream is to be
// written or stored, name one with [Stream.WithKey] or [Stream.WithValue].
type Stream[K, V any] struct {
	node  *engine.Node
	key   client.Serde[K]
	value client.Serde[V]
	// needsRepartition says that the records of one key may be in several tasks.
	needsRepartition bool
}

// WithKey returns the stream with another serde for its keys. Streams and tables that are
// joined must encode their keys alike, or equal keys are not in the same partition.
func (s Stream[K, V]) WithKey(serde client.Serde[K]) Stream[K, V] {
	s.key = serde
	return s
}

// WithValue returns the stream with another serde for its values.
func (s Stream[K, V]) WithValue(serde client.Serde[V]) Stream[K, V] {
	s.value = serde
	return s
}

// derive adds a stateless operator. handler makes it for one task.
func derive[K, V, L, W any](s Stream[K, V], rekeys bool, handler func(t *engine.Task, out engine.Handler[L, W]) engine.Handler[K, V]) Stream[L, W] {
	d := Stream[L, W]{key: serdeFor[L](s.key), value: serdeFor[W](s.value), needsRepartition: s.needsRepartition || rekeys}
	d.node = s.node.Then(func(t *engine.Task) { engine.Listen(t, s.node, handler(t, engine.Output[L, W](t, d.node))) })
	return d
}

// Filter keeps the records for which keep is true.
func (s Stream[K, V]) Filter(keep func(key K, value V) bool) Stream[K, V] { return s.Branch(keep)[0] }

// Branch sends each record to the stream of the first test that it passes. It returns one
// stream more than there are tests, for the records that pass none.
func (s Stream[K, V]) Branch(tests ...func(key K, value V) bool) []Stream[K, V] {
	nodes := make([]*engine.Node, len(tests)+1)
	fork := s.node.Then(func(t *engine.Task) {
		var outs []engine.Handler[K, V]
		for _, n := range nodes {
			outs = append(outs, engine.Output[K, V](t, n))
		}
		engine.Listen(t, s.node, func(key K, value V, timestamp int64) {
			i := 0
			for i < len(tests) && !tests[i](key, value) {
				i++
			}
			outs[i](key, value, timestamp)
		})
	})
	branches := make([]Stream[K, V], len(nodes))
	for i := range nodes {
		nodes[i] = fork.Then(nil)
		branches[i] = s
		branches[i].node = nodes[i]
	}
	return branches
}

// Merge returns the records of all the streams, with the serdes of s.
func (s Stream[K, V]) Merge(others ...Stream[K, V]) Stream[K, V] {
	merged := s
	var nodes []*engine.Node
	for _, other := range others {
		nodes, merged.needsRepartition = append(nodes, other.node), merged.needsRepartition || other.needsRepartition
	}
	merged.node = s.node.Then(func(t *engine.Task) {
		out := engine.Output[K, V](t, merged.node)
		engine.Listen(t, s.node, out)
		for _, n := range nodes {
			engine.Listen(t, n, out)
		}
	}, nodes...)
	return merged
}

// ForEach calls do for each record. Its side effects are not exactly-once: after a failure it may see a
// record again. An error makes the record a bad record.
func (s Stream[K, V]) ForEach(do func(key K, value V) error) {
	FlatMapValues(s, func(key K, value V, _ func(client.None)) error { return do(key, value) })
}

// Map changes each record's key and value. The next stateful operator then has to repartition the stream, so
// use [MapValues] if the key stays the same.
func Map[K, V, L, W any](s Stream[K, V], f func(key K, value V) (L, W)) Stream[L, W] {
	return derive(s, true, func(_ *engine.Task, out engine.Handler[L, W]) engine.Handler[K, V] {
		return func(key K, value V, timestamp int64) {
			l, w := f(key, value)
			out(l, w, timestamp)
		}
	})
}

// MapValues changes each record's value.
func MapValues[K, V, W any](s Stream[K, V], f func(key K, value V) W) Stream[K, W] {
	return derive(s, false, func(_ *engine.Task, out engine.Handler[K, W]) engine.Handler[K, V] {
		return func(key K, value V, timestamp int64) { out(key, f(key, value), timestamp) }
	})
}

// KeyBy gives each record a new key. The next stateful operator repartitions the stream.
func KeyBy[K, V, L any](s Stream[K, V], f func(key K, value V) L) Stream[L, V] {
	return Map(s, func(key K, value V) (L, V) { return f(key, value), value })
}

// FlatMap turns each record into any number, which f passes to emit before it returns.
// An error makes the record a bad one, and drops what was emitted for it.
func FlatMap[K, V, L, W any](s Stream[K, V], f func(key K, value V, emit func(L, W)) error) Stream[L, W] {
	return derive(s, true, func(t *engine.Task, out engine.Handler[L, W]) engine.Handler[K, V] {
		var keys []L
		var values []W
		emit := func(key L, value W) { keys, values = append(keys, key), append(values, value) }
		return func(key K, value V, timestamp int64) {
			keys, values = keys[:0], values[:0]
			if err := f(key, value, emit); err != nil {
				s.reject(t, key, value, timestamp, err)
				return
			}
			for i := range keys {
				out(keys[i], values[i], timestamp)
			}
		}
	})
}

// FlatMapValues is [FlatMap] for records that keep their key.
func FlatMapValues[K, V, W any](s Stream[K, V], f func(key K, value V, emit func(W)) error) Stream[K, W] {
	return derive(s, false, func(t *engine.Task, out engine.Handler[K, W]) engine.Handler[K, V] {
		var values []W
		emit := func(value W) { values = append(values, value) }
		return func(key K, value V, timestamp int64) {
			values = values[:0]
			if err := f(key, value, emit); err != nil {
				s.reject(t, key, value, timestamp, err)
				return
			}
			for _, w := range values {
				out(key, w, timestamp)
			}
		}
	})
}

// Topology describes what an application does. Its zero value is empty, and [From] and
// [TableFrom] add to it. It must not be copied, or added to from several goroutines.
type Topology engine.Graph

// Source is a topic to read, from its start or from the application's last commit. Only committed records are read.
type Source[K, V any] struct {
	Topic string
	// Key and Value may be left nil for []byte, string, *string, numbers and [client.None].
	Key   client.Serde[K]
	Value client.Serde[V]
	// Time returns a record's event time, which is kept to the millisecond. The default is the record's timestamp.
	Time func(key K, value V) time.Time
}

// From reads a topic as a stream. Records of one key must be in one partition.
func From[K, V any](t *Topology, source Source[K, V]) Stream[K, V] {
	g := (*engine.Graph)(t)
	key, value := source.serdes(g)
	var clock func(K, V, int64) int64
	if source.Time != nil {
		clock = func(key K, value V, _ int64) int64 { return source.Time(key, value).UnixMilli() }
	}
	return read(g, engine.Topic{Name: source.Topic}, false, key, value, clock)
}

// TableFrom reads a topic as a table, in which each record replaces its key's value and
// a null value deletes it. A deletion's event time is its timestamp.
func TableFrom[K, V any](t *Topology, name string, source Source[K, V]) Table[K, V] {
	g := (*engine.Graph)(t)
	key, value := source.serdes(g)
	clock := func(key K, value *V, timestamp int64) int64 {
		if value == nil || source.Time == nil {
			return timestamp
		}
		return source.Time(key, *value).UnixMilli()
	}
	return materialize(read(g, engine.Topic{Name: source.Topic}, true, key, client.Nullable(value), clock), name, value)
}

func (s Source[K, V]) serdes(g *engine.Graph) (client.Serde[K], client.Serde[V]) {
	key, value := serdeFor[K](s.Key), serdeFor[V](s.Value)
	requireSerde(g, key, "key", "reading", s.Topic)
	requireSerde(g, value, "value", "reading", s.Topic)
	return key, value
}

// maxTimestamp leaves room to add any durations to a time.
const maxTimestamp = 1 << 62

var errNoTime = errors.New("its time is missing, before 1970 or out of range")

func read[K, V any](g *engine.Graph, topic engine.Topic, table bool, keys client.Serde[K], values client.Serde[V], clock func(K, V, int64) int64) Stream[K, V] {
	s := Stream[K, V]{key: keys, value: values}
	s.node = g.Source(topic, table, func(t *engine.Task) engine.SourceOperator {
		var key K
		var value V
		out := engine.Output[K, V](t, s.node)
		return engine.SourceOperator{
			Decode: func(r *engine.Record) (timestamp int64, err error) {
				in := client.Envelope{Topic: r.Topic, Headers: r.Headers}
				if key, err = keys.Deserialize(r.Key, in); err != nil {
					return 0, fmt.Errorf("the key: %w", err)
				}
				if value, err = values.Deserialize(r.Value, in); err != nil {
					return 0, fmt.Errorf("the value: %w", err)
				}
				timestamp = r.Timestamp
				if clock != nil {
					timestamp = clock(key, value, timestamp)
				}
				if timestamp < 0 || timestamp > maxTimestamp {
					return 0, errNoTime
				}
				return timestamp, nil
			},
			Deliver: func(timestamp int64) { out(key, value, timestamp) },
		}
	})
	return s
}

// To writes the stream to a topic, which must exist. Each record has its event time as
// its timestamp, and goes to its key's partition.
func (s Stream[K, V]) To(topic string) { s.write(engine.Topic{Name: topic}) }

// Repartition sends the stream through an internal topic, so that records of one key
// come to one task. Operators do that themselves after a key has changed. Call it to do so
// once for several operators, or to join a topic with one of another number of partitions.
func (s Stream[K, V]) Repartition(name string) Stream[K, V] {
	topic := engine.Topic{Name: name, Internal: true}
	s.write(topic)
	return read(s.node.Graph(), topic, false, s.key, s.value, nil)
}

// partitionedByKey returns s with all the records of a key in one task, repartitioning it if necessary.
func (s Stream[K, V]) partitionedByKey(name string) Stream[K, V] {
	if s.needsRepartition {
		return s.Repartition(name)
	}
	requireSerde(s.node.Graph(), s.key, "key", "operator", name)
	return s
}

func (s Stream[K, V]) write(topic engine.Topic) {
	operator := "writing to"
	if topic.Internal {
		operator = "repartitioning for"
	}
	requireSerde(s.node.Graph(), s.key, "key", operator, topic.Name)
	requireSerde(s.node.Graph(), s.value, "value", operator, topic.Name)
	s.node.Then(func(t *engine.Task) {
		name := topic.In(t.Name)
		keys, values := newCodec(s.key, name), newCodec(s.value, name)
		engine.Listen(t, s.node, func(key K, value V, timestamp int64) {
			headers := t.Headers()
			keys.in.Headers, values.in.Headers = headers, headers
			k, err := keys.encode(key)
			var v []byte
			if err == nil {
				v, err = values.encode(value)
			}
			if err != nil {
				s.reject(t, key, value, timestamp, fmt.Errorf("serializing for topic %q: %w", name, err))
				return
			}
			t.Emit(name, k, v, timestamp, headers)
		})
	}).Writes(topic)
}
