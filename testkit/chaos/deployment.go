package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/troupe-mq/troupe/testkit/chaos/internal/proxy"
	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const brokerCount = 3

// The parties that are not brokers.
const (
	clients proxy.Party = "the clients"
	consul  proxy.Party = "Consul"
)

// deployment is three brokers and a Consul, with a proxy on every link. Only the test's own queries go to a
// broker directly.
type deployment struct {
	t       rig.T
	cluster *rig.Cluster
	network *proxy.Network
	brokers []*broker
}

type broker struct {
	*rig.Broker
	party proxy.Party
	// routes are its advertised addresses, the clients' first. They are open only while
	// it runs, because peers and Consul take a refused connection as a sign of death.
	routes    []proxy.Route
	listeners []net.Listener
	pid       atomic.Int64
	// starting is true from a launch until it has been seen ready.
	starting bool
}

func deploy(t rig.T, folder string) *deployment {
	settings := append(workload.BrokerSettings(), "replica.lag.time.max.ms=3000", "leader.imbalance.check.interval.seconds=7",
		"log.flush.offset.checkpoint.interval.ms=5000")
	server := rig.StartConsul(t, rig.ConsulConfig{Durable: true})
	s := &deployment{t: t, network: proxy.New(), cluster: rig.NewTroupe(t, rig.TroupeConfig{Brokers: brokerCount, Consul: server, Settings: settings})}
	for _, process := range s.cluster.Brokers {
		b := &broker{Broker: process, party: proxy.Party(fmt.Sprint("broker ", process.ID))}
		b.routes = []proxy.Route{
			{Listen: rig.FreeAddr(t), Target: b.Addr, To: b.party, From: func(net.Conn) proxy.Party { return clients }},
			{Listen: rig.FreeAddr(t), Target: b.PeerAddr, To: b.party, From: s.dialler},
		}
		agent := s.open(proxy.Route{Listen: rig.FreeAddr(t), Target: server.Addr, To: consul, From: func(net.Conn) proxy.Party { return b.party }})
		b.Dir = filepath.Join(folder, fmt.Sprint("broker-", b.ID))
		// The last of a repeated flag counts.
		b.Command = append(b.Command, "--data-dir", b.Dir, "--consul", agent.Addr().String(),
			"--advertise", b.routes[0].Listen, "--peer-advertise", b.routes[1].Listen)
		s.brokers = append(s.brokers, b)
		t.Cleanup(func() {
			_ = agent.Close()
			b.closeListeners()
			if t.Failed() {
				rig.Check(t, os.WriteFile(b.Dir+".log", []byte(b.Log()), 0o644))
			}
		})
	}
	for _, b := range s.brokers {
		s.launch(b)
	}
	s.cluster.Start()
	s.awaitReady()
	return s
}

func (s *deployment) open(route proxy.Route) net.Listener {
	listener, err := s.network.Open(route)
	rig.Check(s.t, err)
	return listener
}

// dialler names whoever connected to a peer port: a broker, or Consul's health check.
func (s *deployment) dialler(conn net.Conn) proxy.Party {
	var pids []int
	for _, b := range s.brokers {
		pids = append(pids, int(b.pid.Load()))
	}
	index, err := proxy.Dialler(conn, pids)
	if err != nil {
		s.t.Errorf("find who dialled a peer port: %v", err)
	}
	if index < 0 {
		return consul
	}
	return s.brokers[index].party
}

func (s *deployment) launch(b *broker) {
	for _, route := range b.routes {
		b.listeners = append(b.listeners, s.open(route))
	}
	b.Launch()
	b.pid.Store(int64(b.PID()))
	b.starting = true
}

func (b *broker) closeListeners() {
	for _, listener := range b.listeners {
		_ = listener.Close()
	}
	b.listeners = nil
}

func (s *deployment) bootstrap() (addrs []string) {
	for _, b := range s.brokers {
		addrs = append(addrs, b.routes[0].Listen)
	}
	return addrs
}

// controller returns the controller that the first broker to answer knows of, or nil.
func (s *deployment) controller() *broker {
	for _, b := range s.brokers {
		if !b.Running() || b.Paused() || b.starting {
			continue
		}
		if metadata, err := b.Metadata(); err == nil && metadata.ControllerID > 0 {
			return s.brokers[metadata.ControllerID-1]
		}
	}
	return nil
}

// peers returns the other brokers.
func (s *deployment) peers(of *broker) (parties []proxy.Party) {
	for _, b := range s.brokers {
		if b != of {
			parties = append(parties, b.party)
		}
	}
	return parties
}

func (s *deployment) awaitReady() {
	for _, b := range s.brokers {
		if b.starting {
			b.AwaitReady()
			b.starting = false
		}
	}
}
