package streams

import (
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Processor is an operator of your own, with a state of type S and any number of timers
// for each key. It reads values of type V and emits those of type W. One processor serves
// all keys and tasks, so whatever it must remember belongs in the state.
//
// What a call does through its [Context] takes effect when it returns nil. An error drops
// all of it, and makes the record or the timer a bad record.
type Processor[K, V, S, W any] interface {
	// Process is called for each record.
	Process(c *Context[K, S, W], value V) error
	// Fire is called once for each timer whose time has come, earliest first.
	Fire(c *Context[K, S, W], timer Timer) error
}

// Timer is a moment at which a [Processor] wants a call for a key. Timers are state: they
// commit with it, and survive a crash. A key has at most one for a clock and a millisecond.
type Timer struct {
	At time.Time
	// Wall makes the timer use the wall clock, to within about 100 ms. Otherwise it fires after the record
	// that advances the task's stream time to At or beyond.
	Wall bool
}

func (t Timer) kind() state.Kind {
	if t.Wall {
		return state.WallTimer
	}
	return state.EventTimer
}

// Context is a [Processor]'s view of one key. It is valid only during the call that it is passed to.
type Context[K, S, W any] struct {
	task  *engine.Task
	store *state.Store
	rows  *rows[K, S]
	out   engine.Handler[K, W]

	key       K
	timestamp int64
	state     S
	// has says that there is a state, and changed that it has been set or cleared.
	has, changed bool
	timers       []timerChange
	emitted      []W
}

type timerChange struct {
	Timer
	set bool
}

// Key is the key of the record or the timer.
func (c *Context[K, S, W]) Key() K { return c.key }

// Time is the event time of the record or the timer, and of what is emitted. For a timer on the wall clock it is the stream time.
func (c *Context[K, S, W]) Time() time.Time { return time.UnixMilli(c.timestamp) }

// Now is the wall clock, which in a test driver is virtual.
func (c *Context[K, S, W]) Now() time.Time { return c.task.Now() }

// Headers returns the record's headers, which must not be changed.
func (c *Context[K, S, W]) Headers() []client.Header { return c.task.Headers() }

// State returns the key's state, and whether it has one. A change to it counts only with SetState.
func (c *Context[K, S, W]) State() (S, bool) { return c.state, c.has }

// SetState sets the key's state. One that serializes to null clears it.
func (c *Context[K, S, W]) SetState(s S) { c.state, c.has, c.changed = s, true, true }

// ClearState deletes the key's state, and leaves its timers.
func (c *Context[K, S, W]) ClearState() { c.state, c.has, c.changed = *new(S), false, true }

// SetTimer sets a timer for the key. One whose time has passed fires next.
func (c *Context[K, S, W]) SetTimer(t Timer) { c.timers = append(c.timers, timerChange{t, true}) }

// CancelTimer removes a timer of the key, if it is set.
func (c *Context[K, S, W]) CancelTimer(t Timer) { c.timers = append(c.timers, timerChange{t, false}) }

// Emit passes on a record with the key.
func (c *Context[K, S, W]) Emit(value W) { c.emitted = append(c.emitted, value) }

// Process runs a processor. It returns what the processor emits, and its states as a table.
// serde is for the state, and may be nil if S has a default.
func Process[K, V, S, W any](s Stream[K, V], name string, serde client.Serde[S], p Processor[K, V, S, W]) (Stream[K, W], Table[K, S]) {
	s = s.partitionedByKey(name)
	emitted := Stream[K, W]{key: s.key, value: serdeFor[W](s.value)}
	states := stored(s, name, serdeFor[S](serde), func(t *engine.Task, store *state.Store, r *rows[K, S]) engine.Handler[K, V] {
		c := &Context[K, S, W]{task: t, store: store, rows: r, out: engine.Output[K, W](t, emitted.node)}
		fire := func(entry string, _ []byte) {
			at, _ := state.Times(entry)
			timer := Timer{At: time.UnixMilli(at), Wall: state.Kind(entry[0]) == state.WallTimer}
			if timer.Wall {
				at = store.Marks[streamTimeMark]
			}
			if key, ok := r.keyOf(entry); ok {
				k := state.UserKey(entry)
				if err := c.call(k, key, at, func() error { return p.Fire(c, timer) }); err != nil {
					t.Reject(err, at, func() ([]byte, []byte, error) { return k, nil, nil })
				}
			}
		}
		streamTime := func() int64 {
			store.Marks[streamTimeMark] = max(store.Marks[streamTimeMark], t.StreamTime)
			return store.Marks[streamTimeMark]
		}
		t.AddExpiries(
			engine.Expiry{Store: store, Kind: state.EventTimer, Expired: fire, Horizon: streamTime},
			engine.Expiry{Store: store, Kind: state.WallTimer, Expired: fire, Horizon: func() int64 { return t.WallTime }},
		)
		return func(key K, value V, timestamp int64) {
			if k := s.keyBytes(t, r.key, key, value, timestamp); k != nil {
				if err := c.call(k, key, timestamp, func() error { return p.Process(c, value) }); err != nil {
					s.reject(t, key, value, timestamp, err)
				}
			}
		}
	})
	emitted.node = states.node.Then(nil)
	return emitted, states
}

// call runs one of a processor's methods, and carries out what it asked for.
func (c *Context[K, S, W]) call(k []byte, key K, timestamp int64, method func() error) error {
	e := c.store.Entry(c.rows.plain(k))
	c.key, c.timestamp, c.changed, c.timers, c.emitted = key, timestamp, false, c.timers[:0], c.emitted[:0]
	c.state, _, c.has = c.rows.valueOf(e.Value())
	if !c.has && e.Value() != nil {
		return nil // The task has failed.
	}
	if err := method(); err != nil {
		return err
	}
	if c.changed {
		var data []byte
		if c.has {
			var err error
			if data, err = c.rows.value.encode(c.state); err != nil {
				return fmt.Errorf("serializing the state: %w", err)
			}
		}
		c.rows.put(c.store, e, data, timestamp)
	}
	for _, change := range c.timers {
		var cell []byte
		if change.set {
			cell = c.rows.cell(timestamp, nil)
		}
		at := min(max(change.At.UnixMilli(), 0), maxTimestamp)
		c.store.Set(c.store.Entry(c.rows.timed(change.kind(), k, at, 0)), cell)
	}
	for _, value := range c.emitted {
		c.out(key, value, timestamp)
	}
	return nil
}
