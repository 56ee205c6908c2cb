package streams

import (
	"math"

	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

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
