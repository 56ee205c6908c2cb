package rig

import (
	"os"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
)

// Broker is a Troupe or a Kafka process. It keeps its ports and its data folder
// from one launch to the next.
type Broker struct {
	*Process
	ID int32
	// Addr is the Kafka listener, as HOST:PORT.
	Addr string
	// HTTP and PeerAddr are Troupe's other listeners, as HOST:PORT.
	HTTP, PeerAddr string
	// Dir is the data folder.
	Dir string
	// Secured is the listeners that [Cluster.Secure] has added, by protocol.
	Secured map[string]string

	quorumAddr string // of a Kafka node
	ready      func() error
}

// Start launches the broker and waits until it serves clients.
func (b *Broker) Start() {
	b.t.Helper()
	b.Launch()
	b.AwaitReady()
}

// AwaitReady waits until the broker serves clients.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	b.Await("readiness", b.ready)
}

// Wipe leaves a broker that is not running with an empty disk.
func (b *Broker) Wipe() {
	b.t.Helper()
	if b.Running() {
		b.t.Fatalf("wipe %s: it is running", b.name)
	}
	Check(b.t, os.RemoveAll(b.Dir))
}

// Cluster is one or more brokers, with the IDs 1, 2 and so on.
type Cluster struct {
	Brokers []*Broker
	// Consul is nil for Kafka and for a lone Troupe broker.
	Consul *Consul
	// Authority is set by [Cluster.Secure]. The brokers trust it, and it has signed their certificate.
	Authority *securetest.Authority
}

// Start launches every broker that is not running, and waits until each is ready
// and knows of all the others.
func (c *Cluster) Start() *Cluster {
	for _, b := range c.Brokers {
		if !b.Running() {
			b.Launch()
		}
	}
	for _, b := range c.Brokers {
		b.AwaitReady()
		b.Await("the other brokers", func() error { return b.Sees(len(c.Brokers)) })
	}
	return c
}

// Broker gives the broker with that ID.
func (c *Cluster) Broker(id int32) *Broker {
	return c.Brokers[slices.IndexFunc(c.Brokers, func(b *Broker) bool { return b.ID == id })]
}

// Responsive gives the brokers that are running and not paused.
func (c *Cluster) Responsive() []*Broker {
	return slices.DeleteFunc(slices.Clone(c.Brokers), func(b *Broker) bool { return !b.Running() || b.Paused() })
}

// Addrs gives every broker's Kafka listener.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Brokers))
	for i, b := range c.Brokers {
		addrs[i] = b.Addr
	}
	return addrs
}

// Bootstrap gives a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }
