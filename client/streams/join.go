package streams

import (
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// JoinWindow says which records of two streams belong together.
type JoinWindow struct {
	// A right record joins a left one if it is from Before earlier to After later, both included.
	Before, After time.Duration
	// Grace is how much longer records are kept, for those that come out of order.
	Grace time.Duration
}

// Join emits a result for each pair of records that have the same key and are within the window. Its time is
// the later of theirs. Each side keeps a record until its own stream time has passed it by Before plus After
// plus Grace.
func Join[K, V, W, R any](left Stream[K, V], right Stream[K, W], name string, window JoinWindow, join func(key K, left V, right W) R) Stream[K, R] {
	return joinStreams(left, right, name, window, false, innerJoining(join))
}

// LeftJoin is [Join], but a left record that matches no right one also has a result, for which join gets nil.
// That result is emitted when the join's stream time passes the record's time by more than After plus Grace.
// If the record arrives more than After behind the stream time, it is emitted at once.
func LeftJoin[K, V, W, R any](left Stream[K, V], right Stream[K, W], name string, window JoinWindow, join func(key K, left V, right *W) R) Stream[K, R] {
	return joinStreams(left, right, name, window, true, leftJoining(join))
}

// The places in a join's marks: each side's stream time, and the last record's serial number.
const (
	leftTimeMark = iota
	rightTimeMark
	serialMark
)

// streamJoin is a join of two streams in one task.
type streamJoin[K, V, W, R any] struct {
	before, after, grace int64
	outer                bool
	join                 joiner[K, V, W, R]
	left                 joinSide[K, V]
	right                joinSide[K, W]
	task                 *engine.Task
	store                *state.Store
	out                  engine.Handler[K, R]
	unmatched            engine.Expiry
}

// joinSide is what a join keeps of one stream.
type joinSide[K, V any] struct {
	input Stream[K, V]
	rows  *rows[K, V]
	store *state.Store
	kind  state.Kind
	mark  int
	// retention is how long records are kept.
	retention int64
}

func joinStreams[K, V, W, R any](left Stream[K, V], right Stream[K, W], name string, window JoinWindow, outer bool, join joiner[K, V, W, R]) Stream[K, R] {
	g := left.node.Graph()
	if err := wholeMillis(window.Before, window.After, window.Grace); err != nil {
		g.Fail("the window of %q: %w", name, err)
	}
	requireSerde(g, left.value, "value", "the left side of", name)
	requireSerde(g, right.value, "value", "the right side of", name)
	key := serdeFor[K](left.key, right.key)
	left, right = left.WithKey(key).partitionedByKey(name+"-left"), right.WithKey(key).partitionedByKey(name+"-right")
	joined := Stream[K, R]{key: key, value: serdeFor[R](left.value)}
	joined.node = left.node.Then(func(t *engine.Task) {
		j := &streamJoin[K, V, W, R]{
			before: window.Before.Milliseconds(), after: window.After.Milliseconds(), grace: window.Grace.Milliseconds(),
			outer: outer, join: join, task: t, store: t.Store(joined.node), out: engine.Output[K, R](t, joined.node),
		}
		retention := max(j.before+j.after+j.grace, 1)
		j.left = joinSide[K, V]{left, newRows(t, joined.node, key, left.value), j.store, state.Left, leftTimeMark, retention}
		j.right = joinSide[K, W]{right, newRows(t, joined.node, key, right.value), j.store, state.Right, rightTimeMark, retention}
		j.unmatched = engine.Expiry{Store: j.store, Kind: state.Unmatched, Expired: j.emitUnmatched, Horizon: func() int64 { return j.streamTime() - j.after - j.grace - 1 }}
		t.AddExpiries(j.unmatched,
			engine.Expiry{Store: j.store, Kind: state.Left, Horizon: j.left.expired},
			engine.Expiry{Store: j.store, Kind: state.Right, Horizon: j.right.expired})
		engine.Listen(t, right.node, j.handleRight)
		engine.Listen(t, left.node, j.handleLeft)
	}, right.node)
	joined.node.SetStore(name)
	return joined
}

func (j *streamJoin[K, V, W, R]) streamTime() int64 {
	return max(j.store.Marks[leftTimeMark], j.store.Marks[rightTimeMark])
}

// expired returns the latest time of a record that is no longer kept.
func (s *joinSide[K, V]) expired() int64 { return s.store.Marks[s.mark] - s.retention }

// keep stores a record, unless it is late. It returns the serialized key, which is nil for a null key or a
// bad record, and the stored value.
func (s *joinSide[K, V]) keep(t *engine.Task, key K, value V, timestamp int64) (k, cell []byte, bad bool) {
	k, err := s.rows.key.encode(key)
	var data []byte
	if err == nil {
		data, err = s.rows.value.encode(value)
	}
	if err != nil {
		s.input.reject(t, key, value, timestamp, fmt.Errorf("serializing for %s: %w", s.rows.topic, err))
		return nil, nil, true
	}
	if k == nil {
		return nil, nil, false
	}
	cell = s.rows.cell(timestamp, data)
	s.store.Marks[s.mark] = max(s.store.Marks[s.mark], timestamp)
	s.store.Marks[serialMark]++
	if timestamp <= s.expired() {
		t.Counts.Late++
	} else {
		s.store.Set(s.store.Entry(s.rows.timed(s.kind, k, timestamp, s.store.Marks[serialMark])), cell)
	}
	return k, cell, false
}

// each visits a key's records from one time to another.
func (s *joinSide[K, V]) each(k []byte, from, to int64, visit func(value V, timestamp, serial int64)) {
	lower, upper := state.TimeRange(s.kind, k, max(from, s.expired()+1), to)
	s.store.Scan(lower, upper, func(entry string, cell []byte) bool {
		value, timestamp, ok := s.rows.valueOf(cell)
		if _, serial := state.Times(entry); ok {
			visit(value, timestamp, serial)
		}
		return ok
	})
}

func (j *streamJoin[K, V, W, R]) emit(key K, left V, right W, found bool, timestamp int64) {
	if result, ok := j.join(key, left, right, found); ok {
		j.out(key, result, timestamp)
	}
}

func (j *streamJoin[K, V, W, R]) handleLeft(key K, value V, timestamp int64) {
	var none W
	k, cell, bad := j.left.keep(j.task, key, value, timestamp)
	switch {
	case bad:
		return
	case k == nil && j.outer:
		j.emit(key, value, none, false, timestamp)
		return
	case k == nil:
		j.task.Counts.NullKeys++
		return
	}
	// The results of older records go first, or this one's could make them late downstream.
	j.task.ExpireNow(&j.unmatched)
	matched := false
	j.right.each(k, timestamp-j.before, timestamp+j.after, func(right W, at, _ int64) {
		matched = true
		j.emit(key, value, right, true, max(timestamp, at))
	})
	switch {
	case matched || !j.outer:
	case timestamp+j.after < j.streamTime():
		j.emit(key, value, none, false, timestamp)
	default:
		j.store.Set(j.store.Entry(j.left.rows.timed(state.Unmatched, k, timestamp, j.store.Marks[serialMark])), cell)
	}
}

func (j *streamJoin[K, V, W, R]) handleRight(key K, value W, timestamp int64) {
	k, _, bad := j.right.keep(j.task, key, value, timestamp)
	if k == nil {
		if !bad {
			j.task.Counts.NullKeys++
		}
		return
	}
	j.task.ExpireNow(&j.unmatched)
	j.left.each(k, timestamp-j.after, timestamp+j.before, func(left V, at, serial int64) {
		if j.outer {
			j.store.Set(j.store.Entry(j.right.rows.timed(state.Unmatched, k, at, serial)), nil)
		}
		j.emit(key, left, value, true, max(timestamp, at))
	})
}

// emitUnmatched emits the result for a left record that has matched no right one.
func (j *streamJoin[K, V, W, R]) emitUnmatched(entry string, cell []byte) {
	var none W
	key, ok := j.left.rows.keyOf(entry)
	if value, timestamp, read := j.left.rows.valueOf(cell); ok && read {
		j.emit(key, value, none, false, timestamp)
	}
}
