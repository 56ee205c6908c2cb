package simregistry

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

const (
	// The session of a process that stops renewing it lasts for between sessionTTL and twice that.
	sessionTTL = 10 * time.Second
	// claimTimeout is how long a starting process waits for such a session to release its node ID.
	claimTimeout = 25 * time.Second
)

// Client is one process's link. It implements [registry.Registry].
type Client struct {
	Process *sched.Process

	registry              *Registry
	store                 *local.Client
	toRegistry, toProcess channel
	watches               []*watch
	// deferred holds what is asked again when the registry can be reached.
	deferred          []func()
	cuts, suspensions int
	// member is the latest announcement, and joined is true once the store has had one.
	member registry.Member
	joined bool
}

type watch struct {
	notify    func(registry.State)
	latest    *registry.State
	cancelled bool
}

func (c *Client) reachable() bool { return c.cuts == 0 && c.registry.outages == 0 }

// Exit says that the process has gone. Its session lasts until it is evicted or runs out.
func (c *Client) Exit() {
	c.registry.process.AfterFunc(c.timeToExpiry(), func() { c.registry.forget(c) })
}

func (c *Client) timeToExpiry() time.Duration {
	return c.registry.loop.Between(sessionTTL, 2*sessionTTL)
}

// Expire ends the process's session once, for no fault of its own.
func (c *Client) Expire() {
	c.store.Expire()
	c.registry.process.AfterFunc(c.registry.loop.Between(time.Millisecond, time.Second), c.renew)
}

func (c *Client) renew() {
	if c.suspensions == 0 {
		c.whenReachable(c.store.Renew)
	}
}

// SuspendRenewal stops renewing the session until end is called.
func (c *Client) SuspendRenewal() (end func()) {
	c.suspensions++
	expiry := c.registry.process.AfterFunc(c.timeToExpiry(), c.store.Expire)
	return func() {
		expiry.Stop()
		c.suspensions--
		c.renew()
	}
}

// Cut disconnects this process alone from the registry, until reconnect is called.
func (c *Client) Cut() (reconnect func()) {
	end := c.SuspendRenewal()
	c.cuts++
	c.refresh()
	return func() {
		c.cuts--
		c.refresh()
		end()
	}
}

func (c *Client) refresh() {
	for _, w := range c.watches {
		c.notify(w)
	}
	if c.reachable() {
		deferred := c.deferred
		c.deferred = nil
		for _, f := range deferred {
			f()
		}
	}
}

func (c *Client) notify(w *watch) {
	state := w.latest
	if !c.reachable() {
		state = &registry.State{Err: errUnreachable}
	}
	if state != nil {
		c.toProcess.send(func() {
			if !w.cancelled {
				w.notify(*state)
			}
		})
	}
}

// whenReachable runs f at the registry as soon as that can be reached, unless the process has died.
func (c *Client) whenReachable(f func()) {
	alive := func() {
		if !c.Process.Dead() {
			f()
		}
	}
	c.request(alive, func(error) { c.deferred = append(c.deferred, alive) })
}

// request runs f at the registry, or calls fail if that is unreachable.
func (c *Client) request(f func(), fail func(error)) {
	c.toRegistry.send(func() {
		if c.reachable() {
			f()
		} else {
			fail(errUnreachable)
		}
	})
}

// respond wraps reply so that it runs in the client's process, after a network delay.
func (c *Client) respond(reply func(error)) func(error) {
	return func(err error) { c.toProcess.send(func() { reply(err) }) }
}

// Watch implements [registry.Registry].
func (c *Client) Watch(notify func(registry.State)) (cancel func()) {
	w := &watch{notify: notify}
	c.watches = append(c.watches, w)
	stop := c.store.Watch(func(state registry.State) {
		state.Embedded = false
		first := w.latest == nil
		w.latest = &state
		if first || c.reachable() {
			c.notify(w)
		}
	})
	return func() {
		w.cancelled = true
		c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w })
		stop()
	}
}

// Join implements [registry.Registry].
func (c *Client) Join(member registry.Member) {
	c.member = member
	c.claim(claimTimeout)
}

// claim registers the node ID. If a process with another disk holds it, claim first waits for that session to
// expire, since the process may be dead.
func (c *Client) claim(timeout time.Duration) {
	const retry = 200 * time.Millisecond
	c.whenReachable(func() {
		c.store.Members(func(members []registry.Member, _ error) {
			taken := slices.ContainsFunc(members, func(m registry.Member) bool { return m.Node == c.member.Node && m.Disk != c.member.Disk })
			if taken && !c.joined && timeout > 0 {
				c.Process.AfterFunc(retry, func() { c.claim(timeout - retry) })
				return
			}
			c.joined = true
			c.store.Join(c.member)
		})
	})
}

// Evict implements [registry.Registry].
func (c *Client) Evict(incarnation messages.UUID, reply func(error)) {
	c.request(func() {
		for _, holder := range c.registry.clients {
			if holder.joined && holder.member.Incarnation == incarnation {
				holder.Expire()
			}
		}
		c.respond(reply)(nil)
	}, c.respond(reply))
}

// Leave implements [registry.Registry].
func (c *Client) Leave(done func()) {
	c.request(func() { c.store.Leave(func() { c.toProcess.send(done) }) }, func(error) { c.toProcess.send(done) })
}

// Members implements [registry.Registry].
func (c *Client) Members(reply func([]registry.Member, error)) { read(c, c.store.Members, reply) }

// Read implements [registry.Registry].
func (c *Client) Read(reply func(registry.MetadataLog, error)) { read(c, c.store.Read, reply) }

// Probe implements [registry.Registry].
func (c *Client) Probe(reply func(registry.State, error)) { read(c, c.store.Probe, reply) }

func read[T any](c *Client, operation func(func(T, error)), reply func(T, error)) {
	var nothing T
	respond := func(value T, err error) { c.toProcess.send(func() { reply(value, err) }) }
	c.request(func() { operation(respond) }, func(err error) { respond(nothing, err) })
}

// Lock implements [registry.Registry].
func (c *Client) Lock(reply func(error)) {
	c.request(func() { c.store.Lock(c.respond(reply)) }, c.respond(reply))
}

// Unlock implements [registry.Registry].
func (c *Client) Unlock(reply func(error)) {
	c.request(func() { c.store.Unlock(c.respond(reply)) }, c.respond(reply))
}

// SetRestore implements [registry.Registry].
func (c *Client) SetRestore(order registry.RestoreOrder, reply func(error)) {
	c.request(func() { c.store.SetRestore(order, c.respond(reply)) }, c.respond(reply))
}

// Append implements [registry.Registry].
func (c *Client) Append(commit registry.Commit, reply func(error)) {
	r, respond := c.registry, c.respond(reply)
	var fault AppendFault
	if r.OnAppend != nil {
		fault = r.OnAppend(c, commit)
	}
	if fault.LoseAnswer {
		respond(errUnreachable)
		respond = func(error) {}
	}
	write := func() {
		c.store.Append(commit, func(err error) {
			if err == nil && r.OnCommit != nil {
				r.OnCommit(c, commit)
			}
			respond(err)
		})
	}
	if fault.Delay == 0 {
		c.request(write, respond)
	} else {
		r.process.AfterFunc(fault.Delay, func() { c.request(write, respond) })
	}
}
