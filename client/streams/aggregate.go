package streams

import (
	"fmt"
	"math"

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

// streamTimeMark is the place of an operator's stream time in its store's marks.
const streamTimeMark = 0

// windower is a windowed aggregate in one task.
type windower[K, V, A any] struct {
	windowing
	fold[K, V, A]
	name  string
	input Stream[K, V]
	task  *engine.Task
	store *state.Store
	rows  *rows[K, A]
	// touched has the start and end of each session that the current record extends or merges.
	touched [][2]int64
}

func aggregateWindows[K, V, A any](s Stream[K, V], name string, windows Windows, f fold[K, V, A]) WindowTable[K, A] {
	g := s.node.Graph()
	if windows == nil {
		windows = TimeWindows{}
	}
	plan, err := windows.plan()
	if err != nil {
		g.Fail("the windows of %q: %w", name, err)
	}
	requireSerde(g, f.serde, "value", "operator", name)
	s = s.partitionedByKey(name)
	table := WindowTable[K, A]{key: s.key, value: f.serde}
	table.node = s.node.Then(func(t *engine.Task) {
		w := &windower[K, V, A]{windowing: plan, fold: f, name: name, input: s, task: t, store: t.Store(table.node), rows: newRows(t, table.node, s.key, f.serde)}
		w.report(table.node)
		engine.Listen(t, s.node, w.handle)
	})
	table.node.SetStore(name)
	return table
}

// closed returns the latest end of a window that has closed.
func (w *windower[K, V, A]) closed() int64 { return w.store.Marks[streamTimeMark] - w.closing }

// report arranges for results to be passed on, and for windows to expire after that.
func (w *windower[K, V, A]) report(n *engine.Node) {
	r, out := newRows(w.task, n, w.input.key, w.serde), engine.Output[Windowed[K], *A](w.task, n)
	forward := func(entry string, cell []byte, timestamp int64) {
		end, start := state.Times(entry)
		r.forward(w.task, entry, cell, timestamp, func(key K, value *A, timestamp int64) { out(windowed(key, start, end), value, timestamp) })
	}
	if !w.final && w.task.HasListeners(n) {
		w.store.OnChange = forward
	}
	w.task.AddExpiries(
		engine.Expiry{Store: w.store, Kind: state.Unreported, Horizon: w.closed, Expired: func(marker string, _ []byte) {
			end, start := state.Times(marker)
			if e := w.store.Entry(r.timed(state.Window, state.UserKey(marker), end, start)); e.Value() != nil {
				timestamp, _ := state.SplitCell(e.Value())
				forward(e.Key(), e.Value(), timestamp)
			}
		}},
		engine.Expiry{Store: w.store, Kind: state.Window, Horizon: func() int64 { return w.closed() - w.keep }},
	)
}

func (w *windower[K, V, A]) handle(key K, value V, timestamp int64) {
	k := w.input.keyBytes(w.task, w.rows.key, key, value, timestamp)
	if k == nil {
		return
	}
	w.store.Marks[streamTimeMark] = max(w.store.Marks[streamTimeMark], timestamp)
	add := w.addToWindows
	if w.gap > 0 {
		add = w.addToSession
	}
	if err := add(k, key, value, timestamp); err != nil {
		w.input.reject(w.task, key, value, timestamp, totalError(w.name, err))
	}
}

func (w *windower[K, V, A]) addToWindows(k []byte, key K, value V, timestamp int64) error {
	for start := max(0, timestamp-w.size+w.advance) / w.advance * w.advance; start <= timestamp; start += w.advance {
		end := start + w.size
		if end <= w.closed() {
			w.task.Counts.Late++
			continue
		}
		e := w.store.Entry(w.rows.timed(state.Window, k, end, start))
		total, latest, started := w.rows.valueOf(e.Value())
		data, err := w.rows.value.encode(w.add(key, total, started, value))
		if err != nil {
			return err
		}
		if !started {
			w.mark(k, start, end, true)
		}
		latest = max(latest, timestamp)
		w.store.Update(e, w.rows.cell(latest, data), latest)
	}
	return nil
}

func (w *windower[K, V, A]) addToSession(k []byte, key K, value V, timestamp int64) error {
	var total A
	start, end := timestamp, timestamp
	w.touched = w.touched[:0]
	// A key's open sessions do not overlap, so they are in order of start too.
	lower, upper := state.TimeRange(state.Window, k, max(timestamp-w.gap, w.closed()+1), math.MaxInt64)
	w.store.Scan(lower, upper, func(entry string, cell []byte) bool {
		to, from := state.Times(entry)
		if from > timestamp+w.gap {
			return false
		}
		part, _, ok := w.rows.valueOf(cell)
		if len(w.touched) > 0 && ok {
			part = w.merge(key, total, part)
		}
		total, start, end, w.touched = part, min(start, from), max(end, to), append(w.touched, [2]int64{from, to})
		return ok
	})
	if end <= w.closed() {
		w.task.Counts.Late++
		return nil
	}
	data, err := w.rows.value.encode(w.add(key, total, len(w.touched) > 0, value))
	if err != nil {
		return err
	}
	if len(w.touched) != 1 || w.touched[0] != [2]int64{start, end} {
		for _, old := range w.touched {
			w.mark(k, old[0], old[1], false)
			w.store.Update(w.store.Entry(w.rows.timed(state.Window, k, old[1], old[0])), nil, old[1])
		}
		w.mark(k, start, end, true)
	}
	w.store.Update(w.store.Entry(w.rows.timed(state.Window, k, end, start)), w.rows.cell(end, data), end)
	return nil
}

// mark records whether a window still has to emit its final result.
func (w *windower[K, V, A]) mark(k []byte, start, end int64, due bool) {
	if !w.final {
		return
	}
	var cell []byte
	if due {
		cell = w.rows.cell(end, nil)
	}
	w.store.Set(w.store.Entry(w.rows.timed(state.Unreported, k, end, start)), cell)
}
