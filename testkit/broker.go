package testkit

import (
	"context"
	"errors"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/messages"
)

// Broker is one broker of a [Cluster].
type Broker struct {
	cluster   *Cluster
	id        int32
	addr, dir string
	server    *process.Server // nil while the broker is down.
	isolated  bool
}

// ID returns the broker's node ID.
func (b *Broker) ID() int32 { return b.id }

// Addr returns the HOST:PORT at which clients reach the broker.
func (b *Broker) Addr() string { return b.addr }

// DataDir returns the data folder, which a test may change while the broker is down.
func (b *Broker) DataDir() string { return b.dir }

// Stop stops the broker as SIGTERM would: it hands its partitions to other brokers
// first, and closes its logs cleanly. It does nothing to a broker that is down.
func (b *Broker) Stop() {
	b.cluster.t.Helper()
	b.stop(process.HandOver)
}

// Kill stops the broker as kill -9 would: connections break, requests go unanswered,
// and the next start must recover the logs. It returns without waiting for the other
// brokers to notice.
func (b *Broker) Kill() {
	b.cluster.t.Helper()
	b.stop(process.Kill)
}

func (b *Broker) stop(mode process.StopMode) {
	b.cluster.t.Helper()
	if s := b.server; s != nil {
		b.server = nil
		if err := s.Stop(mode); err != nil {
			b.cluster.t.Fatalf("testkit: stop broker %d: %v", b.id, err)
		}
	}
}

// Restart starts the broker again, on the same folder and address, after a Stop if
// it is running. It ends any isolation. The broker's replicas may still be catching
// up when it returns.
func (b *Broker) Restart() {
	b.cluster.t.Helper()
	b.Stop()
	b.rejoin()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	s, err := process.Start(ctx, b.config())
	if err != nil {
		b.cluster.t.Fatalf("testkit: restart broker %d: %v", b.id, err)
	}
	b.server = s
	b.cluster.awaitAllActive()
}

// Isolate cuts the broker off from the other brokers, in both directions. Clients
// still reach it, and it still believes that it leads its partitions. The others
// give up on it after broker.session.timeout.ms; Isolate does not wait for that.
func (b *Broker) Isolate() {
	b.cluster.t.Helper()
	b.cluster.links.cut(b.id, b.running().Info().Peer)
	b.isolated = true
}

// Reconnect undoes Isolate.
func (b *Broker) Reconnect() {
	b.cluster.t.Helper()
	b.rejoin()
	b.cluster.awaitAllActive()
}

func (b *Broker) rejoin() {
	b.cluster.links.heal(b.id)
	b.isolated = false
}

// PanicReplica makes the actor of one of the broker's replicas panic, as a bug would.
// Its supervisor restarts it, and requests that wait on it get a retriable error.
func (b *Broker) PanicReplica(topic string, partition int32) {
	b.cluster.t.Helper()
	n := b.running().Node()
	if t := n.View().Topic(topic); t != nil {
		if replica, ok := n.Replica(messages.PartitionID{Topic: t.ID, Index: partition}).(*stage.Ref); ok {
			replica.Do(func() { panic("testkit: an injected panic") })
			return
		}
	}
	b.cluster.t.Fatalf("testkit: broker %d has no replica of %s", b.id, messages.PartitionName(topic, partition))
}

func (b *Broker) running() *process.Server {
	b.cluster.t.Helper()
	if b.server == nil {
		b.cluster.t.Fatalf("testkit: broker %d is down", b.id)
	}
	return b.server
}

// connected reports whether the broker runs and takes part in the cluster.
func (b *Broker) connected() bool { return b.server != nil && !b.isolated }

func (c *Cluster) awaitAllActive() {
	c.t.Helper()
	c.await("wait for the brokers to meet", func() error {
		if !process.AllActive(c.servers((*Broker).connected)) {
			return errors.New("one of them does not see another as active")
		}
		return nil
	})
}

// HTTP gives each broker an HTTP port on loopback, with the web console, its API and
// the metrics. [Broker.URL] says where.
func HTTP() Option { return func(o *options) { o.http = anyPort } }

// URL returns the address of a running broker's HTTP port, such as
// "http://127.0.0.1:40123". It changes at a restart. The cluster needs the [HTTP] option.
func (b *Broker) URL() string {
	b.cluster.t.Helper()
	info := b.running().Info()
	if info.HTTP == "" {
		b.cluster.t.Fatalf("testkit: broker %d has no HTTP port: give NewCluster the option testkit.HTTP()", b.id)
	}
	if info.HTTPS {
		return "https://" + info.HTTP
	}
	return "http://" + info.HTTP
}
