package streams_test

import (
	"context"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
)

// fuse has the value "light" set a timer for event time 10. Any other value calls other.
type fuse struct{ other func() }

func (f fuse) Process(c *streams.Context[string, int64, string], value string) error {
	if value == "light" {
		c.SetTimer(streams.Timer{At: time.UnixMilli(10)})
	} else {
		c.SetState(1)
		f.other()
	}
	return nil
}

func (fuse) Fire(c *streams.Context[string, int64, string], _ streams.Timer) error {
	c.Emit("bang")
	return nil
}

// countBangs has two stores in one task, of which the first feeds the second.
func countBangs(f fuse) (*streams.Topology, streams.Table[string, int64]) {
	t := new(streams.Topology)
	bangs, _ := streams.Process(texts(t, "in"), "fuse", nil, f)
	return t, streams.Count(bangs, "n")
}

var (
	lighting = record{Topic: "in", Key: "k", Value: "light", Timestamp: time.UnixMilli(1)}
	passing  = record{Topic: "in", Key: "k", Timestamp: time.UnixMilli(20)}
)

func TestATimerFiresIfTheCopyStopsRightAfterTheRecordThatMadeItDue(t *testing.T) {
	w := newWorld(t, 1, map[string]int32{"in": 1})
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	topology, counts := countBangs(fuse{cancel})
	w.send(lighting, passing)
	// This cache has every change commit at once.
	config := streams.Config{Name: "app", ExactlyOnce: true, CacheBytes: 1, SessionTimeout: time.Minute}
	check(must(streams.New(w.client, topology, config)).Run(ctx))
	w.awaitCount(counts, w.start(w.client, topology, config), "k", 1)
}
