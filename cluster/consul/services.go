package consul

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages"
)

const (
	// checkTTL is how long a broker that has stalled keeps the lock.
	checkTTL = 2 * time.Second
	// beatInterval leaves room for several beats to come late.
	beatInterval = checkTTL / 5
)

// services is one process's entries in Consul's catalog. Their IDs name the
// incarnation, because a restart that reused the checks of the dead process would
// keep its session, and its lock, alive.
type services struct {
	registry *Registry
	member   messages.Member

	// mu keeps a withdrawal apart from a registration.
	mu sync.Mutex
	// controller is true if the controller's service may be registered.
	controller bool
}

func (s *services) id(service string) string {
	return fmt.Sprintf("%s:%s:%d:%s", service, s.registry.cluster, s.member.Node, s.member.Incarnation)
}

func (m *membership) keepServices(ctx context.Context) {
	// A beat that hangs holds up those of the next session, so its timeout grows only a little.
	r, beats := m.registry, patience{least: checkTTL, most: 3 * checkTTL}
	var (
		last time.Time
		led  bool
	)
	for pause(ctx, time.Until(last.Add(beatInterval)), m.beat) {
		r.mu.Lock()
		announced := m.session != ""
		leads := announced && r.seen != nil && r.seen.lock.session == m.session
		r.mu.Unlock()
		if leads == led && time.Since(last) < beatInterval {
			continue
		}
		last, led = time.Now(), leads
		if !announced {
			continue
		}
		// A failure ends the session if it lasts, and the claim reports that.
		if err := beats.attempt(ctx, r, func(ctx context.Context) error { return m.services.beat(ctx, leads) }); err != nil {
			r.log.Debug("could not renew a health check", "error", err)
		}
	}
}

func (s *services) beat(ctx context.Context, leads bool) error {
	if err := s.pass(ctx, BrokerService); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !leads {
		return s.resign(ctx)
	}
	if s.controller && s.pass(ctx, ControllerService) == nil {
		return nil
	}
	s.controller = true
	_, err := s.register(ctx, ControllerService)
	return err
}

func (s *services) pass(ctx context.Context, service string) error {
	return s.registry.client.Agent().UpdateTTLOpts(s.id(service)+":ttl", "", api.HealthPassing, reading(ctx))
}

// renew registers the broker's service afresh, and gives the IDs of its checks. An
// agent would not repeat what it believes the servers have, and after a rollback
// they may not.
func (s *services) renew(ctx context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.deregister(ctx, s.id(BrokerService)); err != nil {
		return nil, err
	}
	return s.register(ctx, BrokerService)
}

func (s *services) register(ctx context.Context, service string) (checks []string, err error) {
	r, id := s.registry, s.id(service)
	registration := &api.AgentServiceRegistration{
		ID: id, Name: service, Tags: []string{r.cluster},
		Meta: map[string]string{
			"cluster": r.cluster, "node": strconv.Itoa(int(s.member.Node)), "incarnation": s.member.Incarnation.String(),
			"rack": s.member.Rack, "peer": s.member.PeerAddress,
		},
		// A session cannot be bound to a check that has yet to pass.
		Checks: api.AgentServiceChecks{
			{CheckID: id + ":ttl", Name: "broker is running", TTL: checkTTL.String(), Status: api.HealthPassing, DeregisterCriticalServiceAfter: "1m"},
			{CheckID: id + ":tcp", Name: "peer port is open", TCP: s.member.PeerAddress, Interval: "1s", Timeout: "2s", Status: api.HealthPassing},
		},
	}
	if len(s.member.Endpoints) > 0 {
		registration.Address, registration.Port = s.member.Endpoints[0].Host, int(s.member.Endpoints[0].Port)
	}
	err = r.client.Agent().ServiceRegisterOpts(registration, api.ServiceRegisterOpts{}.WithContext(ctx))
	return []string{id + ":ttl", id + ":tcp"}, err
}

func (s *services) deregister(ctx context.Context, id string) error {
	agent := s.registry.client.Agent()
	err := agent.ServiceDeregisterOpts(id, reading(ctx))
	if _, answered := errors.AsType[api.StatusError](err); !answered {
		return err
	}
	// Releases of Consul differ in how they refuse to remove what is not there.
	_, _, lookup := agent.Service(id, (&api.QueryOptions{}).WithContext(ctx))
	if status, ok := errors.AsType[api.StatusError](lookup); ok && status.Code == http.StatusNotFound {
		return nil
	}
	return err
}

// resign is called with mu held.
func (s *services) resign(ctx context.Context) error {
	if !s.controller {
		return nil
	}
	err := s.deregister(ctx, s.id(ControllerService))
	s.controller = err != nil
	return err
}

func (s *services) withdraw(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.resign(ctx), s.deregister(ctx, s.id(BrokerService)))
}

// others lists what other incarnations of this node have on the agent.
func (s *services) others(ctx context.Context) (ids []string, err error) {
	all, err := s.registry.client.Agent().ServicesWithFilterOpts("", (&api.QueryOptions{}).WithContext(ctx))
	for _, id := range slices.Sorted(maps.Keys(all)) {
		service := all[id]
		ours := (service.Service == BrokerService || service.Service == ControllerService) &&
			service.Meta["cluster"] == s.registry.cluster && service.Meta["node"] == strconv.Itoa(int(s.member.Node))
		if ours && service.Meta["incarnation"] != s.member.Incarnation.String() {
			ids = append(ids, id)
		}
	}
	return ids, err
}
