package rig

import (
	"fmt"
	"path/filepath"
	"strconv"
)

// TroupeConfig describes a cluster of troupe processes.
type TroupeConfig struct {
	// Brokers is their number. The default is 1.
	Brokers int
	// Consul is the agent that they use. Without one, a single broker runs on its
	// embedded registry, and several get a Consul in dev mode.
	Consul *Consul
	// Settings are KEY=VALUE pairs for every broker.
	Settings []string
}

// StartTroupe starts a cluster and waits until every broker is ready.
func StartTroupe(t T, config TroupeConfig) *Cluster {
	t.Helper()
	return NewTroupe(t, config).Start()
}

// NewTroupe prepares a cluster and launches no broker, so that the caller can add
// to each one's Command.
func NewTroupe(t T, config TroupeConfig) *Cluster {
	t.Helper()
	binary := TroupePath(t)
	c := &Cluster{Consul: config.Consul}
	if c.Consul == nil && config.Brokers > 1 {
		c.Consul = StartConsul(t, ConsulConfig{})
	}
	for id := 1; id <= max(config.Brokers, 1); id++ {
		b := &Broker{ID: int32(id), Addr: FreeAddr(t), HTTP: FreeAddr(t), PeerAddr: FreeAddr(t), Dir: filepath.Join(t.TempDir(), "data")}
		b.Process = NewProcess(t, fmt.Sprintf("troupe %d", id), binary, "serve",
			"--data-dir", b.Dir, "--listen", b.Addr, "--http", b.HTTP, "--node-id", strconv.Itoa(id))
		for _, setting := range config.Settings {
			b.Command = append(b.Command, "--set", setting)
		}
		if c.Consul != nil {
			b.UseConsul(c.Consul)
		}
		b.ready = func() error {
			_, err := httpGet(b.HTTP, "/readyz")
			return err
		}
		c.Brokers = append(c.Brokers, b)
	}
	return c
}

// UseConsul makes a Troupe broker part of a cluster from its next launch on.
func (b *Broker) UseConsul(consul *Consul) {
	b.Command = append(b.Command, "--consul", consul.Addr, "--peer-listen", b.PeerAddr)
}
