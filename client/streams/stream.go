package streams

import (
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
