//go:build integration

package registry

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/cluster/registry/consul"
	"github.com/troupe-mq/troupe/cluster/registry/registrytest"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func consulClient(t *testing.T, server *rig.Consul) *api.Client {
	client, err := api.NewClient(&api.Config{Address: server.Addr})
	rig.Check(t, err)
	return client
}

// subject is one cluster's part of a Consul.
func subject(t *testing.T, server *rig.Consul, cluster string) registrytest.Subject {
	return registrytest.Subject{Connect: func() registrytest.Process {
		// The TCP check needs only a port that takes connections into its backlog.
		port, err := net.Listen("tcp", "127.0.0.1:0")
		rig.Check(t, err)
		registry, err := consul.Connect(consul.Config{Address: server.Addr, Cluster: cluster})
		rig.Check(t, err)
		kill := func() {
			registry.Close()
			_ = port.Close()
		}
		t.Cleanup(kill)
		expire := func() {
			client := consulClient(t, server)
			lock, _, err := client.KV().Get("troupe/"+cluster+"/state/lock", nil)
			rig.Check(t, err)
			_, err = client.Session().Destroy(lock.Session, nil)
			rig.Check(t, err)
		}
		return registrytest.Process{Registry: registry, PeerAddress: port.Addr().String(), Kill: kill, Expire: expire}
	}}
}

// The contract's tests run side by side, so this also shows that clusters can share a Consul.
func TestRegistryContract(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{})
	var clusters atomic.Int32
	registrytest.Run(t, func(t *testing.T) registrytest.Subject {
		return subject(t, server, "c"+strings.Repeat("1", int(clusters.Add(1))))
	})
}

func TestServicesFollowTheBrokers(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{})
	s, client := subject(t, server, "shop"), consulClient(t, server)
	expect := func(service string, want ...string) {
		t.Helper()
		rig.Eventually(t, service, func() error {
			entries, _, err := client.Health().Service(service, "shop", false, nil)
			var got []string
			for _, e := range entries {
				got = append(got, fmt.Sprintf("%s %s:%d %s", e.Service.Meta["node"], e.Service.Address, e.Service.Port, e.Checks.AggregatedStatus()))
			}
			if err == nil && !reflect.DeepEqual(got, want) {
				err = fmt.Errorf("got %q, want %q", got, want)
			}
			return err
		})
	}
	const one, two = "1 127.0.0.1:9092 passing", "2 127.0.0.1:9092 passing"
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	expect(consul.BrokerService, one, two)
	expect(consul.ControllerService, one)
	a.Registry.Unlock(func(error) {})
	b.Lead()
	expect(consul.ControllerService, two)
	b.Kill()
	// A restart takes over the instances that the dead process left.
	s.Drive(t).Join(2, 2, 3)
	expect(consul.BrokerService, one, two)
	expect(consul.ControllerService)
	a.Registry.Leave(func() {})
	expect(consul.BrokerService, two)
}

func TestTrimmingDeletesChunksAndDamageEndsTheLog(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{})
	d, kv := subject(t, server, "troupe").Drive(t).Join(1, 1, 1).Lead(), consulClient(t, server).KV()
	for sequence := int64(1); sequence <= 3; sequence++ {
		rig.Check(t, d.Append(registrytest.Commit(sequence, bytes.Repeat([]byte{byte(sequence)}, 300<<10), sequence != 2)))
	}
	rig.Check(t, d.Append(registrytest.Commit(4, []byte("delta"), false)))
	chunks, _, err := kv.Keys("troupe/troupe/chunks/", "", nil)
	if err != nil || len(chunks) != 2 {
		t.Fatalf("chunks: %q, %v", chunks, err)
	}
	_, err = kv.Delete(chunks[1], nil)
	rig.Check(t, err)
	if log := d.Read(); log.Head == nil || log.Snapshot != nil || log.Deltas != nil {
		t.Errorf("a log without its snapshot gave %d bytes and %d deltas", len(log.Snapshot), len(log.Deltas))
	}
}

func TestUnreachableConsulIsExplainedAndRejoined(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{})
	d := subject(t, server, "troupe").Drive(t).Join(1, 1, 1).Lead()
	rig.Check(t, d.Append(registrytest.Commit(1, []byte("image"), true)))
	server.Kill()
	d.Until("the outage", func(s registry.State) bool {
		return s.Err != nil && strings.HasPrefix(s.Err.Error(), "cannot reach Consul at "+server.Addr)
	})
	if err := d.Append(registrytest.Commit(2, []byte("delta"), false)); err == nil || errors.Is(err, registry.ErrNotWritten) {
		t.Errorf("a write in the outage: %v", err)
	}
	server.Start()
	d.Until("the empty registry", func(s registry.State) bool { return s.Self != nil && s.Head == nil })
}

func TestRollbackBringsBackNoDeadClaim(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{Durable: true})
	s := subject(t, server, "troupe")
	old := s.Drive(t).Join(1, 1, 1).Lead()
	rig.Check(t, old.Append(registrytest.Commit(1, []byte("image"), true)))
	rollBack := backUp(t, server)
	old.Kill()
	d := s.Drive(t)
	d.Evict(1)
	d.Join(1, 2, 2).Lead()
	rig.Check(t, d.Append(registrytest.Commit(2, []byte("delta"), false)))
	rollBack()
	d.Until("the claim in the old log", func(s registry.State) bool { return s.Self != nil && s.Head.Position.Sequence == 1 })
	d.Lead()
}

// backUp takes a snapshot of Consul, and gives the function that restores it.
func backUp(t *testing.T, server *rig.Consul) (rollBack func()) {
	snapshots := consulClient(t, server).Snapshot()
	stream, _, err := snapshots.Save(nil)
	rig.Check(t, err)
	var backup bytes.Buffer
	_, err = backup.ReadFrom(stream)
	rig.Check(t, errors.Join(err, stream.Close()))
	return func() { rig.Check(t, snapshots.Restore(nil, &backup)) }
}

func TestTokenComesFromTheEnvironment(t *testing.T) {
	server, admin := rig.StartConsulWithACLs(t)
	t.Setenv("CONSUL_HTTP_TOKEN", rig.ConsulToken(t, admin, rig.ManualsPolicy(t, "troupe.hcl")).SecretID)
	rig.Check(t, subject(t, server, "troupe").Drive(t).Join(1, 1, 1).Lead().Append(registrytest.Commit(1, []byte("image"), true)))

	t.Setenv("CONSUL_HTTP_TOKEN", "")
	d := subject(t, server, "troupe").Drive(t)
	d.Registry.Join(d.Member(2, 2, 2))
	d.Until("the refusal", func(s registry.State) bool {
		return s.Err != nil && strings.Contains(s.Err.Error(), "CONSUL_HTTP_TOKEN")
	})
}

func TestTLSComesFromTheEnvironment(t *testing.T) {
	server := rig.StartConsul(t, rig.ConsulConfig{})
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Addr}))
	t.Cleanup(front.Close)
	s := subject(t, &rig.Consul{Addr: front.Listener.Addr().String()}, "troupe")
	t.Setenv("CONSUL_HTTP_SSL", "true")
	untrusting := s.Drive(t)
	untrusting.Until("the refusal", func(s registry.State) bool {
		return s.Err != nil && strings.Contains(s.Err.Error(), "certificate")
	})
	untrusting.Kill()

	authority := filepath.Join(t.TempDir(), "ca.pem")
	rig.Check(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	t.Setenv("CONSUL_CACERT", authority)
	rig.Check(t, s.Drive(t).Join(1, 1, 1).Lead().Append(registrytest.Commit(1, []byte("image"), true)))
}
