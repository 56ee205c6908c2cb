package streams

import (
	"fmt"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// fold is how records add up to an aggregate.
type fold[K, V, A any] struct {
	serde client.Serde[A]
	// add is told whether there is a total yet. merge is for sessions.
	add   func(key K, total A, started bool, value V) A
	merge func(key K, a, b A) A
}

func counting[K any]() fold[K, client.None, int64] {
	return fold[K, client.None, int64]{
		serde: client.Int64(),
		add:   func(_ K, n int64, _ bool, _ client.None) int64 { return n + 1 },
		merge: func(_ K, a, b int64) int64 { return a + b },
	}
}

// keysOf drops the values, which a count need not repartition or be able to encode.
func keysOf[K, V any](s Stream[K, V]) Stream[K, client.None] {
	return MapValues(s, func(K, V) client.None { return client.None{} })
}

func reducing[K, V any](s Stream[K, V], combine func(a, b V) V) fold[K, V, V] {
	return fold[K, V, V]{
		serde: s.value,
		add: func(_ K, total V, started bool, value V) V {
			if !started {
				return value
			}
			return combine(total, value)
		},
		merge: func(_ K, a, b V) V { return combine(a, b) },
	}
}

func aggregating[K, V, A any](serde client.Serde[A], add func(K, A, V) A, merge func(K, A, A) A) fold[K, V, A] {
	return fold[K, V, A]{serdeFor[A](serde), func(key K, total A, _ bool, value V) A { return add(key, total, value) }, merge}
}

// Count counts the records of each key.
func Count[K, V any](s Stream[K, V], name string) Table[K, int64] {
	return aggregate(keysOf(s), name, counting[K]())
}

// Reduce combines the values of each key. The first is taken as it is.
func Reduce[K, V any](s Stream[K, V], name string, combine func(total, value V) V) Table[K, V] {
	return aggregate(s, name, reducing(s, combine))
}

// Aggregate adds the values of each key to a total, which starts as the zero A. serde may
// be nil if A has a default. A total that serializes to null deletes its key.
func Aggregate[K, V, A any](s Stream[K, V], name string, serde client.Serde[A], add func(key K, total A, value V) A) Table[K, A] {
	return aggregate(s, name, aggregating(serde, add, nil))
}

func aggregate[K, V, A any](s Stream[K, V], name string, f fold[K, V, A]) Table[K, A] {
	s = s.partitionedByKey(name)
	return stored(s, name, f.serde, func(t *engine.Task, store *state.Store, r *rows[K, A]) engine.Handler[K, V] {
		return func(key K, value V, timestamp int64) {
			k := s.keyBytes(t, r.key, key, value, timestamp)
			if k == nil {
				return
			}
			e := store.Entry(r.plain(k))
			total, latest, started := r.valueOf(e.Value())
			if data, err := r.value.encode(f.add(key, total, started, value)); err != nil {
				s.reject(t, key, value, timestamp, totalError(name, err))
			} else {
				r.put(store, e, data, max(latest, timestamp))
			}
		}
	})
}

func totalError(name string, err error) error {
	return fmt.Errorf("serializing the total of %q: %w", name, err)
}
