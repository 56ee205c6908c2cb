package streams

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Windows is [TimeWindows] or [SessionWindows].
//
// Windows close by stream time, which is the latest event time that their operator has seen in its partition.
// So a window is closed only by a later record, never by the wall clock.
type Windows interface{ plan() (windowing, error) }

// TimeWindows are windows of one size, aligned to the start of 1970. Each includes its start and not its end.
type TimeWindows struct {
	Size time.Duration
	// Advance is the distance between starts. The default is Size, for tumbling windows.
	// With less they hop, and a record is in several.
	Advance time.Duration
	// Grace is how long after its end a window still takes records. Later ones are dropped and counted.
	Grace time.Duration
	// Final passes on only each window's last value, when it closes.
	Final bool
	// Keep is how long a closed window can still be read with [WindowTable.Get].
	Keep time.Duration
}

// SessionWindows are runs of a key's records with at most Gap between them. A session
// lasts from its first record to its last, and a record that bridges two merges them.
type SessionWindows struct {
	Gap time.Duration
	// Grace is how long after its end and Gap a session still takes records.
	Grace time.Duration
	// Final and Keep are as for [TimeWindows].
	Final bool
	Keep  time.Duration
}

// windowing is [Windows] in milliseconds. Either size or gap is 0.
type windowing struct {
	size, advance, gap, keep int64
	// closing is how far stream time is past a window's end when it closes.
	closing int64
	final   bool
}

// maxOverlap bounds the windows that one record is in.
const maxOverlap = 10_000

func (w TimeWindows) plan() (windowing, error) {
	w.Advance = cmp.Or(w.Advance, w.Size)
	err := wholeMillis(w.Size, w.Advance, w.Grace, w.Keep)
	switch {
	case err != nil:
	case w.Size == 0 || w.Advance > w.Size:
		err = errors.New("the Size must be set, and Advance may not exceed it")
	case w.Size/w.Advance > maxOverlap:
		err = fmt.Errorf("a record would be in over %d windows: raise Advance", maxOverlap)
	}
	return windowing{size: w.Size.Milliseconds(), advance: w.Advance.Milliseconds(), closing: w.Grace.Milliseconds(), keep: w.Keep.Milliseconds(), final: w.Final}, err
}

func (w SessionWindows) plan() (windowing, error) {
	err := wholeMillis(w.Gap, w.Grace, w.Keep)
	if w.Gap == 0 {
		err = errors.New("the Gap must be set")
	}
	gap := w.Gap.Milliseconds()
	return windowing{gap: gap, closing: gap + w.Grace.Milliseconds() + 1, keep: w.Keep.Milliseconds(), final: w.Final}, err
}

func wholeMillis(durations ...time.Duration) error {
	for _, d := range durations {
		if d < 0 || d%time.Millisecond != 0 {
			return fmt.Errorf("%v is negative or no whole number of milliseconds", d)
		}
	}
	return nil
}

// Windowed is a key in one window.
type Windowed[K any] struct {
	Key        K
	Start, End time.Time
}

// WindowedKey is the serde of a [WindowTable]'s keys: the key, then the end and the start
// in Unix milliseconds, 8 bytes each. That is the format of Java's SessionWindowedSerializer.
func WindowedKey[K any](inner client.Serde[K]) client.Serde[Windowed[K]] {
	return windowedKey[K]{inner}
}

type windowedKey[K any] struct{ inner client.Serde[K] }

func (s windowedKey[K]) Serialize(buf []byte, w Windowed[K], in client.Envelope) ([]byte, error) {
	key, err := s.inner.Serialize(buf, w.Key, in)
	buf = binary.BigEndian.AppendUint64(append(buf, key...), uint64(w.End.UnixMilli()))
	return binary.BigEndian.AppendUint64(buf, uint64(w.Start.UnixMilli())), err
}

func (s windowedKey[K]) Deserialize(data []byte, in client.Envelope) (Windowed[K], error) {
	n := len(data) - 16
	if n < 0 {
		return Windowed[K]{}, fmt.Errorf("a windowed key has at least 16 bytes, and this has %d", len(data))
	}
	key, err := s.inner.Deserialize(data[:n:n], in)
	return windowed(key, int64(binary.BigEndian.Uint64(data[n+8:])), int64(binary.BigEndian.Uint64(data[n:]))), err
}

func windowed[K any](key K, start, end int64) Windowed[K] {
	return Windowed[K]{key, time.UnixMilli(start), time.UnixMilli(end)}
}

// WindowTable is an aggregate for each key and window.
type WindowTable[K, V any] struct {
	node  *engine.Node
	key   client.Serde[K]
	value client.Serde[V]
}

// Changes returns the table's changes. A nil value deletes a session that has grown or
// merged into another. A window's expiry is no change.
func (t WindowTable[K, V]) Changes() Stream[Windowed[K], *V] {
	return Stream[Windowed[K], *V]{node: t.node, key: WindowedKey(t.key), value: client.Nullable(t.value), needsRepartition: true}
}

// Stream is [WindowTable.Changes] without the deletions, of which only sessions that are not Final have any.
func (t WindowTable[K, V]) Stream() Stream[Windowed[K], V] {
	return values(t.Changes()).WithValue(t.value)
}

// To writes the table's changes to a topic, with keys as in [WindowedKey].
func (t WindowTable[K, V]) To(topic string) { t.Changes().To(topic) }

// Window is the value of one window.
type Window[V any] struct {
	Start, End time.Time
	Value      V
}

// Get is [Table.Get] for a key's windows that end at or after since, earliest first. It finds open windows,
// and closed ones for as long as Keep.
func (t WindowTable[K, V]) Get(from *State, key K, since time.Time) (windows []Window[V], err error) {
	err = find(from, t.node, t.key, key, func(v *engine.View, key []byte) bool {
		r := newRows(v, t.node, t.key, t.value)
		lower, upper := state.TimeRange(state.Window, key, since.UnixMilli(), math.MaxInt64)
		v.Scan(t.node, lower, upper, func(entry string, cell []byte) bool {
			end, start := state.Times(entry)
			value, _, ok := r.valueOf(cell)
			windows = append(windows, Window[V]{time.UnixMilli(start), time.UnixMilli(end), value})
			return ok
		})
		return len(windows) > 0
	})
	if err != nil {
		return nil, err
	}
	return windows, nil
}

// CountWindows counts the records of each key in each window.
func CountWindows[K, V any](s Stream[K, V], name string, windows Windows) WindowTable[K, int64] {
	return aggregateWindows(keysOf(s), name, windows, counting[K]())
}

// ReduceWindows is [Reduce] for each window. combine also merges sessions.
func ReduceWindows[K, V any](s Stream[K, V], name string, windows Windows, combine func(total, value V) V) WindowTable[K, V] {
	return aggregateWindows(s, name, windows, reducing(s, combine))
}

// AggregateWindows is [Aggregate] for each window. A total that serializes to null is kept like any other.
func AggregateWindows[K, V, A any](s Stream[K, V], name string, windows TimeWindows, serde client.Serde[A], add func(key K, total A, value V) A) WindowTable[K, A] {
	return aggregateWindows(s, name, windows, aggregating(serde, add, nil))
}

// AggregateSessions is [AggregateWindows] for sessions. merge joins the totals of an earlier and a later one.
func AggregateSessions[K, V, A any](s Stream[K, V], name string, windows SessionWindows, serde client.Serde[A],
	add func(key K, total A, value V) A, merge func(key K, earlier, later A) A,
) WindowTable[K, A] {
	return aggregateWindows(s, name, windows, aggregating(serde, add, merge))
}
