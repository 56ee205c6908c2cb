package streams

import (
	"fmt"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Table is the latest value of each key. Like a [Stream], it is only a description.
//
// A table that was given a name has a store. A table derived from others has none, and computes its rows from
// theirs.
type Table[K, V any] struct {
	// node emits the changes, as keys with a *V.
	node  *engine.Node
	key   client.Serde[K]
	value client.Serde[V]
	// store is one of those that the rows come from.
	store *engine.Node
	// rows returns the lookup for one partition.
	rows func(engine.Reader) lookup[K, V]
}

type lookup[K, V any] func(key K) (value V, timestamp int64, found bool)

// WithValue returns the table with another serde for writing its values. It does not change how they are stored.
func (t Table[K, V]) WithValue(serde client.Serde[V]) Table[K, V] {
	t.value = serde
	return t
}

// Changes returns the table's changes, with nil for a deletion. See [Config.EveryUpdate].
// A table that is made from others may report the deletion of a key that it did not have.
func (t Table[K, V]) Changes() Stream[K, *V] {
	changes := Stream[K, *V]{node: t.node, key: t.key}
	if t.value != nil {
		changes.value = client.Nullable(t.value)
	}
	return changes
}

// Stream is [Table.Changes] without the deletions.
func (t Table[K, V]) Stream() Stream[K, V] { return values(t.Changes()).WithValue(t.value) }

func values[K, V any](changes Stream[K, *V]) Stream[K, V] {
	return derive(changes, false, func(_ *engine.Task, out engine.Handler[K, V]) engine.Handler[K, *V] {
		return func(key K, value *V, timestamp int64) {
			if value != nil {
				out(key, *value, timestamp)
			}
		}
	})
}

// To writes the table's changes to a topic, with null for a deletion.
func (t Table[K, V]) To(topic string) { t.Changes().To(topic) }

// Get returns a key's value as of the last commit, and whether it has one. It may be called from any
// goroutine, and runs the serdes and a derived table's functions there. If another copy has the key, the
// error is [ErrNotHere]. That relies on the input being partitioned as by [client.PartitionForKey].
func (t Table[K, V]) Get(from *State, key K) (value V, found bool, err error) {
	err = find(from, t.store, t.key, key, func(v *engine.View, _ []byte) bool {
		value, _, found = t.rows(v)(key)
		return found
	})
	return value, found && err == nil, err
}

func find[K any](from *State, store *engine.Node, serde client.Serde[K], key K, read func(v *engine.View, key []byte) bool) error {
	var data []byte
	return (*engine.Directory)(from).Find(store, func(r engine.Reader) []byte {
		var err error
		if data, err = newCodec(serde, r.Changelog(store)).encode(key); err != nil {
			r.Fail(fmt.Errorf("serializing the key: %w", err))
		}
		return data
	}, func(v *engine.View) bool { return read(v, data) })
}

// stored adds an operator whose store is a table. handler makes it for one task.
func stored[K, V, A any](s Stream[K, V], name string, serde client.Serde[A], handler func(*engine.Task, *state.Store, *rows[K, A]) engine.Handler[K, V]) Table[K, A] {
	requireSerde(s.node.Graph(), serde, "value", "operator", name)
	table := Table[K, A]{key: s.key, value: serde}
	table.node = s.node.Then(func(t *engine.Task) {
		store := t.Store(table.node)
		if t.HasListeners(table.node) {
			r, out := newRows(t, table.node, s.key, serde), engine.Output[K, *A](t, table.node)
			store.OnChange = func(entry string, cell []byte, timestamp int64) { r.forward(t, entry, cell, timestamp, out) }
		}
		engine.Listen(t, s.node, handler(t, store, newRows(t, table.node, s.key, serde)))
	})
	table.node.SetStore(name)
	table.store = table.node
	table.rows = func(from engine.Reader) lookup[K, A] {
		r := newRows(from, table.store, s.key, serde)
		return func(key K) (value A, timestamp int64, found bool) {
			// No row has a key that is null or cannot be serialized.
			if data, err := r.key.encode(key); err == nil && data != nil {
				return r.valueOf(from.Get(table.store, r.plain(data)))
			}
			return value, 0, false
		}
	}
	return table
}

// forward sends a change in a store to the operators downstream.
func (r *rows[K, V]) forward(t *engine.Task, entry string, cell []byte, timestamp int64, out engine.Handler[K, *V]) {
	defer t.Resume(t.Suspend())
	key, ok := r.keyOf(entry)
	if ok && cell == nil {
		out(key, nil, timestamp)
	} else if value, _, read := r.valueOf(cell); ok && read {
		out(key, &value, timestamp)
	}
}

// put sets a row, or with a nil value deletes it.
func (r *rows[K, V]) put(store *state.Store, e *state.Entry, value []byte, timestamp int64) {
	if value != nil {
		value = r.cell(timestamp, value)
	}
	store.Update(e, value, timestamp)
}

// ToTable keeps the last value of each key. One that serializes to null deletes its key.
func ToTable[K, V any](s Stream[K, V], name string) Table[K, V] {
	return materialize(s.partitionedByKey(name), name, s.value)
}

// materialize stores the values of s, which serde must be able to read.
func materialize[K, V, W any](s Stream[K, V], name string, serde client.Serde[W]) Table[K, W] {
	return stored(s, name, serde, func(t *engine.Task, store *state.Store, r *rows[K, W]) engine.Handler[K, V] {
		values := newCodec(s.value, r.topic)
		return func(key K, value V, timestamp int64) {
			k := s.keyBytes(t, r.key, key, value, timestamp)
			if k == nil {
				return
			}
			if v, err := values.encode(value); err != nil {
				s.reject(t, key, value, timestamp, fmt.Errorf("serializing for store %q: %w", name, err))
			} else {
				r.put(store, store.Entry(r.plain(k)), v, timestamp)
			}
		}
	})
}

// Filter keeps the rows for which keep is true. A row that stops passing is deleted.
func (t Table[K, V]) Filter(keep func(key K, value V) bool) Table[K, V] {
	return deriveTable(t, func(key K, value V) (V, bool) { return value, keep(key, value) })
}

// MapTable changes each row's value. f runs for each change and for each lookup.
func MapTable[K, V, W any](t Table[K, V], f func(key K, value V) W) Table[K, W] {
	return deriveTable(t, func(key K, value V) (W, bool) { return f(key, value), true })
}

func deriveTable[K, V, W any](t Table[K, V], f func(K, V) (W, bool)) Table[K, W] {
	changes := MapValues(t.Changes(), func(key K, value *V) *W {
		if value != nil {
			if w, kept := f(key, *value); kept {
				return &w
			}
		}
		return nil
	})
	return Table[K, W]{node: changes.node, key: t.key, value: serdeFor[W](t.value), store: t.store, rows: func(from engine.Reader) lookup[K, W] {
		inner := t.rows(from)
		return func(key K) (w W, timestamp int64, found bool) {
			value, timestamp, found := inner(key)
			if !found {
				return w, 0, false
			}
			if mapped, kept := f(key, value); kept {
				return mapped, timestamp, true
			}
			return w, 0, false
		}
	}}
}
