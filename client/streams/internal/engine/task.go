package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/deadletter"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Record is a record as a topic holds it.
type Record struct {
	Topic      string
	Offset     int64
	Timestamp  int64
	Key, Value []byte
	Headers    []client.Header
}

// Handler is what an operator does with a record. The timestamp is in Unix milliseconds, and not negative.
type Handler[K, V any] func(key K, value V, timestamp int64)

// SourceOperator is a source node in one task.
type SourceOperator struct {
	// Decode keeps the decoded record, and returns its event time. Deliver passes it on.
	Decode  func(*Record) (timestamp int64, err error)
	Deliver func(timestamp int64)
}

// Counts are the numbers of records by outcome.
type Counts struct{ Processed, Late, NullKeys, Bad int64 }

// Env is what the tasks of one application share.
type Env struct {
	Config
	Plan   *Plan
	Cache  *state.Cache
	Logger *slog.Logger
	Now    func() time.Time
	// WallTime is a recent Now in Unix milliseconds, so that the clock is not read for each record.
	WallTime int64
	// Send writes a record, and keeps none of its bytes.
	Send func(*Record) error
	// Counts is since the last commit.
	Counts Counts
}

// feed is where a task's input comes from.
type feed interface {
	// next fills in a record, and reports whether there was one.
	next(*Record) (bool, error)
}

// input is one partition that a task reads.
type input struct {
	feed   feed
	source SourceOperator
	// head is the next record, if loaded is set, and time is its event time.
	head   Record
	time   int64
	loaded bool
	// behind says that a broker has records that the feed has yet to get.
	behind bool
}

// expiryBatch is how many entries one step may expire.
const expiryBatch = 256

// Expiry has a task delete a store's entries of one kind as time passes them. It drives timers and closes
// windows.
type Expiry struct {
	Store *state.Store
	Kind  state.Kind
	// Horizon returns the latest time that has expired. Expired is as for [state.Store.Expire].
	Horizon func() int64
	Expired func(key string, cell []byte)
}

// Task is one partition of a subtopology. It is for one goroutine.
//
// Operators return no errors. They call Fail, after which the task sends nothing and
// must be thrown away with all that it did since its last commit.
type Task struct {
	*Env
	Partition int32
	// StreamTime is the latest event time that the task has met since it was made, or -1.
	StreamTime int64

	subtopology *Subtopology
	listeners   [][]any
	stores      []*state.Store
	inputs      []*input
	expiries    []Expiry
	// current is the input record that is being processed, or nil.
	current *Record
	out     Record
	// idleSince is when an input was first found empty while another was not.
	idleSince time.Time
	// failure is the error passed to Fail. halt stops the task too, but its earlier work can still be
	// committed.
	failure, halt error
}

// newTask wires a subtopology's operators. kvs has an element for each store, and feeds one for each source,
// which is nil if that topic lacks this partition.
func newTask(env *Env, subtopology *Subtopology, partition int32, kvs []state.KV, feeds []feed) *Task {
	t := &Task{
		Env: env, Partition: partition, StreamTime: -1, subtopology: subtopology,
		listeners: make([][]any, env.Plan.size), stores: make([]*state.Store, env.Plan.size),
	}
	for i, n := range subtopology.stores {
		t.stores[n.id] = state.Open(n.store, kvs[i], env.Cache, t.Fail)
		t.stores[n.id].Eager = env.EveryUpdate
	}
	for _, n := range slices.Backward(subtopology.nodes) {
		if n.build != nil {
			n.build(t)
		}
	}
	for _, tables := range []bool{true, false} {
		for i, n := range subtopology.sources {
			if feeds[i] != nil && n.table == tables {
				t.inputs = append(t.inputs, &input{feed: feeds[i], source: n.open(t), head: Record{Topic: n.reads.In(env.Name)}})
			}
		}
	}
	return t
}

// Listen subscribes h to a node's output.
func Listen[K, V any](t *Task, n *Node, h Handler[K, V]) {
	t.listeners[n.id] = slices.Insert(t.listeners[n.id], 0, any(h))
}

// HasListeners reports whether anything is subscribed to a node.
func (t *Task) HasListeners(n *Node) bool { return len(t.listeners[n.id]) > 0 }

// Output returns the function that passes a node's output to its listeners, in the order in which they were
// added.
func Output[K, V any](t *Task, n *Node) Handler[K, V] {
	var handlers []Handler[K, V]
	for _, h := range t.listeners[n.id] {
		handlers = append(handlers, h.(Handler[K, V]))
	}
	if len(handlers) == 1 {
		return handlers[0]
	}
	return func(key K, value V, timestamp int64) {
		for _, h := range handlers {
			h(key, value, timestamp)
		}
	}
}

// Store returns a node's store.
func (t *Task) Store(n *Node) *state.Store { return t.stores[n.id] }

func (t *Task) Get(n *Node, key []byte) []byte { return t.stores[n.id].Entry(key).Value() }

func (t *Task) Changelog(n *Node) string { return changelogOf(t.Name, n.store) }

// AddExpiries adds one operator's expiries. Each runs only when those before it, and those of the operators
// upstream, have nothing left to do.
func (t *Task) AddExpiries(expiries ...Expiry) {
	t.expiries = slices.Insert(t.expiries, 0, expiries...)
}

// ExpireNow runs an expiry in the middle of a record, for as long as the cache has room.
func (t *Task) ExpireNow(s *Expiry) {
	for !t.Cache.Overrun() && t.failure == nil && t.expire(s) {
	}
}

func (t *Task) expire(s *Expiry) bool {
	horizon := s.Horizon()
	if !s.Store.Due(s.Kind, horizon) {
		return false
	}
	defer t.Resume(t.Suspend())
	s.Store.Expire(s.Kind, horizon, expiryBatch, s.Expired)
	return true
}

// Suspend marks the output that follows, until Resume, as not caused by a particular input record.
func (t *Task) Suspend() (current *Record) {
	current, t.current = t.current, nil
	return current
}

// Resume undoes Suspend.
func (t *Task) Resume(current *Record) { t.current = current }

// Headers returns the headers of the input record that is being processed.
func (t *Task) Headers() []client.Header {
	if t.current == nil {
		return nil
	}
	return t.current.Headers
}

// Fail ends the task.
func (t *Task) Fail(err error) { t.failure = cmp.Or(t.failure, err) }

// Emit writes a record to a topic.
func (t *Task) Emit(topic string, key, value []byte, timestamp int64, headers []client.Header) {
	if t.failure != nil {
		return
	}
	t.out = Record{Topic: topic, Timestamp: timestamp, Key: key, Value: value, Headers: headers}
	t.failure = t.Send(&t.out)
}

// step does one piece of work, and reports whether there was any. The task may commit between any two.
func (t *Task) step() bool {
	if t.failure != nil || t.halt != nil {
		return false
	}
	for i := range t.expiries {
		if t.expire(&t.expiries[i]) {
			return true
		}
	}
	var first *input
	idle, behind := false, false
	for _, in := range t.inputs {
		if !in.loaded && t.load(in) && !in.loaded || t.halt != nil {
			return true // A bad record was dealt with.
		}
		switch {
		case !in.loaded:
			idle, behind = true, behind || in.behind
		case first == nil || in.time < first.time:
			first = in
		}
	}
	if !idle {
		t.idleSince = time.Time{}
	}
	// An input that lags may hold an earlier record.
	if first == nil || behind || idle && t.waitForIdleInput() {
		return false
	}
	t.StreamTime, t.current, first.loaded = max(t.StreamTime, first.time), &first.head, false
	first.source.Deliver(first.time)
	t.current = nil
	t.Counts.Processed++
	return true
}

// waitForIdleInput reports whether to keep waiting for an input that has nothing to read.
func (t *Task) waitForIdleInput() bool {
	if t.MaxIdle == 0 {
		return false
	}
	now := t.Now()
	if t.idleSince.IsZero() {
		t.idleSince = now
	}
	return now.Sub(t.idleSince) < t.MaxIdle
}

// load takes a record from the feed, and reports whether there was one.
func (t *Task) load(in *input) bool {
	found, err := in.feed.next(&in.head)
	if err != nil {
		t.Fail(fmt.Errorf("reading %s-%d: %w", in.head.Topic, t.Partition, err))
	}
	if !found {
		return false
	}
	if in.time, err = in.source.Decode(&in.head); err != nil {
		// A record that stops the task stays loaded, so that no commit passes it.
		t.halt = t.reject(&in.head, err)
	}
	in.loaded = err == nil || t.halt != nil
	return true
}

// forwardChanges emits the changes that tables have held back, upstream first. It runs before each commit.
func (t *Task) forwardChanges() {
	// Horizon may save the stream time in its store. A restart needs that to fire the timers that are already
	// due.
	for i := range t.expiries {
		t.expiries[i].Horizon()
	}
	for _, n := range t.subtopology.stores {
		t.stores[n.id].Forward()
	}
}

func (t *Task) close() {
	for _, n := range t.subtopology.stores {
		t.stores[n.id].Close()
	}
}

// BadRecord is the error of a record that has stopped the application.
type BadRecord struct {
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

func (e *BadRecord) Error() string {
	if e.Topic == "" {
		return fmt.Sprintf("a result in partition %d: %v", e.Partition, e.Err)
	}
	return fmt.Sprintf("%s-%d at offset %d: %v", e.Topic, e.Partition, e.Offset, e.Err)
}

func (e *BadRecord) Unwrap() error { return e.Err }

// Reject handles a record that an operator failed on. If no input record caused it, encode supplies its
// bytes.
func (t *Task) Reject(reason error, timestamp int64, encode func() (key, value []byte, err error)) {
	record := t.current
	if record == nil {
		record = &Record{Offset: -1, Timestamp: timestamp}
		if t.DeadLetterTopic != "" {
			var err error
			if record.Key, record.Value, err = encode(); err != nil {
				t.Fail(&BadRecord{Partition: t.Partition, Offset: -1, Err: errors.Join(reason, fmt.Errorf("making its dead letter: %w", err))})
				return
			}
		}
	}
	if err := t.reject(record, reason); err != nil {
		t.Fail(err)
	}
}

// reject returns an error if the record is to stop the application.
func (t *Task) reject(r *Record, reason error) error {
	switch {
	case t.DeadLetterTopic != "":
		// The dead letter is stamped with the current time. With the record's own, retention might delete it at once.
		headers := deadletter.Headers(r.Headers, r.Topic, t.Partition, r.Offset, r.Timestamp, t.Name, reason)
		t.Emit(t.DeadLetterTopic, r.Key, r.Value, t.Now().UnixMilli(), headers)
	case t.SkipBadRecords:
		t.Logger.Warn("a bad record is skipped", "topic", r.Topic, "partition", t.Partition, "offset", r.Offset, "error", reason)
	default:
		return &BadRecord{r.Topic, t.Partition, r.Offset, reason}
	}
	t.Counts.Bad++
	return nil
}
