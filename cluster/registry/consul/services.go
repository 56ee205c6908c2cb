package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/registry"
)

// servicesInterval is how often a broker checks that the catalog lists it rightly.
const servicesInterval = 10 * time.Second

// services is one broker's entries in Consul's catalog, by which clients find it. No
// session depends on them. Their IDs stay the same across restarts, so a crash leaves
// nothing behind that would need the agent's own token to remove.
//
// Behind a load balancer each request may reach another agent, and only the agent that
// has an entry can change it. So changes are repeated until the catalog shows them.
type services struct {
	registry *Registry
	member   registry.Member

	// registered has the token with which this process last registered each service.
	// An agent goes on using that token for the service's check.
	registered map[string]string
}

func (s *services) id(service string) string {
	return fmt.Sprintf("%s:%s:%d", service, s.registry.cluster, s.member.Node)
}

func (m *membership) servicesLoop(ctx context.Context) {
	r, attempts := m.registry, growingTimeout{least: requestTimeout, most: time.Minute}
	var (
		due         time.Time
		delay       retryDelay
		led, warned bool
	)
	for pause(ctx, watchWait, m.announce) {
		r.mu.Lock()
		// Only the holder of the node ID may touch its entries.
		held := r.seen != nil && r.state().Self != nil
		leads := held && r.seen.lock.session == m.session
		r.mu.Unlock()
		if !held || leads == led && time.Now().Before(due) {
			continue
		}
		if leads != led {
			led, delay = leads, retryDelay{}
		}
		upToDate := false
		err := attempts.attempt(ctx, r, func(ctx context.Context) error {
			broker, brokerErr := m.services.reconcile(ctx, BrokerService, true)
			controller, controllerErr := m.services.reconcile(ctx, ControllerService, leads)
			upToDate = broker && controller
			return cmp.Or(brokerErr, controllerErr)
		})
		if err != nil && !warned && ctx.Err() == nil {
			r.log.Warn("could not update this broker's services in Consul; clients that ask Consul may not find it", "error", err)
		}
		warned = err != nil
		if upToDate {
			due, delay = time.Now().Add(servicesInterval), retryDelay{}
		} else {
			due = time.Now().Add(delay.next(servicesInterval))
			// A load balancer may pick an agent only once for each connection.
			r.http.CloseIdleConnections()
		}
	}
}

// reconcile brings this node's instances of a service nearer to what is wanted, and
// reports whether they needed no change.
func (s *services) reconcile(ctx context.Context, service string, wanted bool) (upToDate bool, err error) {
	r, want := s.registry, s.registration(service)
	entries, _, err := r.client.Health().Service(service, r.cluster, false, reading(ctx))
	if err != nil {
		return false, err
	}
	var (
		listed, outdated bool
		unwanted         []string
	)
	for _, entry := range entries {
		switch got := entry.Service; {
		case got == nil || got.Meta["node"] != want.Meta["node"] || slices.ContainsFunc(entry.Checks, agentIsDown):
		case !wanted || got.ID != want.ID:
			unwanted = append(unwanted, got.ID)
		case got.Address == want.Address && got.Port == want.Port && maps.Equal(got.Meta, want.Meta):
			listed = true
		case entry.Checks.AggregatedStatus() == api.HealthPassing:
			outdated = true
		}
	}
	for _, id := range unwanted {
		err = errors.Join(err, s.deregister(ctx, id))
	}
	token := r.transport.currentToken()
	if with, known := s.registered[service]; !wanted || listed && !outdated && known && with == token {
		return len(unwanted) == 0, err
	}
	if failure := r.client.Agent().ServiceRegisterOpts(want, api.ServiceRegisterOpts{}.WithContext(ctx)); failure != nil {
		return false, errors.Join(err, failure)
	}
	s.registered[service] = token
	return false, err
}

func agentIsDown(check *api.HealthCheck) bool {
	return check != nil && check.CheckID == "serfHealth" && check.Status == api.HealthCritical
}

func (s *services) registration(service string) *api.AgentServiceRegistration {
	cluster, id := s.registry.cluster, s.id(service)
	registration := &api.AgentServiceRegistration{
		ID: id, Name: service, Tags: []string{cluster},
		Meta: map[string]string{"cluster": cluster, "node": strconv.Itoa(int(s.member.Node)), "rack": s.member.Rack, "peer": s.member.PeerAddress},
		// A TTL check would make the agent replace a file at each renewal.
		Checks: api.AgentServiceChecks{{
			CheckID: id + ":tcp", Name: "peer port is open", TCP: s.member.PeerAddress, Interval: "1s", Timeout: "2s",
			Status: api.HealthPassing, DeregisterCriticalServiceAfter: "1m",
		}},
	}
	if len(s.member.Endpoints) > 0 {
		registration.Address, registration.Port = s.member.Endpoints[0].Host, int(s.member.Endpoints[0].Port)
	}
	return registration
}

func (s *services) deregister(ctx context.Context, id string) error {
	err := s.registry.client.Agent().ServiceDeregisterOpts(id, reading(ctx))
	// Releases of Consul differ in how they refuse to remove what the agent does not have.
	if status := statusOf(err); status == http.StatusNotFound || status == http.StatusInternalServerError {
		return nil
	}
	return err
}

// deregisterAll must not run beside servicesLoop.
func (s *services) deregisterAll(ctx context.Context) (err error) {
	for service := range s.registered {
		err = errors.Join(err, s.deregister(ctx, s.id(service)))
	}
	return err
}
