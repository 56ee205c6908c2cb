//go:build integration

package streams

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var seed = flag.Uint64("seed", 1, "the seed of the input")

const ms = time.Millisecond

// inputs has the parity of each topic's timestamps. Two that meet in a task never tie,
// since Kafka Streams breaks a tie as it happens to.
var inputs = map[string]int64{"lines": 0, "events": 0, "left": 0, "right": 1, "facts": 0, "rows": 1, "a": 0, "b": 1}

func report[V any](name string, results streams.Stream[string, *V]) {
	streams.Map(results, func(key string, value *V) (string, *string) {
		if value == nil {
			return name + " " + key, nil
		}
		return name + " " + key, new(fmt.Sprint(*value))
	}).To("go-results")
}

func reportStream(name string, results streams.Stream[string, string]) {
	report(name, streams.MapValues(results, func(_, value string) *string { return &value }))
}

func reportWindows[V any](name string, table streams.WindowTable[string, V]) {
	report(name, streams.KeyBy(table.Changes(), func(w streams.Windowed[string], _ *V) string {
		return fmt.Sprint(w.Key, " ", w.Start.UnixMilli(), " ", w.End.UnixMilli())
	}))
}

// topology is that of testdata/Reference.java.
func topology() *streams.Topology {
	t := new(streams.Topology)
	stream := func(topic string) streams.Stream[string, string] {
		return streams.From(t, streams.Source[string, string]{Topic: topic})
	}
	table := func(topic string) streams.Table[string, string] {
		return streams.TableFrom(t, topic, streams.Source[string, string]{Topic: topic})
	}
	combine := func(a, b string) string { return a + "+" + b }
	pair := func(_, left, right string) string { return combine(left, right) }
	leftPair := func(_, left string, right *string) string {
		if right == nil {
			return combine(left, "null")
		}
		return combine(left, *right)
	}
	report("table/words", streams.Count(streams.FlatMap(stream("lines"), func(_, line string, emit func(string, string)) error {
		for word := range strings.SplitSeq(line, " ") {
			emit(word, word)
		}
		return nil
	}), "words").Changes())

	events := stream("events")
	hopping, sessions := streams.TimeWindows{Size: 30 * ms, Advance: 12 * ms, Grace: 4 * ms}, streams.SessionWindows{Gap: 6 * ms, Grace: 20 * ms}
	reportWindows("table/tumbling", streams.CountWindows(events, "tumbling", streams.TimeWindows{Size: 20 * ms, Grace: 10 * ms}))
	reportWindows("table/hopping", streams.ReduceWindows(events, "hopping", hopping, combine))
	reportWindows("table/sessions", streams.ReduceWindows(events, "sessions", sessions, combine))
	hopping.Final, sessions.Final = true, true
	reportWindows("stream/final-hopping", streams.ReduceWindows(events, "final-hopping", hopping, combine))
	reportWindows("stream/final-sessions", streams.ReduceWindows(events, "final-sessions", sessions, combine))

	left, right, window := stream("left"), stream("right"), streams.JoinWindow{Before: 5 * ms, After: 9 * ms, Grace: 10 * ms}
	reportStream("stream/streams-inner", streams.Join(left, right, "inner", window, pair))
	reportStream("stream/streams-left-short-grace", streams.LeftJoin(left, right, "left-short-grace", window, leftPair))
	window.Grace = 60 * ms
	reportStream("stream/streams-left", streams.LeftJoin(left, right, "left", window, leftPair))

	facts, rows := stream("facts"), table("rows")
	reportStream("stream/lookup-inner", streams.JoinTable(facts, rows, "lookup-inner", pair))
	reportStream("stream/lookup-left", streams.LeftJoinTable(facts, rows, "lookup-left", leftPair))

	a, b := table("a"), table("b")
	report("table/tables-inner", streams.JoinTables(a, b, pair).Changes())
	report("table/tables-left", streams.LeftJoinTables(a, b, leftPair).Changes())
	return t
}

// generate writes records that are milliseconds apart, so that many fall on the very edge
// of a window or a grace period. A third are out of order, some by enough to be late.
func generate(t *testing.T, c *client.Client) {
	random := rand.New(rand.NewPCG(*seed, 0))
	p, err := client.NewProducer(c, client.ProducerConfig[string, *string]{})
	rig.Check(t, err)
	// All in one minute: Kafka Streams drops a minute's sessions at once, and the last one's final result with them.
	start := time.Now().Add(-time.Hour).Truncate(time.Minute).Add(10 * time.Second).UnixMilli()
	send := func(topic string, key int, value *string, at int64) {
		rig.Check(t, p.SendFunc(t.Context(), client.Record[string, *string]{Topic: topic, Key: fmt.Sprint("k", key), Value: value, Timestamp: time.UnixMilli(at)}, nil))
	}
	for _, topic := range slices.Sorted(maps.Keys(inputs)) {
		now, keys := start, 6
		if topic == "a" || topic == "b" {
			keys = 200
		}
		for i := range 1500 {
			now += 2 * random.Int64N(3)
			at, value := now+inputs[topic], new(fmt.Sprint(topic[:1], i))
			if random.IntN(3) == 0 {
				at -= 2 * random.Int64N(25)
			}
			switch {
			case (topic == "left" || topic == "right") && i%50 == 49:
				at -= 400 // late for the longer grace too
			case topic == "lines":
				value = new(fmt.Sprint("w", random.IntN(50), " w", random.IntN(500), " w", random.IntN(5)))
			case (topic == "rows" || keys == 200) && random.IntN(4) == 0:
				value = nil
			}
			send(topic, random.IntN(keys), value, at)
		}
		// These close every window.
		for key := range keys {
			if keys < 200 {
				send(topic, key, new("last"), start+10_000+inputs[topic])
			}
		}
	}
	rig.Check(t, p.Close(t.Context()))
}

// results reads a topic into sorted lines for each case: a table's final rows, or all of a stream's records.
func results(t *testing.T, c *client.Client, topic string) map[string][]string {
	ends, err := c.Admin().StableOffsets(t.Context(), topic)
	rig.Check(t, err)
	r, err := client.NewReader(c, client.ReaderConfig[string, *string]{})
	rig.Check(t, err)
	defer func() { rig.Check(t, r.Close(t.Context())) }()
	only := client.TopicPartition{Topic: topic}
	rig.Check(t, r.Assign(client.AtOffset(0), only))
	cases, rows := map[string][]string{}, map[string]client.Message[string, *string]{}
	add := func(m client.Message[string, *string]) {
		name, key, _ := strings.Cut(m.Key, " ")
		line := key + " = " + *m.Value
		// The time of a joined row depends on which side's deletions were seen in between.
		if !strings.HasPrefix(name, "table/tables") {
			line += fmt.Sprint(" at ", m.Timestamp.UnixMilli())
		}
		cases[name] = append(cases[name], line)
	}
	for r.Positions()[only].Next < ends[only] {
		messages, err := r.Poll(t.Context())
		rig.Check(t, err)
		for _, m := range messages {
			switch {
			case strings.HasPrefix(m.Key, "stream/"):
				add(m)
			case m.Value == nil:
				delete(rows, m.Key)
			default:
				rows[m.Key] = m
			}
		}
	}
	for _, m := range rows {
		add(m)
	}
	for _, lines := range cases {
		slices.Sort(lines)
	}
	return cases
}

// caughtUp gives an error unless a group has committed the end of all that it reads.
func caughtUp(ctx context.Context, admin *client.Admin, group string) error {
	commits, err := admin.GroupOffsets(ctx, group)
	if err != nil {
		return err
	}
	if want := 2 * (len(inputs) + 1); len(commits) < want {
		return fmt.Errorf("%d of %d partitions have a commit", len(commits), want)
	}
	for p, commit := range commits {
		ends, err := admin.EndOffsets(ctx, p.Topic)
		if err != nil || commit.Next < ends[p] {
			return errors.Join(err, fmt.Errorf("%v is at %d of %d", p, commit.Next, ends[p]))
		}
	}
	return nil
}

func TestResultsAreThoseOfKafkaStreams(t *testing.T) {
	brokers := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 1, Settings: []string{"group.initial.rebalance.delay.ms=0"}})
	for topic := range inputs {
		brokers.CreateTopic(topic, 2, 1)
	}
	brokers.CreateTopic("java-results", 1, 1)
	brokers.CreateTopic("go-results", 1, 1)
	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	rig.Check(t, err)
	defer func() { rig.Check(t, c.Close(context.Background())) }()
	generate(t, c)

	java := rig.NewProcess(t, "Kafka Streams", rig.Java(rig.CompileJava(t, "testdata/Reference.java"), "Reference", brokers.Bootstrap(), t.TempDir())...)
	java.Launch()
	// The small cache puts commits, and reads from the state files, all through the input.
	app, err := streams.New(c, topology(), streams.Config{Name: "go", ExactlyOnce: true, CacheBytes: 256 << 10})
	rig.Check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- app.Run(ctx) }()

	java.Await("all input to be processed", func() error { return caughtUp(ctx, c.Admin(), "java") })
	rig.Eventually(t, "the Go application", func() error { return caughtUp(ctx, c.Admin(), "go") })
	stop()
	rig.Check(t, <-done)

	want, got := results(t, c, "java-results"), results(t, c, "go-results")
	if len(want) != 13 || len(got) != 13 || app.Stats().Late == 0 {
		t.Errorf("%d and %d of 13 cases have results, and %d records were late", len(want), len(got), app.Stats().Late)
	}
	// Kafka Streams may report a left record without a match some time after its window has
	// closed, and does not if a right record turns up meanwhile, past its grace period.
	// Only this case has right records that are late by so little. The other left join must be equal.
	const leftJoin = "stream/streams-left-short-grace"
	all := len(got[leftJoin])
	got[leftJoin] = slices.DeleteFunc(got[leftJoin], func(line string) bool {
		left, _, unmatched := strings.Cut(line, "+null")
		return unmatched && !slices.Contains(want[leftJoin], line) &&
			slices.ContainsFunc(want[leftJoin], func(other string) bool { return strings.HasPrefix(other, left+"+r") })
	})
	if overtaken := all - len(got[leftJoin]); overtaken > all/50 {
		t.Errorf("%d of %d left records were reported too soon", overtaken, all)
	} else {
		t.Logf("%s: %d more were reported before a late match", leftJoin, overtaken)
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if diff := cmp.Diff(want[name], got[name]); diff != "" {
			t.Errorf("%s, %d and %d results (-Java +Go):\n%.1500s", name, len(want[name]), len(got[name]), diff)
		} else {
			t.Logf("%s: %d equal results", name, len(want[name]))
		}
	}
	t.Logf("%d records were late", app.Stats().Late)
}
