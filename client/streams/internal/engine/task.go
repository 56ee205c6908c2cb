package engine

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client"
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

// Inlet is a source in one task.
type Inlet struct {
	// Decode keeps the decoded record, and gives its event time. Deliver passes it on.
	Decode  func(*Record) (timestamp int64, err error)
	Deliver func(timestamp int64)
}

// Counts are what has become of records.
type Counts struct{ Processed, Late, NullKeys, Bad int64 }

// Site is what the tasks of one application share.
type Site struct {
	Config
	Plan   *Plan
	Cache  *state.Cache
	Logger *slog.Logger
	Now    func() time.Time
	// WallTime is a recent Now in Unix milliseconds, which spares each record a look at the clock.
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
	feed  feed
	inlet Inlet
	// head is the next record, if loaded is set, and time is its event time.
	head   Record
	time   int64
	loaded bool
	// behind says that a broker has records that the feed has yet to get.
	behind bool
}

// sweepBatch is how many entries one step may sweep.
const sweepBatch = 256

// Sweep is an operator's standing order to delete the entries of a kind as time passes them.
type Sweep struct {
	Store *state.Store
	Kind  state.Kind
	// Horizon gives the latest time that has been passed. Swept is as for [state.Store.Sweep].
	Horizon func() int64
	Swept   func(key string, cell []byte)
}

// Task is one partition of a stage. It is for one goroutine.
//
// Operators return no errors. They call Fail, after which the task sends nothing and
// must be thrown away with all that it did since its last commit.
type Task struct {
	*Site
	Partition int32
	// StreamTime is the latest event time that the task has met since it was made, or -1.
	StreamTime int64

	stage     *Stage
	listeners [][]any
	stores    []*state.Store
	inputs    []*input
	sweeps    []Sweep
	// current is the input record whose consequences are being worked out, if there is one.
	current *Record
	out     Record
	// starvedSince is when an input was first found empty while another was not.
	starvedSince time.Time
	// failure is what Fail was told. halt is an error that leaves the task fit to commit.
	failure, halt error
}

// newTask wires a stage's operators. shelves has one for each of its stores, and feeds
// one for each of its sources, or nil for one that lacks this partition.
func newTask(site *Site, stage *Stage, partition int32, shelves []state.Shelf, feeds []feed) *Task {
	t := &Task{
		Site: site, Partition: partition, StreamTime: -1, stage: stage,
		listeners: make([][]any, site.Plan.size), stores: make([]*state.Store, site.Plan.size),
	}
	for i, n := range stage.stores {
		t.stores[n.id] = state.Open(n.store, shelves[i], site.Cache, t.Fail)
		t.stores[n.id].Eager = site.EveryUpdate
	}
	for _, n := range slices.Backward(stage.nodes) {
		if n.build != nil {
			n.build(t)
		}
	}
	for _, tables := range []bool{true, false} {
		for i, n := range stage.sources {
			if feeds[i] != nil && n.table == tables {
				t.inputs = append(t.inputs, &input{feed: feeds[i], inlet: n.open(t), head: Record{Topic: n.reads.In(site.Name)}})
			}
		}
	}
	return t
}

// Listen has h called with what a node puts out.
func Listen[K, V any](t *Task, n *Node, h Handler[K, V]) {
	t.listeners[n.id] = slices.Insert(t.listeners[n.id], 0, any(h))
}

// Heard reports whether anything listens to a node.
func (t *Task) Heard(n *Node) bool { return len(t.listeners[n.id]) > 0 }

// Outlet gives the function by which a node reaches its listeners, in the order in which they were added.
func Outlet[K, V any](t *Task, n *Node) Handler[K, V] {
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

// Store gives a node's store.
func (t *Task) Store(n *Node) *state.Store { return t.stores[n.id] }

// Get is for [Reader].
func (t *Task) Get(n *Node, key []byte) []byte { return t.stores[n.id].Entry(key).Value() }

// Changelog is for [Reader].
func (t *Task) Changelog(n *Node) string { return changelogOf(t.Name, n.store) }

// Sweeps adds one operator's sweeps. Each runs only when those before it, and those of
// the operators upstream, have nothing left to do.
func (t *Task) Sweeps(sweeps ...Sweep) { t.sweeps = slices.Insert(t.sweeps, 0, sweeps...) }

// SweepNow runs a sweep in the middle of a record, for as long as the cache has room.
func (t *Task) SweepNow(s *Sweep) {
	for !t.Cache.Overrun() && t.failure == nil && t.sweep(s) {
	}
}

func (t *Task) sweep(s *Sweep) bool {
	horizon := s.Horizon()
	if !s.Store.Due(s.Kind, horizon) {
		return false
	}
	defer t.Resume(t.Suspend())
	s.Store.Sweep(s.Kind, horizon, sweepBatch, s.Swept)
	return true
}

// Suspend says that what follows, until Resume, stems from no one input record.
func (t *Task) Suspend() (current *Record) {
	current, t.current = t.current, nil
	return current
}

// Resume undoes Suspend.
func (t *Task) Resume(current *Record) { t.current = current }

// Headers gives those of the input record in hand.
func (t *Task) Headers() []client.Header {
	if t.current == nil {
		return nil
	}
	return t.current.Headers
}

// Fail ends the task.
func (t *Task) Fail(err error) {
	if t.failure == nil {
		t.failure = err
	}
}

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
	for i := range t.sweeps {
		if t.sweep(&t.sweeps[i]) {
			return true
		}
	}
	var first *input
	starved, behind := false, false
	for _, in := range t.inputs {
		if !in.loaded && t.load(in) && !in.loaded || t.halt != nil {
			return true // A bad record was dealt with.
		}
		switch {
		case !in.loaded:
			starved, behind = true, behind || in.behind
		case first == nil || in.time < first.time:
			first = in
		}
	}
	if !starved {
		t.starvedSince = time.Time{}
	}
	// An input that lags may hold an earlier record.
	if first == nil || behind || starved && t.patient() {
		return false
	}
	t.StreamTime, t.current, first.loaded = max(t.StreamTime, first.time), &first.head, false
	first.inlet.Deliver(first.time)
	t.current = nil
	t.Counts.Processed++
	return true
}

// patient reports whether to wait on for an input that has nothing to read.
func (t *Task) patient() bool {
	if t.MaxIdle == 0 {
		return false
	}
	now := t.Now()
	if t.starvedSince.IsZero() {
		t.starvedSince = now
	}
	return now.Sub(t.starvedSince) < t.MaxIdle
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
	if in.time, err = in.inlet.Decode(&in.head); err != nil {
		// A record that stops the task stays loaded, so that no commit passes it.
		t.halt = t.reject(&in.head, err)
	}
	in.loaded = err == nil || t.halt != nil
	return true
}

// announce passes on the changes that tables have held back, upstream first. It comes before each commit.
func (t *Task) announce() {
	// A horizon may note the stream time in its store, where a restart needs it for the sweeps that are due.
	for i := range t.sweeps {
		t.sweeps[i].Horizon()
	}
	for _, n := range t.stage.stores {
		t.stores[n.id].Announce()
	}
}

func (t *Task) close() {
	for _, n := range t.stage.stores {
		t.stores[n.id].Close()
	}
}
