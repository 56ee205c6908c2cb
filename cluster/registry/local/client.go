package local

import (
	"errors"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

var errNoClaim = errors.New("this broker does not hold its node ID")

// Client is one run of a broker's connection to a [Store]. It implements
// [registry.Registry].
type Client struct {
	store *Store

	// The rest belongs to the store's running operation.

	// member is nil before Join.
	member  *registry.Member
	expired bool
	left    bool
	// err is final.
	err error
}

type watcher struct {
	client *Client
	notify func(registry.State)
}

// Connect makes a client.
func (s *Store) Connect() *Client { return &Client{store: s} }

// Close is the end of the client's process: its node ID and lock are freed, it
// is told nothing more, and what it still asks fails.
func (c *Client) Close() {
	s := c.store
	s.do(func() {
		c.err = errClosed
		s.watchers = slices.DeleteFunc(s.watchers, func(w *watcher) bool { return w.client == c })
		s.release(c)
		s.changed()
	})
}

// Expire takes the client's node ID and lock away until Renew, as Consul does
// from a broker that has stalled or is cut off.
func (c *Client) Expire() {
	c.store.do(func() {
		c.expired = true
		c.store.release(c)
		c.store.changed()
	})
}

// Renew lets an expired client claim its node ID again.
func (c *Client) Renew() {
	c.store.do(func() {
		c.expired = false
		c.claim()
	})
}

func (c *Client) claim() {
	if c.member != nil && !c.expired && !c.left && c.err == nil {
		c.store.claim(c)
		c.store.changed()
	}
}

func (c *Client) joined() bool { return slices.Contains(c.store.members, c) }

func (c *Client) failure() error {
	if c.store.closed {
		return errClosed
	}
	return c.err
}

func (c *Client) state() registry.State {
	if err := c.failure(); err != nil {
		return registry.State{Err: err}
	}
	s := c.store
	state := registry.State{Head: s.log.Head, Restore: s.order, Embedded: s.file != nil}
	if c.joined() {
		state.Self = c.member
	}
	if s.locker != nil {
		state.Controller = s.locker.member
	}
	return state
}

func (c *Client) Watch(notify func(registry.State)) (cancel func()) {
	s, w := c.store, &watcher{client: c, notify: notify}
	s.do(func() {
		s.watchers = append(s.watchers, w)
		notify(c.state())
	})
	return func() {
		s.do(func() { s.watchers = slices.DeleteFunc(s.watchers, func(other *watcher) bool { return other == w }) })
	}
}

func (c *Client) Join(member registry.Member) {
	c.store.do(func() {
		c.member = &member
		c.claim()
	})
}

func (c *Client) Leave(done func()) {
	c.store.do(func() {
		c.left = true
		c.store.release(c)
		c.store.changed()
		done()
	})
}

func (c *Client) Members(reply func([]registry.Member, error)) {
	c.store.do(func() {
		if err := c.failure(); err != nil {
			reply(nil, err)
			return
		}
		var members []registry.Member
		for _, m := range c.store.members {
			members = append(members, *m.member)
		}
		reply(members, nil)
	})
}

func (c *Client) Evict(incarnation messages.UUID, reply func(error)) {
	c.write(reply, func(s *Store) error {
		if i := slices.IndexFunc(s.members, func(m *Client) bool { return m.member.Incarnation == incarnation }); i >= 0 {
			holder := s.members[i]
			s.release(holder)
			s.do(func() { holder.claim() })
		}
		return nil
	})
}

func (c *Client) Read(reply func(registry.MetadataLog, error)) {
	c.store.do(func() {
		if err := c.failure(); err != nil {
			reply(registry.MetadataLog{}, err)
			return
		}
		reply(c.store.log, nil)
	})
}

func (c *Client) Probe(reply func(registry.State, error)) {
	c.store.do(func() { reply(c.state(), c.failure()) })
}

// write runs an operation that changes the store unless it fails.
func (c *Client) write(reply func(error), operation func(s *Store) error) {
	c.store.do(func() {
		err := c.failure()
		if err == nil {
			err = operation(c.store)
		}
		reply(err)
		if err == nil {
			c.store.changed()
		}
	})
}

func (c *Client) Lock(reply func(error)) {
	c.write(reply, func(s *Store) error {
		if !c.joined() {
			return errNoClaim
		}
		if s.locker == nil {
			s.locker = c
		}
		return nil
	})
}

func (c *Client) Unlock(reply func(error)) {
	c.write(reply, func(s *Store) error {
		if s.locker == c {
			s.locker = nil
		}
		return nil
	})
}

func (c *Client) Append(commit registry.Commit, reply func(error)) {
	c.write(reply, func(s *Store) error {
		if s.locker != c {
			return registry.ErrNotWritten
		}
		return s.append(commit)
	})
}

func (c *Client) SetRestore(order registry.RestoreOrder, reply func(error)) {
	c.write(reply, func(s *Store) error {
		s.order = order
		return nil
	})
}
