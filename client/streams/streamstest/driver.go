// Package streamstest runs a topology without a broker, on a virtual clock.
//
// A [Driver] has one partition of each topic, and does all the work that a record causes,
// and commits it, before the call that sends it returns. Records pass through the serdes
// and the stores as they would in an application. This package's API is stable.
package streamstest

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
)

// TB is the part of [testing.TB] that a driver uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Driver runs one topology. It is for one goroutine.
type Driver struct {
	t       TB
	env     *engine.Env
	offline *engine.Offline
	now     time.Time
	// stopped is the error that would have ended Run, and errTaken says that Err has returned it.
	stopped  error
	errTaken bool
}

// New starts a topology with empty stores, and its clock at the start of 2000, UTC. The
// config needs no Name, and its settings for brokers, groups and commits have no effect.
func New(t TB, topology *streams.Topology, config streams.Config) *Driver {
	t.Helper()
	config.Name, config.MaxIdle = cmp.Or(config.Name, "test"), 0
	d := &Driver{t: t, now: time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)}
	var err error
	d.env, err = engine.NewEnv((*engine.Graph)(topology), engine.Config(config))
	d.check(err)
	d.env.Logger, d.env.Now = slog.New(slog.DiscardHandler), d.Now
	d.offline, err = engine.NewOffline(d.env)
	d.check(err)
	t.Cleanup(func() {
		d.check(d.offline.Close())
		d.failIfStopped()
	})
	return d
}

func (d *Driver) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatalf("streamstest: %v", err)
	}
}

func (d *Driver) failIfStopped() {
	d.t.Helper()
	if d.stopped != nil && !d.errTaken {
		d.errTaken = true
		d.t.Fatalf("streamstest: the application has stopped: %v", d.stopped)
	}
}

// Err returns the error with which [streams.App.Run] would have ended, after which the
// driver does no more work. Unless Err is the next call, that error fails the test.
func (d *Driver) Err() error {
	d.errTaken = d.stopped != nil
	return d.stopped
}

func (d *Driver) run() {
	d.t.Helper()
	d.failIfStopped()
	if d.stopped != nil {
		return
	}
	d.stopped = d.offline.RunUntilIdle()
	if bad, ok := errors.AsType[*engine.BadRecord](d.stopped); ok {
		d.stopped = (*streams.RecordError)(bad)
	}
}

// Now reads the virtual clock.
func (d *Driver) Now() time.Time { return d.now }

// Advance moves the clock, and fires the wall-clock timers that it passes. It does not move stream time.
func (d *Driver) Advance(by time.Duration) {
	d.t.Helper()
	d.now = d.now.Add(by)
	d.run()
}

// Restart drops all that the application holds but its committed state, as a crash or a rebalance would.
func (d *Driver) Restart() {
	d.t.Helper()
	d.failIfStopped()
	if d.stopped == nil {
		d.offline.Restart()
	}
}

// State is for [streams.Table.Get].
func (d *Driver) State() *streams.State { return (*streams.State)(d.offline.Directory) }

// Stats returns the counts of records.
func (d *Driver) Stats() streams.Stats {
	c := d.env.Counts
	return streams.Stats{Processed: c.Processed, Late: c.Late, NullKeys: c.NullKeys, Bad: c.Bad}
}

// Record is a record that is sent or read.
type Record[K, V any] struct {
	Key   K
	Value V
	// Time defaults to the driver's Now.
	Time    time.Time
	Headers []client.Header
}

// Topic is a typed view of one of a driver's topics.
type Topic[K, V any] struct {
	driver *Driver
	name   string
	key    client.Serde[K]
	value  client.Serde[V]
}

// NewTopic returns a view of a topic. A serde may be nil for a type that has a default.
func NewTopic[K, V any](d *Driver, name string, key client.Serde[K], value client.Serde[V]) *Topic[K, V] {
	d.t.Helper()
	return &Topic[K, V]{d, name, orDefault(d, key), orDefault(d, value)}
}

func orDefault[T any](d *Driver, serde client.Serde[T]) client.Serde[T] {
	d.t.Helper()
	if serde != nil {
		return serde
	}
	serde, ok := client.DefaultSerde[T]()
	if !ok {
		d.t.Fatalf("streamstest: type %T has no default encoding: name a serde", *new(T))
	}
	return serde
}

// Send is SendRecords for one record, of the driver's Now.
func (t *Topic[K, V]) Send(key K, value V) {
	t.driver.t.Helper()
	t.SendRecords(Record[K, V]{Key: key, Value: value})
}

// SendAt is SendRecords for one record.
func (t *Topic[K, V]) SendAt(key K, value V, at time.Time) {
	t.driver.t.Helper()
	t.SendRecords(Record[K, V]{Key: key, Value: value, Time: at})
}

// SendRecords has the topology process records, within one commit if the cache holds
// their changes. So a table passes on only each key's last change among them.
func (t *Topic[K, V]) SendRecords(records ...Record[K, V]) {
	d := t.driver
	d.t.Helper()
	for _, r := range records {
		in := client.Envelope{Topic: t.name, Headers: r.Headers}
		key, keyErr := t.key.Serialize([]byte{}, r.Key, in)
		value, valueErr := t.value.Serialize([]byte{}, r.Value, in)
		d.check(errors.Join(keyErr, valueErr))
		if r.Time.IsZero() {
			r.Time = d.now
		}
		d.check(d.offline.Add(engine.Record{Topic: t.name, Timestamp: r.Time.UnixMilli(), Key: key, Value: value, Headers: r.Headers}))
	}
	d.run()
}

// Read returns what the topology has written to the topic since it was last read.
func (t *Topic[K, V]) Read() (records []Record[K, V]) {
	d := t.driver
	d.t.Helper()
	d.failIfStopped()
	if !d.offline.Writes(t.name) {
		d.t.Fatalf("streamstest: the topology does not write topic %q", t.name)
	}
	for _, r := range d.offline.Written[t.name] {
		in := client.Envelope{Topic: t.name, Headers: r.Headers}
		key, keyErr := t.key.Deserialize(r.Key, in)
		value, valueErr := t.value.Deserialize(r.Value, in)
		d.check(errors.Join(keyErr, valueErr))
		records = append(records, Record[K, V]{key, value, time.UnixMilli(r.Timestamp), r.Headers})
	}
	delete(d.offline.Written, t.name)
	return records
}
