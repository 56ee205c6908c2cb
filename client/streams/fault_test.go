package streams_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
)

// faultyDialer is a client's way to the brokers. To them, a cut looks like a crash.
type faultyDialer struct {
	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

func (c *faultyDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isCut {
		return nil, errors.New("the cable is cut")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		c.conns = append(c.conns, conn)
	}
	return conn, err
}

func (c *faultyDialer) cut(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		_ = conn.Close() // it may be closed already
	}
	c.isCut, c.conns = cut, nil
}

// countChecker feeds countByValue, and checks that each key's committed counts are 1, 2, 3 and so on.
type countChecker struct {
	*fixture
	until        func(func(client.Message[string, int64]), func() bool)
	want, got    map[string]int64
	fed, counted int
}

func newLedger(w *fixture) *countChecker {
	return &countChecker{fixture: w, until: follow[int64](w, "out"), want: map[string]int64{}, got: map[string]int64{}}
}

func (l *countChecker) feed(n int) {
	var records []record
	for range n {
		word := "w" + strconv.Itoa(l.fed%17)
		records = append(records, record{Topic: "in", Key: strconv.Itoa(l.fed), Value: word})
		l.want[word]++
		l.fed++
	}
	l.send(records...)
}

// reach waits until all but some of what was fed has been counted.
func (l *countChecker) reach(allBut int) {
	l.t.Helper()
	l.until(func(m client.Message[string, int64]) {
		l.counted++
		l.got[m.Key]++
		if m.Value != l.got[m.Key] {
			l.t.Fatalf("change %d of %s says %d", l.got[m.Key], m.Key, m.Value)
		}
	}, func() bool { return l.counted >= l.fed-allBut })
	if allBut == 0 {
		equal(l.t, "counts", l.got, l.want)
	}
}

func TestCountsAreExactThroughCrashesAndRebalances(t *testing.T) {
	w := newFixture(t, 3, map[string]int32{"in": 4, "out": 2})
	topology, _ := countByValue()
	// The small cache makes for many commits, so that a fault is likely to land inside one.
	config := streams.Config{ExactlyOnce: true, EveryUpdate: true, Replicas: 3, CacheBytes: 4096, TransactionTimeout: 2 * time.Second, CloseTimeout: 50 * ms}
	var wire faultyDialer
	l := newLedger(w)
	flow := func() {
		l.feed(300)
		l.reach(250)
	}
	config.InstanceID = "first"
	first := w.start(w.connect(client.Config{Dial: wire.dial}), topology, config)
	flow()
	config.InstanceID = ""
	second := w.start(w.client, topology, config)
	for second.Stats().Processed == 0 {
		flow()
	}
	wire.cut(true)
	_ = first.stop() // It cannot commit.
	config.InstanceID = "first"
	w.start(w.client, topology, config)
	flow()
	broker := w.Leader("app-n-changelog", 0)
	broker.Kill()
	flow()
	broker.Restart()
	_ = second.stop() // It may not have had the time to commit.
	flow()
	l.reach(0)
}

// A copy stalls with work in hand until another has done that work, and then tries to commit it.
func TestAZombieCommitsNothingAndRecovers(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1, "out": 1})
	var wire faultyDialer
	var trap atomic.Bool
	stalled, resume := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	var topology streams.Topology
	in := texts(&topology, "in")
	in.ForEach(func(_, _ string) error {
		if trap.Swap(false) {
			wire.cut(true)
			close(stalled)
			<-resume
		}
		return nil
	})
	counts := streams.Count(in, "n")
	counts.To("out")
	config := streams.Config{ExactlyOnce: true, EveryUpdate: true}
	zombie := w.start(w.connect(client.Config{Dial: wire.dial}), &topology, config)
	w.send(record{Topic: "in", Key: "k"})
	w.awaitCount(counts, zombie, "k", 1)
	trap.Store(true)
	w.send(record{Topic: "in", Key: "k"})
	<-stalled
	heir := w.start(w.client, &topology, config)
	w.awaitCount(counts, heir, "k", 2)
	check(heir.stop())
	wire.cut(false)
	release()
	w.await("the rollback", func() bool { return zombie.Stats().Rollbacks > 0 })
	w.send(record{Topic: "in", Key: "k"})
	w.awaitCount(counts, zombie, "k", 3)
	var got []int64
	follow[int64](w, "out")(func(m client.Message[string, int64]) { got = append(got, m.Value) }, func() bool { return len(got) >= 3 })
	equal(t, "committed counts", got, []int64{1, 2, 3})
}

// An open transaction hides the committed state behind it, so the last stable offset is no place to stop.
func TestRestoringWaitsOutAnOpenTransaction(t *testing.T) {
	w := newFixture(t, 1, map[string]int32{"in": 1, "other": 1})
	w.CreateTopic("app-n-changelog", 1, "cleanup.policy=compact")
	var topology streams.Topology
	counts := streams.Count(texts(&topology, "in"), "n")
	texts(&topology, "other")
	row := func(count byte) record {
		return record{Topic: "app-n-changelog", Key: "\x01k", Value: "\x01" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x01" + "\x00\x00\x00\x00\x00\x00\x00" + string(count)}
	}
	crashed := must(client.NewProducer(w.client, client.ProducerConfig[string, string]{TransactionalID: "crashed"}))
	check(crashed.Begin(w.ctx))
	must(crashed.Send(w.ctx, row(99)))
	w.send(row(5))
	must(crashed.Send(w.ctx, row(100)))
	w.send(record{Topic: "in", Key: "k"}, record{Topic: "other"})

	app := w.start(w.client, &topology, streams.Config{ExactlyOnce: true, SessionTimeout: time.Minute})
	w.await("the other task to commit", func() bool { return app.Stats().Processed > 0 })
	equal(t, "stats", app.Stats(), streams.Stats{Processed: 1, Running: 1, Restoring: 1})
	check(crashed.Abort(w.ctx))
	w.awaitCount(counts, app, "k", 6)
}
