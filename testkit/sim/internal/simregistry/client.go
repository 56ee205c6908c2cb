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
	// The claim of a silent process lasts for between sessionTTL and twice that.
	sessionTTL = 10 * time.Second
	// claimPatience is how long a starting process waits for such a claim to end.
	claimPatience = 25 * time.Second
)

// Client is one process's link. It implements [registry.Registry].
type Client struct {
	Process *sched.Process

	registry *Registry
	store    *local.Client
	up, down lane
	watches  []*watch
	// deferred holds what is asked again when the registry can be reached.
	deferred       []func()
	cuts, silences int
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
	c.registry.process.AfterFunc(c.timeToLapse(), func() { c.registry.forget(c) })
}

func (c *Client) timeToLapse() time.Duration {
	return c.registry.loop.Between(sessionTTL, 2*sessionTTL)
}

// Expire ends the process's session once, for no fault of its own.
func (c *Client) Expire() {
	c.store.Expire()
	c.registry.process.AfterFunc(c.registry.loop.Between(time.Millisecond, time.Second), c.renew)
}

func (c *Client) renew() {
	if c.silences == 0 {
		c.insist(c.store.Renew)
	}
}

// Silence says that the process has stopped renewing its session, until end is called.
func (c *Client) Silence() (end func()) {
	c.silences++
	lapse := c.registry.process.AfterFunc(c.timeToLapse(), c.store.Expire)
	return func() {
		lapse.Stop()
		c.silences--
		c.renew()
	}
}

// Cut parts this process alone from the registry, until mend is called.
func (c *Client) Cut() (mend func()) {
	end := c.Silence()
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
		c.show(w)
	}
	if c.reachable() {
		deferred := c.deferred
		c.deferred = nil
		for _, f := range deferred {
			f()
		}
	}
}

func (c *Client) show(w *watch) {
	state := w.latest
	if !c.reachable() {
		state = &registry.State{Err: errUnreachable}
	}
	if state != nil {
		c.answer(func() {
			if !w.cancelled {
				w.notify(*state)
			}
		})
	}
}

func (c *Client) answer(f func()) { c.down.send(c.registry.loop, f) }

// insist runs f at the registry as soon as that can be reached, if the process lives.
func (c *Client) insist(f func()) {
	alive := func() {
		if !c.Process.Dead() {
			f()
		}
	}
	c.ask(alive, func(error) { c.deferred = append(c.deferred, alive) })
}

// ask runs f at the registry, or else fail.
func (c *Client) ask(f func(), fail func(error)) {
	c.up.send(c.registry.loop, func() {
		if c.reachable() {
			f()
		} else {
			fail(errUnreachable)
		}
	})
}

// back carries a reply to the process.
func (c *Client) back(reply func(error)) func(error) {
	return func(err error) { c.answer(func() { reply(err) }) }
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
			c.show(w)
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
	c.claim(claimPatience)
}

// claim waits for the claim of a process on another disk to end, as that may have died.
func (c *Client) claim(patience time.Duration) {
	const retry = 200 * time.Millisecond
	c.insist(func() {
		c.store.Members(func(members []registry.Member, _ error) {
			taken := slices.ContainsFunc(members, func(m registry.Member) bool { return m.Node == c.member.Node && m.Disk != c.member.Disk })
			if taken && !c.joined && patience > 0 {
				c.Process.AfterFunc(retry, func() { c.claim(patience - retry) })
				return
			}
			c.joined = true
			c.store.Join(c.member)
		})
	})
}

// Evict implements [registry.Registry].
func (c *Client) Evict(incarnation messages.UUID, reply func(error)) {
	c.ask(func() {
		for _, holder := range c.registry.clients {
			if holder.joined && holder.member.Incarnation == incarnation {
				holder.Expire()
			}
		}
		c.back(reply)(nil)
	}, c.back(reply))
}

// Leave implements [registry.Registry].
func (c *Client) Leave(done func()) {
	c.ask(func() { c.store.Leave(func() { c.answer(done) }) }, func(error) { c.answer(done) })
}

// Members implements [registry.Registry].
func (c *Client) Members(reply func([]registry.Member, error)) { read(c, c.store.Members, reply) }

// Read implements [registry.Registry].
func (c *Client) Read(reply func(registry.MetadataLog, error)) { read(c, c.store.Read, reply) }

// Probe implements [registry.Registry].
func (c *Client) Probe(reply func(registry.State, error)) { read(c, c.store.Probe, reply) }

func read[T any](c *Client, operation func(func(T, error)), reply func(T, error)) {
	var nothing T
	back := func(value T, err error) { c.answer(func() { reply(value, err) }) }
	c.ask(func() { operation(back) }, func(err error) { back(nothing, err) })
}

// Lock implements [registry.Registry].
func (c *Client) Lock(reply func(error)) {
	c.ask(func() { c.store.Lock(c.back(reply)) }, c.back(reply))
}

// Unlock implements [registry.Registry].
func (c *Client) Unlock(reply func(error)) {
	c.ask(func() { c.store.Unlock(c.back(reply)) }, c.back(reply))
}

// SetRestore implements [registry.Registry].
func (c *Client) SetRestore(order registry.RestoreOrder, reply func(error)) {
	c.ask(func() { c.store.SetRestore(order, c.back(reply)) }, c.back(reply))
}

// Append implements [registry.Registry].
func (c *Client) Append(commit registry.Commit, reply func(error)) {
	r, back := c.registry, c.back(reply)
	var fate Fate
	if r.OnAppend != nil {
		fate = r.OnAppend(c, commit)
	}
	if fate.LoseAnswer {
		back(errUnreachable)
		back = func(error) {}
	}
	write := func() {
		c.store.Append(commit, func(err error) {
			if err == nil && r.OnCommit != nil {
				r.OnCommit(c, commit)
			}
			back(err)
		})
	}
	if fate.Delay == 0 {
		c.ask(write, back)
	} else {
		r.process.AfterFunc(fate.Delay, func() { c.ask(write, back) })
	}
}
