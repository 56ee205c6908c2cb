package streams_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
)

type record = client.Record[string, string]

// countByValue counts the records of "in" by their value, through a repartitioning.
func countByValue() (*streams.Topology, streams.Table[string, int64]) {
	t := new(streams.Topology)
	counts := streams.Count(streams.KeyBy(texts(t, "in"), func(_, v string) string { return v }), "n")
	counts.To("out")
	return t, counts
}

func (w *fixture) awaitCount(counts streams.Table[string, int64], app running, key string, want int64) {
	w.t.Helper()
	w.await(fmt.Sprint("a count of ", want), func() bool {
		n, _, err := counts.Get(app.State(), key)
		if n > want || err != nil && !errors.Is(err, streams.ErrNotHere) {
			w.t.Fatalf("the count is %d, want %d: %v", n, want, err)
		}
		return n == want
	})
}

func TestStateSurvivesARestartAndAnEdit(t *testing.T) {
	for _, exactly := range []bool{false, true} {
		t.Run(fmt.Sprint("exactly once ", exactly), func(t *testing.T) {
			w := newFixture(t, 1, map[string]int32{"in": 2, "out": 1})
			config := streams.Config{ExactlyOnce: exactly, SessionTimeout: time.Minute}
			topology, counts := countByValue()
			app := w.start(w.client, topology, config)
			w.send(record{Topic: "in", Key: "1", Value: "a"}, record{Topic: "in", Key: "2", Value: "a"})
			w.awaitCount(counts, app, "a", 2)
			check(app.stop())
			equal(t, "stats", app.Stats(), streams.Stats{Processed: 4})
			if _, _, err := counts.Get(app.State(), "a"); !errors.Is(err, streams.ErrNotHere) {
				t.Fatalf("a stopped copy answers with %v", err)
			}
			repartitioned := client.TopicPartition{Topic: "app-n-repartition", Partition: client.PartitionForKey([]byte("a"), 2)}
			if start := must(w.client.Admin().StartOffsets(w.ctx, repartitioned.Topic))[repartitioned]; start < 2 {
				t.Fatalf("the repartition topic starts at %d", start)
			}

			edited := new(streams.Topology)
			in := texts(edited, "in")
			streams.Count(in, "added")
			counts = streams.Count(streams.KeyBy(in.Filter(func(_, v string) bool { return v != "" }), func(_, v string) string { return v }), "n")
			w.send(record{Topic: "in", Key: "3", Value: "a"})
			w.awaitCount(counts, w.start(w.client, edited, config), "a", 3)
		})
	}
}

func TestCopiesShareJoinedPartitionsAndTheirKeys(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 4, "rows": 4, "narrow": 1, "out": 1})
	var topology streams.Topology
	rows := textTable(&topology, "rows")
	streams.LeftJoinTable(texts(&topology, "in").Merge(texts(&topology, "narrow").Repartition("wide")), rows, "j", leftPair).To("out")
	const keys = 20
	want := map[string]bool{}
	var table, stream []record
	for i := range keys {
		key := strconv.Itoa(i)
		table = append(table, record{Topic: "rows", Key: key, Value: "r" + key})
		stream = append(stream, record{Topic: "in", Key: key, Value: "in"}, record{Topic: "narrow", Key: key, Value: "narrow"})
		want["in+r"+key], want["narrow+r"+key] = true, true
	}
	w.send(table...)
	a, b := w.start(w.client, &topology, streams.Config{}), w.start(w.client, &topology, streams.Config{})
	w.await("each key to be with one copy, and each copy to have some", func() bool {
		var held [2]int
		for i := range keys {
			_, inA, errA := rows.Get(a.State(), strconv.Itoa(i))
			_, inB, errB := rows.Get(b.State(), strconv.Itoa(i))
			if inA && errors.Is(errB, streams.ErrNotHere) {
				held[0]++
			} else if inB && errors.Is(errA, streams.ErrNotHere) {
				held[1]++
			}
		}
		return held[0] > 0 && held[1] > 0 && held[0]+held[1] == keys
	})
	w.send(stream...)
	got := map[string]bool{}
	follow[string](w, "out")(func(m client.Message[string, string]) { got[m.Value] = true }, func() bool { return len(got) >= len(want) })
	equal(t, "joined", got, want)
}

// The backlog takes many fetches, and one input's records are far denser in time than the other's.
func TestATaskTakesItsInputsInOrderOfTime(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"dense": 1, "sparse": 1})
	const n = 3000
	var records []record
	padding := strings.Repeat("x", 1000)
	for i := range int64(n) {
		records = append(records, record{Topic: "dense", Value: padding, Timestamp: time.UnixMilli(i + 1)},
			record{Topic: "sparse", Value: padding, Timestamp: time.UnixMilli(20*i + 1)})
	}
	w.send(records...)
	var topology streams.Topology
	_, states := streams.Process(texts(&topology, "sparse").Merge(texts(&topology, "dense")), "order", nil, inOrder{})
	app := w.start(w.client, &topology, streams.Config{SkipBadRecords: true, SessionTimeout: time.Minute})
	w.await("the backlog", func() bool { return app.Stats().Processed == 2*n })
	equal(t, "records out of order", app.Stats().Bad, 0)
	last, _, err := states.Get(app.State(), "")
	equal(t, fmt.Sprint("the last time, ", err), last, 20*(n-1)+1)
}

// inOrder refuses a record that is earlier than the last.
type inOrder struct{ alarm }

func (inOrder) Process(c *streams.Context[string, int64, string], _ string) error {
	if last, _ := c.State(); c.Time().UnixMilli() < last {
		return errBad
	}
	c.SetState(c.Time().UnixMilli())
	return nil
}

func TestMaxIdleWaitsForAnEmptyInput(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1, "rows": 1, "other": 1, "out": 1})
	var topology streams.Topology
	streams.LeftJoinTable(texts(&topology, "in"), textTable(&topology, "rows"), "j", leftPair).To("out")
	texts(&topology, "other")
	app := w.start(w.client, &topology, streams.Config{MaxIdle: time.Hour, SessionTimeout: time.Minute})
	w.send(record{Topic: "in", Key: "k", Value: "a", Timestamp: time.UnixMilli(5)})
	for i := range int64(2) {
		w.send(record{Topic: "other"})
		w.await("another task to make progress", func() bool { return app.Stats().Processed > i })
	}
	w.send(record{Topic: "rows", Key: "k", Value: "r", Timestamp: time.UnixMilli(5)}, record{Topic: "rows", Key: "k", Value: "later", Timestamp: time.UnixMilli(6)})
	var got string
	follow[string](w, "out")(func(m client.Message[string, string]) { got = m.Value }, func() bool { return got != "" })
	equal(t, "joined", got, "a+r")
}

func TestAWallTimerFiresWithNoInput(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1, "out": 1})
	var topology streams.Topology
	emitted, _ := streams.Process(texts(&topology, "in"), "p", nil, alarm{})
	emitted.To("out")
	w.send(record{Topic: "in", Key: "k", Value: "wall"})
	w.start(w.client, &topology, streams.Config{ExactlyOnce: true})
	var got string
	follow[string](w, "out")(func(m client.Message[string, string]) { got = m.Value }, func() bool { return got != "" })
	equal(t, "emitted", got, "fired-after-1")
}

func (w *fixture) runToError(topology *streams.Topology, config streams.Config) error {
	config.Name = "app"
	return must(streams.New(w.client, topology, config)).Run(w.ctx)
}

func TestRunSaysWhatIsWrongWithTheTopics(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 2, "rows": 3, "out": 1})
	mentions := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	var joined streams.Topology
	streams.JoinTable(texts(&joined, "in"), textTable(&joined, "rows"), "j", pair)
	err := w.runToError(&joined, streams.Config{})
	mentions(err, `"in" has 2, "rows" has 3`)
	equal(t, "is ErrNotCopartitioned", errors.Is(err, streams.ErrNotCopartitioned), true)

	topology, _ := countByValue()
	mentions(w.runToError(topology, streams.Config{DeadLetterTopic: "absent"}), `topic "absent" does not exist`)

	w.CreateTopic("app-n-changelog", 2)
	mentions(w.runToError(topology, streams.Config{}), "set it to compact")
	check(w.client.Admin().AlterConfigs(w.ctx, client.TopicResource("app-n-changelog"), map[string]string{"cleanup.policy": "compact"}))
	w.send(record{Topic: "app-n-changelog", Key: "\x01k", Value: "\x02from the future"})
	mentions(w.runToError(topology, streams.Config{}), "needs a newer release")
}

func TestARecordThatStopsTheApplicationIsMetAgain(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1, "dead": 1})
	var topology streams.Topology
	counts := streams.Count(streams.From(&topology, streams.Source[string, int16]{Topic: "in"}), "n")
	w.send(record{Topic: "in", Key: "k", Value: "ok"}, record{Topic: "in", Key: "k", Value: "too long"}, record{Topic: "in", Key: "k", Value: "ok"})
	for range 2 {
		err := w.runToError(&topology, streams.Config{ExactlyOnce: true})
		if bad, ok := errors.AsType[*streams.RecordError](err); !ok || bad.Offset != 1 {
			t.Fatalf("got %v", err)
		}
		equal(t, "the commit", must(w.client.Admin().GroupOffsets(w.ctx, "app"))[client.TopicPartition{Topic: "in"}].Next, 1)
	}
	w.awaitCount(counts, w.start(w.client, &topology, streams.Config{ExactlyOnce: true, DeadLetterTopic: "dead"}), "k", 2)
	var got string
	follow[string](w, "dead")(func(m client.Message[string, string]) { got = m.Value }, func() bool { return got != "" })
	equal(t, "the dead letter", got, "too long")
}

func TestRunCommitsWhenItsContextEnds(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1})
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var topology streams.Topology
	texts(&topology, "in").ForEach(func(_, _ string) error {
		cancel()
		return nil
	})
	w.send(record{Topic: "in"})
	check(must(streams.New(w.client, &topology, streams.Config{Name: "app", CommitInterval: time.Hour})).Run(ctx))
	equal(t, "the commit", must(w.client.Admin().GroupOffsets(w.ctx, "app"))[client.TopicPartition{Topic: "in"}].Next, 1)
	equal(t, "members", len(must(w.client.Admin().Group(w.ctx, "app")).Members), 0)
}
