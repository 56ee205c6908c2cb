// Package simregistry puts the embedded registry at the far end of an unreliable
// link, so that it behaves as Consul does: it is slow, it goes away, it ends the
// sessions of brokers that stall, and a write can land after its caller has timed out.
//
// This package is the broker's own and may change in any release.
package simregistry

import (
	"errors"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// errUnreachable leaves the caller not knowing whether its operation took effect.
var errUnreachable = errors.New("the simulated registry did not answer")

// AppendFault says how one Append goes wrong. The zero value does no harm.
type AppendFault struct {
	// Delay holds the write back before the registry sees it.
	Delay time.Duration
	// LoseAnswer tells the caller at once that the outcome is unknown.
	LoseAnswer bool
}

// Registry is the store, and every process's link to it.
type Registry struct {
	// OnAppend, if set, chooses the fault for each write as it is sent.
	OnAppend func(from *Client, commit registry.Commit) AppendFault
	// OnCommit, if set, is told of each write that succeeds.
	OnCommit func(from *Client, commit registry.Commit)
	*local.Store

	loop    *sched.Loop
	process *sched.Process
	clients []*Client
	outages int
}

// New makes an empty registry.
func New(loop *sched.Loop) *Registry {
	return &Registry{Store: local.NewMemory(), loop: loop, process: loop.NewProcess()}
}

// Connect gives a process its link.
func (r *Registry) Connect(process *sched.Process) *Client {
	c := &Client{Process: process, registry: r, store: r.Store.Connect()}
	c.toRegistry, c.toProcess = channel{loop: r.loop, process: r.process}, channel{loop: r.loop, process: process}
	r.clients = append(r.clients, c)
	return c
}

// Stop makes the registry unreachable for all, until restart is called.
func (r *Registry) Stop() (restart func()) {
	change := func(by int) {
		r.outages += by
		for _, c := range r.clients {
			c.refresh()
		}
	}
	change(1)
	return func() { change(-1) }
}

func (r *Registry) forget(c *Client) {
	r.clients = slices.DeleteFunc(r.clients, func(other *Client) bool { return other == c })
	c.store.Close()
}

// channel is one direction of a link. It runs functions in the receiving process, in order, each after a delay.
type channel struct {
	loop    *sched.Loop
	process *sched.Process
	queue   []func()
}

func (l *channel) send(f func()) {
	l.queue = append(l.queue, f)
	l.process.AfterFunc(l.loop.Between(100*time.Microsecond, 3*time.Millisecond), func() {
		next := l.queue[0]
		l.queue = l.queue[1:]
		next()
	})
}
