package consul

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

// holderWait is how long to wait for another holder of the node ID before giving up. It
// is longer than the session of a dead holder lasts if nobody evicts it.
const holderWait = 2*sessionTTL + 5*time.Second

var (
	errNoClaim = errors.New("this broker does not hold its node ID")
	errDelayed = errors.New("the lock has only just been freed")
)

// membership keeps one process's services, session and claim alive.
type membership struct {
	registry *Registry
	stop     context.CancelFunc
	loops    sync.WaitGroup
	// announce wakes servicesLoop, and check wakes claimLoop.
	announce, check chan struct{}
	services        services

	// Guarded by the registry's mu.
	member  registry.Member
	session string
	// claimErr is why the last attempt to claim the node ID failed. refused, if set, ends the attempts.
	claimErr, refused error
	// writeDenied is true from the denial of a write until a claim has tested the token again.
	writeDenied bool

	// other is the incarnation that has held the node ID since otherSince. Only claimLoop uses them.
	other      messages.UUID
	otherSince time.Time
}

func (r *Registry) Join(member registry.Member) {
	r.mu.Lock()
	defer r.startWatching()
	defer r.mu.Unlock()
	if m := r.membership; m != nil {
		m.member = member
		m.wakeLoops()
		return
	}
	if r.closed {
		return
	}
	ctx, stop := context.WithCancel(r.ctx)
	m := &membership{
		registry: r, stop: stop, member: member, announce: make(chan struct{}, 1), check: make(chan struct{}, 1),
		services: services{registry: r, member: member, registered: map[string]string{}},
	}
	r.membership = m
	m.loops.Go(func() { m.servicesLoop(ctx) })
	m.loops.Go(func() { m.sessionLoop(ctx) })
	m.loops.Go(func() { m.claimLoop(ctx) })
	r.work.Go(m.loops.Wait)
}

// wakeLoops makes the loops look at the state again.
func (m *membership) wakeLoops() {
	wake(m.announce)
	wake(m.check)
}

// noteDenial has the claim made again after Consul has denied a write. A token that can
// still read would otherwise leave this broker looking fit to be the controller.
func (r *Registry) noteDenial(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.membership; m != nil && denied(err) {
		m.writeDenied = true
		m.wakeLoops()
	}
}

func (r *Registry) Leave(done func()) {
	r.mu.Lock()
	m := r.membership
	r.mu.Unlock()
	if m == nil {
		done()
		return
	}
	m.stop()
	r.background(func() {
		defer done()
		m.loops.Wait()
		err := r.attempt(r.ctx, time.Second, func(ctx context.Context) error {
			if session, _ := r.session(); session != "" {
				if _, err := r.client.Session().Destroy(session, writing(ctx)); err != nil {
					return err
				}
			}
			return m.services.deregisterAll(ctx)
		})
		if err != nil {
			r.log.Debug("left this broker's Consul session to run out", "error", err)
		}
	})
}

func (m *membership) claimLoop(ctx context.Context) {
	r, claims := m.registry, growingTimeout{least: requestTimeout, most: time.Minute}
	var delay retryDelay
	for {
		r.mu.Lock()
		held := r.seen != nil && r.seen.err == nil && !m.writeDenied && reflect.DeepEqual(r.state().Self, &m.member)
		skipClaim := held || r.seen != nil && r.seen.err != nil
		if held {
			m.claimErr = nil
			claims.reset()
		}
		r.mu.Unlock()
		wait := watchWait
		if !skipClaim {
			err := claims.attempt(ctx, r, m.claim)
			if ctx.Err() != nil {
				return
			}
			inUse, final := errors.AsType[*registry.NodeInUseError](err)
			r.mu.Lock()
			m.claimErr, m.writeDenied = err, m.writeDenied && err != nil
			if final {
				m.refused = inUse
			}
			r.mu.Unlock()
			r.publish()
			switch {
			case final:
				return
			case err != nil:
				// A new leader of Consul starts each session's time afresh, so the wait for another holder does too.
				wait, m.other = delay.next(longestDelay), messages.UUID{}
			default:
				delay = retryDelay{}
			}
		}
		if !pause(ctx, wait, m.check) {
			return
		}
	}
}

// claim makes one attempt to hold the node ID.
func (m *membership) claim(ctx context.Context) error {
	r := m.registry
	if err := m.ensureSession(ctx); err != nil {
		return err
	}
	session, member := r.session()
	for {
		acquired, err := r.acquire(ctx, membersPrefix+strconv.Itoa(int(member.Node)), session, member)
		if err != nil {
			return err
		}
		if acquired {
			m.other = messages.UUID{}
			return nil
		}
		seen, err := r.readMembers(ctx)
		if err != nil {
			return err
		}
		switch holder := seen.holder(member.Node); {
		case holder.member == nil:
			// The key is in its lock delay.
			if !pause(ctx, 2*time.Millisecond, nil) {
				return ctx.Err()
			}
		case holder.member.Incarnation == member.Incarnation:
			// The claim is of an earlier session of this process.
			if _, err := r.client.Session().Destroy(holder.session, writing(ctx)); err != nil {
				return err
			}
		default:
			return m.awaitHolder(*holder.member)
		}
	}
}

func (m *membership) awaitHolder(holder registry.Member) error {
	if m.other != holder.Incarnation {
		m.other, m.otherSince = holder.Incarnation, time.Now()
		m.registry.log.Warn("another broker holds this node ID; waiting to see whether it has died",
			"node", holder.Node, "holder", holder.PeerAddress, "wait", holderWait)
	}
	if time.Since(m.otherSince) < holderWait {
		return nil
	}
	return &registry.NodeInUseError{Holder: holder}
}

func (r *Registry) acquire(ctx context.Context, key, session string, member registry.Member) (bool, error) {
	value, err := registry.EncodeStored(member)
	if err != nil {
		return false, err
	}
	acquired, _, err := r.client.KV().Acquire(&api.KVPair{Key: r.prefix + key, Value: value, Session: session}, writing(ctx))
	return acquired, err
}

func (r *Registry) Lock(reply func(error)) {
	answer := func(err error) {
		r.noteDenial(err)
		reply(err)
	}
	r.request(answer, func(ctx context.Context) error {
		session, member := r.session()
		if session == "" {
			return errNoClaim
		}
		for {
			if acquired, err := r.acquire(ctx, lockKey, session, member); acquired || err != nil {
				return err
			}
			// A refusal with no holder is the lock delay, whose end no watch reports.
			pair, _, err := r.client.KV().Get(r.prefix+lockKey, reading(ctx))
			if err != nil || pair != nil && pair.Session != "" {
				return err
			}
			if !pause(ctx, 2*time.Millisecond, nil) {
				return errDelayed
			}
		}
	})
}

func (r *Registry) Unlock(reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
		session, _ := r.session()
		if session == "" {
			return nil
		}
		_, _, err := r.client.KV().Release(&api.KVPair{Key: r.prefix + lockKey, Session: session}, writing(ctx))
		return err
	})
}

const (
	// sessionTTL is the least that Consul allows. It ends a session up to twice as long
	// after the last renewal.
	sessionTTL = 10 * time.Second
	// renewInterval leaves room for several renewals to fail.
	renewInterval = sessionTTL / 5
)

func (r *Registry) session() (string, registry.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.membership == nil {
		return "", registry.Member{}
	}
	return r.membership.session, r.membership.member
}

// sessionLoop renews the session, which Consul's leader does in its memory alone. The
// watch shows when one has ended, and claimLoop then makes another.
func (m *membership) sessionLoop(ctx context.Context) {
	r := m.registry
	for pause(ctx, renewInterval, nil) {
		err := r.attempt(ctx, requestTimeout, func(ctx context.Context) error {
			_, err := r.renew(ctx)
			return err
		})
		if err != nil {
			r.log.Debug("could not renew this broker's Consul session", "error", err)
			r.noteDenial(err)
		}
	}
}

// renew reports whether this process has a session.
func (r *Registry) renew(ctx context.Context) (bool, error) {
	session, _ := r.session()
	if session == "" {
		return false, nil
	}
	entry, _, err := r.client.Session().Renew(session, writing(ctx))
	return entry != nil, err
}

func (m *membership) ensureSession(ctx context.Context) error {
	r := m.registry
	if alive, err := r.renew(ctx); alive || err != nil {
		return err
	}
	// A session on checks would depend on one agent, and on that agent's disk. This call
	// sends an empty NodeChecks, and not the deprecated Checks.
	session, _, err := r.client.Session().CreateNoChecks(&api.SessionEntry{
		Name: m.services.id(BrokerService), TTL: sessionTTL.String(), Behavior: api.SessionBehaviorDelete,
		// Zero would mean Consul's default of 15 s. Fenced writes need no delay.
		LockDelay: time.Millisecond,
	}, writing(ctx))
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m.session = session
	return nil
}

func (r *Registry) Evict(incarnation messages.UUID, reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
		seen, _, err := r.readState(reading(ctx))
		if err != nil {
			return err
		}
		for _, held := range append(seen.members, seen.lock) {
			if held.member != nil && held.member.Incarnation == incarnation {
				_, err := r.client.Session().Destroy(held.session, writing(ctx))
				return err
			}
		}
		return nil
	})
}
