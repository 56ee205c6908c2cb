package streams_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
)

// timerSetter has the value "light" set a timer for event time 10. Any other value calls other.
type timerSetter struct{ other func() }

func (f timerSetter) Process(c *streams.Context[string, int64, string], value string) error {
	if value == "light" {
		c.SetTimer(streams.Timer{At: time.UnixMilli(10)})
	} else {
		c.SetState(1)
		f.other()
	}
	return nil
}

func (timerSetter) Fire(c *streams.Context[string, int64, string], _ streams.Timer) error {
	c.Emit("bang")
	return nil
}

// countBangs has two stores in one task, of which the first feeds the second.
func countBangs(f timerSetter) (*streams.Topology, streams.Table[string, int64]) {
	t := new(streams.Topology)
	bangs, _ := streams.Process(texts(t, "in"), "fuse", nil, f)
	return t, streams.Count(bangs, "n")
}

var (
	lighting = record{Topic: "in", Key: "k", Value: "light", Timestamp: time.UnixMilli(1)}
	passing  = record{Topic: "in", Key: "k", Timestamp: time.UnixMilli(20)}
)

func TestATimerFiresIfTheCopyStopsRightAfterTheRecordThatMadeItDue(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1})
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	topology, counts := countBangs(timerSetter{cancel})
	w.send(lighting, passing)
	// This cache has every change commit at once.
	config := streams.Config{Name: "app", ExactlyOnce: true, CacheBytes: 1, SessionTimeout: time.Minute}
	check(must(streams.New(w.client, topology, config)).Run(ctx))
	w.awaitCount(counts, w.start(w.client, topology, config), "k", 1)
}

func TestAtLeastOnceLosesNothingBetweenTwoChangelogs(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1})
	w.CreateTopic("app-n-changelog", 1, "cleanup.policy=compact", "max.message.bytes=70")
	topology, counts := countBangs(timerSetter{func() {}})
	config := streams.Config{SessionTimeout: time.Minute}
	w.send(lighting)
	app := w.start(w.client, topology, config)
	w.await("the timer to commit", func() bool { return app.Stats().Processed == 1 })
	check(app.stop())

	w.send(passing)
	if err := w.runToError(topology, config); !errors.Is(err, kerr.MessageTooLarge) {
		t.Fatalf("the count's changelog was to refuse it, and Run gave %v", err)
	}
	check(w.client.Admin().AlterConfigs(w.ctx, client.TopicResource("app-n-changelog"), map[string]string{"max.message.bytes": "100000"}))
	w.awaitCount(counts, w.start(w.client, topology, config), "k", 1)
}
