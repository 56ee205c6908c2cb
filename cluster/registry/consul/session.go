package consul

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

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

// Evict implements [registry.Registry].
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
