package testkit

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
)

// FailNext makes the next client request of a kind, on whichever broker, do nothing
// and be answered with err for every topic, partition or group that it names. Several
// traps for one kind catch successive requests, in the order in which they were set.
func (c *Cluster) FailNext(kind kmsg.Key, err *kerr.Error) *Trap {
	c.t.Helper()
	if err == nil || err.Code == 0 {
		c.t.Fatalf("testkit: FailNext needs an error")
	}
	return c.setTrap(kind, err.Code)
}

// StallNext holds the next client request of a kind until [Trap.Release]. Later
// requests on the same connection wait behind it, as they would behind a slow one.
func (c *Cluster) StallNext(kind kmsg.Key) *Trap {
	c.t.Helper()
	return c.setTrap(kind, 0)
}

func (c *Cluster) setTrap(kind kmsg.Key, code messages.Code) *Trap {
	c.t.Helper()
	if kafkaapi.Lookup(kind.Int16()) == nil {
		c.t.Fatalf("testkit: the broker serves no %s request (key %d)", kind.Name(), kind.Int16())
	}
	trap := &Trap{cluster: c, kind: kind, code: code, caught: make(chan struct{})}
	c.traps.mu.Lock()
	defer c.traps.mu.Unlock()
	c.traps.set = append(c.traps.set, trap)
	return trap
}

// Trap catches one request.
type Trap struct {
	cluster *Cluster
	kind    kmsg.Key
	code    messages.Code // Zero for a stall.
	caught  chan struct{}
	proceed func() // Set while a request is held, under traps.mu.
}

// Wait returns once the trap has caught its request.
func (t *Trap) Wait() {
	t.cluster.t.Helper()
	select {
	case <-t.caught:
	case <-time.After(waitTimeout):
		t.cluster.t.Fatalf("testkit: no %s request came within %v", t.kind.Name(), waitTimeout)
	}
}

// Release lets a stalled request go on, or disarms a trap that has caught nothing.
// It may be called from any goroutine, and more than once.
func (t *Trap) Release() {
	traps := &t.cluster.traps
	traps.mu.Lock()
	proceed := t.proceed
	t.proceed = nil
	traps.set = slices.DeleteFunc(traps.set, func(other *Trap) bool { return other == t })
	traps.mu.Unlock()
	if proceed != nil {
		proceed()
	}
}

// traps holds the traps that are armed or hold a request, oldest first.
type traps struct {
	mu  sync.Mutex
	set []*Trap
}

// intercept is the gateway's hook.
func (ts *traps) intercept(key int16, proceed func(), fail func(messages.Code)) {
	switch trap := ts.catch(key, proceed); {
	case trap == nil:
		proceed()
	case trap.code != 0:
		fail(trap.code)
	}
}

func (ts *traps) catch(key int16, proceed func()) *Trap {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	i := slices.IndexFunc(ts.set, func(t *Trap) bool { return t.kind.Int16() == key && t.proceed == nil })
	if i < 0 {
		return nil
	}
	trap := ts.set[i]
	if trap.code == 0 {
		trap.proceed = proceed
	} else {
		ts.set = slices.Delete(ts.set, i, i+1)
	}
	close(trap.caught)
	return trap
}

func (ts *traps) releaseAll() {
	ts.mu.Lock()
	set := slices.Clone(ts.set)
	ts.mu.Unlock()
	for _, trap := range set {
		trap.Release()
	}
}
