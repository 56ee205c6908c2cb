//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/client/discovery"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const evicted = "took the lock from the controller"

// startLedByFirst starts a load on brokers of which the first is the controller and leads every partition.
func startLedByFirst(t *testing.T, c *rig.Cluster) *load {
	c.Brokers[0].Start()
	l := (&fixture{t, c.Start()}).startLoad(3, 2)
	l.leadFrom(c.Brokers[0])
	return l
}

// logged counts a text in the logs of all brokers.
func (s *fixture) logged(text string) (count int) {
	for _, b := range s.Brokers {
		count += strings.Count(b.Log(), text)
	}
	return count
}

// awaitEviction shows that the lock did not have to wait for the session's TTL.
func (s *fixture) awaitEviction(before int) {
	s.t.Helper()
	rig.Eventually(s.t, "an eviction", func() error {
		if s.logged(evicted) == before {
			return errors.New("no log tells of one")
		}
		return nil
	})
}

// expectDiscovery waits until Consul names exactly these brokers to a client.
func (s *fixture) expectDiscovery(config discovery.ConsulConfig, brokers ...*rig.Broker) {
	s.t.Helper()
	consul, err := discovery.NewConsul(config)
	rig.Check(s.t, err)
	want := slices.Sorted(slices.Values((&rig.Cluster{Brokers: brokers}).Addrs()))
	rig.Eventually(s.t, "discovery", func() error {
		got, err := consul.Brokers(s.t.Context())
		slices.Sort(got)
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("got %q, want %q", got, want)
		}
		return err
	})
}

// Every token here has the policy of docs/security.md and no more.
func TestControllerWhoseTokenIsDeleted(t *testing.T) {
	t.Parallel()
	consul, admin := rig.StartConsulWithACLs(t)
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: consul})
	folder, tokens := t.TempDir(), map[*rig.Broker]*api.ACLToken{}
	issue := func(b *rig.Broker) (file string) {
		file, tokens[b] = filepath.Join(folder, fmt.Sprint(b.ID)), rig.ConsulToken(t, admin, rig.ManualsPolicy(t, "troupe.hcl"))
		rig.Check(t, os.WriteFile(file, []byte(tokens[b].SecretID+"\n"), 0o600))
		return file
	}
	revoke := func(token *api.ACLToken) {
		_, err := admin.ACL().TokenDelete(token.AccessorID, nil)
		rig.Check(t, err)
	}
	for _, b := range c.Brokers {
		b.Env = append(b.Env, "CONSUL_HTTP_TOKEN_FILE="+issue(b))
	}
	l, first := startLedByFirst(t, c), c.Brokers[0]

	// A token that is replaced in its file before it is deleted costs nothing.
	for _, b := range c.Brokers {
		old := tokens[b]
		issue(b)
		revoke(old)
		b.AwaitLog("read a new Consul token")
	}
	l.awaitControl()
	if terms := l.logged("is now the controller"); terms != 1 {
		t.Errorf("there were %d terms", terms)
	}

	revoke(tokens[first])
	first.Kill()
	l.progress()
	l.awaitEviction(0)
	issue(first)
	l.heal()

	// A controller that runs on without a token says why, and loses the lock.
	second, evictions := l.controller(), l.logged(evicted)
	revoke(tokens[second])
	second.AwaitLog("denies access")
	l.awaitEviction(evictions)
	issue(second)
	second.AwaitLog("the registry is back")
	l.verify()
	reader := rig.ConsulToken(t, admin, rig.ManualsPolicy(t, "troupe-discovery.hcl"))
	l.expectDiscovery(discovery.ConsulConfig{Address: consul.Addr, Token: reader.SecretID}, c.Brokers...)
}

// relay passes connections on until it is cut, which breaks those that it has.
func relay(t *testing.T, from, to string) (cut func()) {
	listener, err := net.Listen("tcp", from)
	rig.Check(t, err)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			defer func() { _ = near.Close() }()
			far, err := net.Dial("tcp", to)
			if err != nil {
				continue
			}
			defer func() { _ = far.Close() }()
			go func() { _, _ = io.Copy(far, near) }()
			go func() { _, _ = io.Copy(near, far) }()
		}
	}()
	cut = func() { _ = listener.Close() }
	t.Cleanup(cut)
	return cut
}

func TestControllerWhoseAgentIsCutOff(t *testing.T) {
	t.Parallel()
	// The server gossips at the address that it advertises, but takes calls at another.
	// With the relay between the two cut, its agent still counts as alive.
	server := rig.StartConsul(t, rig.ConsulConfig{Durable: true, Settings: map[string]any{"serf_lan": "127.0.0.2", "advertise_addr": "127.0.0.2"}})
	cut := relay(t, fmt.Sprint("127.0.0.2:", server.RPCPort), fmt.Sprint("127.0.0.1:", server.RPCPort))
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: server})
	first := c.Brokers[0]
	first.UseConsul(server.StartClient())
	l := startLedByFirst(t, c)

	cut()
	first.Kill()
	l.progress()
	l.awaitEviction(0)
	first.UseConsul(server)
	l.verify()
}

func TestBrokersWithOnlyALoadBalancerBeforeTheServers(t *testing.T) {
	t.Parallel()
	servers := rig.StartConsulServers(t, 3)
	var turn, healthy atomic.Int32
	healthy.Store(3)
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", servers[turn.Add(1)%healthy.Load()].Addr
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(balancer.Close)
	front := discovery.ConsulConfig{Address: balancer.URL}
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: &rig.Consul{Addr: balancer.URL}})
	l, first := startLedByFirst(t, c), c.Brokers[0]
	l.expectDiscovery(front, c.Brokers...)

	healthy.Store(2)
	servers[2].Kill()
	l.awaitControl()
	first.Kill()
	l.progress()
	l.expectDiscovery(front, c.Brokers[1:]...)
	l.heal()
	l.expectDiscovery(front, c.Brokers...)

	healthy.Store(1)
	servers[1].Kill()
	first.AwaitLog("lost their quorum")
	l.verify()
}

func TestReleaseAndNewBrokersShareTheLock(t *testing.T) {
	t.Parallel()
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3})
	first, second, third := c.Brokers[0], c.Brokers[1], c.Brokers[2]
	current := first.Command[0]
	first.Command[0], second.Command[0] = rig.ReleasePath(t), rig.ReleasePath(t)
	l := startLedByFirst(t, c)

	// Each controller in turn is killed, whichever its release, and comes back upgraded.
	for _, b := range []*rig.Broker{first, second, third} {
		victim := l.controller()
		victim.Kill()
		l.progress()
		if b != victim {
			l.heal()
			rig.Check(t, b.Stop())
		}
		b.Command[0] = current
		l.heal()
		l.expectDiscovery(discovery.ConsulConfig{Address: c.Consul.Addr}, c.Brokers...)
	}
	l.verify()

	consul, err := api.NewClient(&api.Config{Address: c.Consul.Addr})
	rig.Check(t, err)
	rig.Eventually(t, "an instance for each broker, and one for the controller", func() error {
		services, err := consul.Agent().Services()
		if err == nil && len(services) != len(c.Brokers)+1 {
			err = fmt.Errorf("the agent has %v", services)
		}
		return err
	})
}
