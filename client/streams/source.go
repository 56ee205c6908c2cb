package streams

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
)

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
