package streams_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/streamstest"
	"github.com/troupe-mq/troupe/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func texts(t *streams.Topology, topic string) streams.Stream[string, string] {
	return streams.From(t, streams.Source[string, string]{Topic: topic})
}

func textTable(t *streams.Topology, topic string) streams.Table[string, string] {
	return streams.TableFrom(t, topic, streams.Source[string, string]{Topic: topic})
}

// show writes changes to the topic "out" as text.
func show[K, V any](changes streams.Stream[K, *V]) {
	streams.Map(changes, func(key K, value *V) (string, string) {
		name := fmt.Sprint(key)
		if w, ok := any(key).(streams.Windowed[string]); ok {
			name = fmt.Sprintf("%s[%d,%d]", w.Key, w.Start.UnixMilli(), w.End.UnixMilli())
		}
		if value == nil {
			return name, "null"
		}
		return name, fmt.Sprint(*value)
	}).To("out")
}

// play runs a transcript. Each line is "TOPIC key=value@time ... -> key=value@time ...": the
// records of one commit, and what then appears in "out". "wait 5s" moves the wall clock.
// The transcript must also hold if the application restarts after each line.
func play(t *testing.T, topology *streams.Topology, config streams.Config, transcript string) (d *streamstest.Driver) {
	t.Helper()
	for _, restarts := range []bool{true, false} {
		d = streamstest.New(t, topology, config)
		for line := range strings.Lines(strings.TrimSpace(transcript)) {
			in, want, _ := strings.Cut(line, "->")
			if fields := strings.Fields(in); fields[0] == "wait" {
				d.Advance(must(time.ParseDuration(fields[1])))
			} else {
				streamstest.NewTopic[*string, *string](d, fields[0], nil, nil).SendRecords(parseRecords(fields[1:])...)
			}
			var got []string
			for _, r := range streamstest.NewTopic[*string, *string](d, "out", nil, nil).Read() {
				got = append(got, fmt.Sprintf("%s=%s@%d", orNull(r.Key), orNull(r.Value), r.Time.UnixMilli()))
			}
			equal(t, fmt.Sprintf("%s (restarts: %v)", strings.TrimSpace(line), restarts), got, strings.Fields(want))
			if restarts {
				d.Restart()
			}
		}
	}
	return d
}

func parseRecords(fields []string) (records []streamstest.Record[*string, *string]) {
	nullable := func(s string) *string {
		if s == "null" {
			return nil
		}
		return &s
	}
	for _, field := range fields {
		key, rest, _ := strings.Cut(field, "=")
		value, at, _ := strings.Cut(rest, "@")
		records = append(records, streamstest.Record[*string, *string]{
			Key: nullable(key), Value: nullable(value), Time: time.UnixMilli(0).Add(must(time.ParseDuration(at + "ms"))),
		})
	}
	return records
}

func orNull(s *string) string {
	if s == nil {
		return "null"
	}
	return *s
}

// exampleHost lets an example, which has no testing.T, run a cluster or a driver.
type exampleHost struct{ cleanups []func() }

func (*exampleHost) Helper()                           {}
func (*exampleHost) Logf(string, ...any)               {}
func (*exampleHost) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (h *exampleHost) Cleanup(f func())                { h.cleanups = append(h.cleanups, f) }

func (h *exampleHost) TempDir() string {
	dir := must(os.MkdirTemp("", "troupe-example"))
	h.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

func (h *exampleHost) close() {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
}

// fixture is a cluster, and a client for the test's own use.
type fixture struct {
	*testkit.Cluster
	t      *testing.T
	ctx    context.Context
	client *client.Client
}

func newFixture(t *testing.T, brokers int, topics map[string]int32) *fixture {
	t.Parallel()
	w := &fixture{t: t, Cluster: testkit.NewCluster(t, testkit.Brokers(brokers),
		testkit.Setting("group.initial.rebalance.delay.ms", "0"), testkit.Setting("group.min.session.timeout.ms", "100"))}
	var cancel context.CancelFunc
	w.ctx, cancel = context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	for name, partitions := range topics {
		w.CreateTopic(name, partitions)
	}
	w.client = w.connect(client.Config{})
	return w
}

func (w *fixture) connect(config client.Config) *client.Client {
	config.Brokers, config.Logger = w.Addrs(), slog.New(slog.NewTextHandler(w.t.Output(), nil))
	config.RetryBackoff, config.MaxRetryBackoff = 10*time.Millisecond, 100*time.Millisecond
	c := must(client.New(config))
	w.t.Cleanup(func() { check(c.Close(w.ctx)) })
	return c
}

func (w *fixture) send(records ...client.Record[string, string]) {
	p := must(client.NewProducer(w.client, client.ProducerConfig[string, string]{}))
	for _, r := range records {
		check(p.SendFunc(w.ctx, r, nil))
	}
	check(p.Close(w.ctx))
}

func (w *fixture) await(what string, condition func() bool) {
	w.t.Helper()
	for tick := time.Tick(5 * time.Millisecond); !condition(); {
		select {
		case <-tick:
		case <-w.ctx.Done():
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// running is a copy of an application.
type running struct {
	*streams.App
	// stop ends it, and gives what Run returned.
	stop func() error
}

func (w *fixture) start(c *client.Client, topology *streams.Topology, config streams.Config) running {
	config.Name = "app"
	if config.CommitInterval == 0 {
		config.CommitInterval = 10 * time.Millisecond
	}
	if config.SessionTimeout == 0 {
		config.SessionTimeout = time.Second
	}
	app := must(streams.New(c, topology, config))
	ctx, cancel := context.WithCancel(w.ctx)
	done := make(chan error, 1)
	go func() {
		err := app.Run(ctx)
		if err != nil && ctx.Err() == nil {
			w.t.Errorf("Run: %v", err)
		}
		done <- err
	}()
	r := running{app, sync.OnceValue(func() error {
		cancel()
		return <-done
	})}
	w.t.Cleanup(func() { _ = r.stop() }) // a test that cares has asked already
	return r
}

// follow reads the committed records of a topic until done says so.
func follow[V any](w *fixture, topic string) (until func(visit func(client.Message[string, V]), done func() bool)) {
	reader := must(client.NewReader(w.client, client.ReaderConfig[string, V]{}))
	check(reader.AssignTopic(w.ctx, client.AtStart(), topic))
	return func(visit func(client.Message[string, V]), done func() bool) {
		w.t.Helper()
		for !done() {
			messages, err := reader.Poll(w.ctx)
			if err != nil {
				w.t.Fatalf("reading %s: %v", topic, err)
			}
			for _, m := range messages {
				visit(m)
			}
		}
	}
}
