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
)

// claimPatience is how long another holder of the node ID gets to turn out dead.
// Consul takes up to 6.5 s to notice when a broker's agent died with it.
const claimPatience = 8 * time.Second

var (
	errNoClaim = errors.New("this broker does not hold its node ID")
	errDelayed = errors.New("the lock has only just been freed")
)

// membership keeps one process's services, session and claim alive.
type membership struct {
	registry *Registry
	stop     context.CancelFunc
	loops    sync.WaitGroup
	// beat and check wake the two loops.
	beat, check chan struct{}
	services    services

	// Guarded by the registry's mu.
	member  messages.Member
	session string
	// trouble is why the last attempt to claim failed, and refused why none will follow.
	trouble, refused error

	// These belong to keepClaim.
	// claimedAt is Consul's index of the last claim that succeeded, or 0.
	claimedAt  uint64
	rival      messages.UUID
	rivalSince time.Time
}

// Join implements [messages.Registry].
func (r *Registry) Join(member messages.Member) {
	r.mu.Lock()
	defer r.startWatching()
	defer r.mu.Unlock()
	if m := r.membership; m != nil {
		m.member = member
		m.review()
		return
	}
	if r.closed {
		return
	}
	ctx, stop := context.WithCancel(r.ctx)
	m := &membership{
		registry: r, stop: stop, member: member, beat: make(chan struct{}, 1), check: make(chan struct{}, 1),
		services: services{registry: r, member: member},
	}
	r.membership = m
	m.loops.Go(func() { m.keepServices(ctx) })
	m.loops.Go(func() { m.keepClaim(ctx) })
	r.work.Go(m.loops.Wait)
}

// review makes both loops look at the state again.
func (m *membership) review() {
	nudge(m.beat)
	nudge(m.check)
}

// Leave implements [messages.Registry].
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
			return m.services.withdraw(ctx)
		})
		if err != nil {
			r.log.Debug("left the health checks to end this broker's Consul session", "error", err)
		}
	})
}

// Evict implements [messages.Registry].
func (r *Registry) Evict(incarnation messages.UUID, reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
		pairs, _, err := r.client.KV().List(r.prefix+statePrefix, reading(ctx))
		if err != nil {
			return err
		}
		seen, err := r.parseState(pairs)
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

func (r *Registry) session() (string, messages.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.membership == nil {
		return "", messages.Member{}
	}
	return r.membership.session, r.membership.member
}

func (m *membership) keepClaim(ctx context.Context) {
	r, claims := m.registry, patience{least: requestTimeout, most: time.Minute}
	for {
		r.mu.Lock()
		held := r.seen != nil && r.seen.err == nil && reflect.DeepEqual(r.state().Self, &m.member)
		settled := held || r.seen != nil && r.seen.err != nil
		r.mu.Unlock()
		if held {
			claims.reset()
		}
		wait := watchWait
		if !settled {
			err := claims.attempt(ctx, r, m.claim)
			if ctx.Err() != nil {
				return
			}
			inUse, final := errors.AsType[*messages.NodeInUseError](err)
			r.mu.Lock()
			if m.trouble = err; final {
				m.refused = inUse
			}
			r.mu.Unlock()
			r.publish()
			if final {
				return
			}
			wait = retryDelay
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
	// Only what was there before the first claim is left over. Anything later may be a
	// successor's, whose session would end with its service.
	var (
		leftOver []string
		sweepErr error
	)
	if m.claimedAt == 0 {
		leftOver, sweepErr = m.services.others(ctx)
	}
	for {
		acquired, err := r.acquire(ctx, membersPrefix+strconv.Itoa(int(member.Node)), session, member)
		if err != nil {
			return err
		}
		seen, err := r.readMembers(ctx)
		if err != nil {
			return err
		}
		holder := seen.holder(member.Node)
		switch {
		case acquired:
			m.claimedAt, m.rival = max(holder.index, 1), messages.UUID{}
			for _, id := range leftOver {
				sweepErr = errors.Join(sweepErr, m.services.deregister(ctx, id))
			}
			if sweepErr != nil {
				r.log.Debug("left an earlier incarnation's services for Consul to remove", "error", r.explain(sweepErr))
			}
			return nil
		case holder.member == nil:
			// The key is in its lock delay.
			if !pause(ctx, 2*time.Millisecond, nil) {
				return ctx.Err()
			}
		case m.supersedes(member, holder):
			if _, err := r.client.Session().Destroy(holder.session, writing(ctx)); err != nil {
				return err
			}
		default:
			return m.contest(*holder.member)
		}
	}
}

// supersedes reports whether a claim is known to be left over from the past.
func (m *membership) supersedes(member messages.Member, holder holding) bool {
	if holder.member.Incarnation == member.Incarnation {
		return true
	}
	if m.claimedAt == 0 {
		// The data folder's lock shows that an earlier run on this disk has ended.
		return holder.member.Disk == member.Disk
	}
	// Only a Consul that was rolled back can show a claim older than our own.
	return holder.index < m.claimedAt
}

func (m *membership) contest(holder messages.Member) error {
	if m.rival != holder.Incarnation {
		m.rival, m.rivalSince = holder.Incarnation, time.Now()
		m.registry.log.Warn("another broker holds this node ID; waiting to see whether it has died",
			"node", holder.Node, "holder", holder.PeerAddress, "wait", claimPatience)
	}
	if time.Since(m.rivalSince) < claimPatience {
		return nil
	}
	return &messages.NodeInUseError{Holder: holder}
}

func (m *membership) ensureSession(ctx context.Context) error {
	r := m.registry
	if session, _ := r.session(); session != "" {
		entry, _, err := r.client.Session().Info(session, reading(ctx))
		if entry != nil || err != nil {
			return err
		}
	}
	checks, err := m.services.renew(ctx)
	if err != nil {
		return err
	}
	session, _, err := r.client.Session().Create(&api.SessionEntry{
		Name: m.services.id(BrokerService), Checks: append(checks, "serfHealth"), Behavior: api.SessionBehaviorDelete,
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

func (r *Registry) acquire(ctx context.Context, key, session string, member messages.Member) (bool, error) {
	value, err := messages.EncodeStored(member)
	if err != nil {
		return false, err
	}
	acquired, _, err := r.client.KV().Acquire(&api.KVPair{Key: r.prefix + key, Value: value, Session: session}, writing(ctx))
	return acquired, err
}

// Lock implements [messages.Registry].
func (r *Registry) Lock(reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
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

// Unlock implements [messages.Registry].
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
