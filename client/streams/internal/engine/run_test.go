package engine

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
)

const (
	commitInterval = 5 * time.Second
	changelog      = "app-counts-changelog"
)

// appRig runs copies of an application against a fake broker, on a fake clock. The application is a
// counter of topic "in", which has two partitions.
type appRig struct {
	t        *testing.T
	network  kfake.VirtualNetwork
	broker   *kfake.Cluster
	producer *client.Producer[string, string]
	reader   *client.Reader[string, string]

	mu sync.Mutex
	// writes names the topic of each batch that was produced, and "offsets" for each OffsetCommit.
	writes []string
}

func withAppRig(t *testing.T, test func(*testing.T, *appRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &appRig{t: t}
		r.broker = kfake.MustCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(r.network.Listen), kfake.SeedTopics(2, "in", "out"))
		t.Cleanup(r.broker.Close)
		r.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce, kmsg.OffsetCommit}, Count: -1, Observe: true, When: r.noteWrite})
		c := r.connect()
		var err error
		r.producer, err = client.NewProducer(c, client.ProducerConfig[string, string]{})
		expectError(t, err, nil)
		r.reader, err = client.NewReader(c, client.ReaderConfig[string, string]{})
		expectError(t, err, nil)
		expectError(t, r.reader.AssignTopic(t.Context(), client.AtStart(), "out"), nil)
		test(t, r)
	})
}

func (r *appRig) noteWrite(request kmsg.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if produce, ok := request.(*kmsg.ProduceRequest); ok {
		for _, topic := range produce.Topics {
			r.writes = append(r.writes, topic.Topic)
		}
	} else {
		r.writes = append(r.writes, "offsets")
	}
	return false
}

func (r *appRig) connect() *client.Client {
	c, err := client.New(client.Config{Brokers: r.broker.ListenAddrs(), Dial: r.network.DialContext, Logger: slog.New(slog.DiscardHandler)})
	expectError(r.t, err, nil)
	r.t.Cleanup(func() { expectError(r.t, c.Close(context.Background()), nil) })
	return c
}

type runningApp struct {
	*App
	// stop cancels Run, and returns its error.
	stop func() error
}

// start runs a copy, and lets a second pass, in which the first copy joins and restores.
func (r *appRig) start(config Config) runningApp {
	var g Graph
	counter(textSource(&g, "in", false))
	config.Name, config.CommitInterval = "app", commitInterval
	env, err := NewEnv(&g, config)
	expectError(r.t, err, nil)
	app, result := NewApp(r.connect(), env), make(chan error, 1)
	ctx, cancel := context.WithCancel(context.Background())
	go func() { result <- app.Run(ctx) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	r.t.Cleanup(func() { _ = stop() }) // The tests that care have checked it.
	advance(time.Second)
	return runningApp{app, stop}
}

// advance moves the fake clock, and waits until everything is idle.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// send writes "KEY" or "KEY:VALUE" to a partition of "in", and gives the application time to process it.
func (r *appRig) send(partition int32, records ...string) {
	for _, record := range records {
		key, value, _ := strings.Cut(record, ":")
		_, err := r.producer.Send(r.t.Context(), client.Record[string, string]{Topic: "in", Partition: &partition, Key: key, Value: value})
		expectError(r.t, err, nil)
	}
	advance(3 * tick)
}

// expectOutput checks the committed records that have appeared in "out" since the last call, sorted.
func (r *appRig) expectOutput(want string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 600*time.Millisecond)
	defer cancel()
	var got []string
	for m, err := range r.reader.Messages(ctx) {
		if err == nil {
			got = append(got, m.Key+"="+m.Value)
		}
	}
	slices.Sort(got)
	expect(r.t, "the output", strings.Join(got, " "), want)
}

// committed returns the group's offset in partition 0 of "in", or 0.
func (r *appRig) committed() int64 { return r.broker.GroupInfo("app").Commits["in"][0].Offset }

func (r *appRig) refuse(key kmsg.Key, topic string, err *kerr.Error, count int) *kfake.FaultHandle {
	return r.broker.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: topic, Err: err, Count: count})
}

func TestResultsStateAndOffsetsCommitTogetherAtTheInterval(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{ExactlyOnce: true})
		r.send(0, "a", "a")
		r.expectOutput("")
		expect(t, "the offset before the commit", r.committed(), 0)
		expect(t, "the stats before the commit", app.Stats(), Stats{Running: 2})
		advance(commitInterval)
		r.expectOutput("a=1 a=2")
		expect(t, "the offset", r.committed(), 2)
		expect(t, "the stats", app.Stats(), Stats{Running: 2, Processed: 2})
	})
}

func TestAtLeastOnceWritesResultsThenStateThenOffsets(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{})
		r.refuse(kmsg.Produce, "out", kerr.NotEnoughReplicas, 4) // The result is still being retried when the commit begins.
		r.send(0, "a")
		expectError(t, app.stop(), nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		expect(t, "the writes", fmt.Sprint(slices.Compact(r.writes)), "[in out "+changelog+" offsets]")
	})
}

func TestFullCacheCommitsEarly(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		r.start(Config{CacheBytes: 1})
		r.send(0, "a")
		expect(t, "the offset", r.committed(), 1)
	})
}

func TestTaskProcessesNothingUntilItsStoreIsRestored(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{})
		r.send(0, "a", "a")
		expectError(t, app.stop(), nil)
		r.expectOutput("a=1 a=2")

		outage := r.refuse(kmsg.Fetch, changelog, kerr.NotLeaderForPartition, -1)
		app = r.start(Config{})
		r.send(0, "a")
		r.send(1, "b") // This partition's changelog is empty, so its task need not wait.
		r.expectOutput("b=1")
		expect(t, "the stats", app.Stats(), Stats{Running: 1, Restoring: 1})
		outage.Remove()
		advance(time.Second)
		r.expectOutput("a=3")
		expect(t, "the restored records", app.Stats().Restored, 1)
	})
}

func TestTaskWaitsForOffsetsThatATransactionMayStillChange(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		unstable := r.refuse(kmsg.OffsetFetch, "in", kerr.UnstableOffsetCommit, -1)
		lookups := r.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: changelog, Count: -1, Observe: true})
		app := r.start(Config{})
		expect(t, "the stats", app.Stats(), Stats{Restoring: 2})
		expect(t, "early lookups of the changelog's end", lookups.Hits(), 0)
		unstable.Remove()
		advance(time.Second)
		expect(t, "the stats", app.Stats(), Stats{Running: 2})
	})
}

func TestRefusedCommitIsRolledBackAndCountedOnce(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{ExactlyOnce: true})
		r.send(0, "a")
		advance(commitInterval)
		r.refuse(kmsg.TxnOffsetCommit, "in", kerr.IllegalGeneration, 1)
		r.send(0, "a")
		advance(2 * commitInterval)
		r.expectOutput("a=1 a=2")
		// The committed state is kept through the rollback, so nothing is restored.
		expect(t, "the stats", app.Stats(), Stats{Running: 2, Processed: 2, Rollbacks: 1})
	})
}

func TestEvictionDiscardsTheUncommittedWork(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{ExactlyOnce: true})
		r.send(0, "a")
		r.refuse(kmsg.Heartbeat, "", kerr.UnknownMemberID, 1)
		advance(2 * commitInterval)
		r.expectOutput("a=1")
		expect(t, "the stats", app.Stats(), Stats{Running: 2, Processed: 1, Rollbacks: 1})
	})
}

func TestRebalanceCommitsATaskBeforeAnotherCopyRestoresIt(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		first := r.start(Config{ExactlyOnce: true})
		r.send(0, "a")
		r.send(1, "b")
		second := r.start(Config{ExactlyOnce: true})
		advance(2 * time.Second)
		expect(t, "the first copy", first.Stats(), Stats{Running: 1, Processed: 2})
		expect(t, "the second copy", second.Stats(), Stats{Running: 1, Restored: 1})
		r.send(0, "a")
		r.send(1, "b")
		advance(commitInterval)
		r.expectOutput("a=1 a=2 b=1 b=2")
	})
}

func TestRunEndsAtARefusalThatNoRollbackFixes(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{})
		r.refuse(kmsg.Produce, changelog, kerr.TopicAuthorizationFailed, 1)
		r.send(0, "a")
		advance(2 * commitInterval)
		expectError(t, app.stop(), kerr.TopicAuthorizationFailed)
		expect(t, "the offset", r.committed(), 0)
	})
}

func TestCommitStopsAtABadRecord(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{ExactlyOnce: true})
		r.send(0, "a", "a:bad", "a")
		expectError(t, app.stop(), errUndecodable)
		r.expectOutput("a=1")
		expect(t, "the offset", r.committed(), 1)
	})
}

func TestWallTimerFiresInAnIdleApplicationAfterARestart(t *testing.T) {
	withAppRig(t, func(t *testing.T, r *appRig) {
		app := r.start(Config{})
		r.send(0, "a:wall 4000")
		expectError(t, app.stop(), nil)
		r.start(Config{})
		r.expectOutput("a=1")
		advance(2 * time.Second)
		r.expectOutput("a=fired")
	})
}
