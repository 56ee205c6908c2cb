package main

import (
	"os"
	"slices"

	"github.com/troupe-mq/troupe/testkit/chaos/internal/proxy"
	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// scope is what a fault affects. Two faults of a round never affect the same process.
type scope uint8

const (
	links       scope = iota // those of one broker
	oneBroker                // its process
	oneDisk                  // its process and its data, while the others' data is whole
	allBrokers               // each one that no other fault holds
	consulAgent              // its process
	everything               // so it has a round to itself
)

// fault is a kind of fault. inject applies it, and returns the function that undoes it.
type fault struct {
	name   string
	weight int
	scope  scope
	inject func(n *injector, b *broker) (undo func())
}

var faults = []fault{
	{"kill", 4, oneBroker, (*injector).kill},
	{"kill-all", 1, allBrokers, (*injector).killAll},
	{"pause", 3, oneBroker, (*injector).pause},
	{"restart", 2, oneBroker, (*injector).stop},
	{"wipe", 2, oneDisk, (*injector).wipe},
	{"shorten-logs", 2, oneDisk, (*injector).shorten},

	{"kill-consul", 1, consulAgent, (*injector).killConsul},
	{"pause-consul", 1, consulAgent, (*injector).pauseConsul},
	{"wipe-consul", 1, everything, (*injector).wipeConsul},

	{"isolate", 2, links, func(n *injector, b *broker) func() {
		return n.cutFromConsul(bothWays(b, append(n.peers(b), clients, consul)...))
	}},
	{"cut-all-but-clients", 2, links, func(n *injector, b *broker) func() {
		return n.cutFromConsul(bothWays(b, append(n.peers(b), consul)...))
	}},
	{"cut-consul", 1, links, func(n *injector, b *broker) func() { return n.cutFromConsul(bothWays(b, consul)) }},
	{"cut-consul-one-way", 1, links, func(n *injector, b *broker) func() { return n.cutFromConsul(n.oneWay(b, consul)) }},
	{"cut-peers", 2, links, func(n *injector, b *broker) func() { return n.cut(bothWays(b, n.peers(b)...)) }},
	{"cut-peers-one-way", 2, links, func(n *injector, b *broker) func() { return n.cut(n.oneWay(b, n.peers(b)...)) }},
	{"cut-one-peer", 2, links, func(n *injector, b *broker) func() {
		return n.cut(bothWays(b, n.peers(b)[n.random.IntN(brokerCount-1)]))
	}},
	{"cut-clients-one-way", 2, links, func(n *injector, b *broker) func() { return n.cut(n.oneWay(b, clients)) }},
	{"reset-connections", 1, links, func(n *injector, b *broker) func() {
		n.network.Reset(bothWays(b, append(n.peers(b), clients, consul)...)...)
		return func() {}
	}},
}

func (n *injector) kill(b *broker) func() {
	b.Kill()
	b.closeListeners()
	return func() { n.due = append(n.due, b) }
}

func (n *injector) killAll(*broker) func() {
	var victims []*broker
	for _, b := range n.brokers {
		if !n.held[b.party] {
			n.held[b.party] = true
			// Freezing them first leaves none the time to notice another's death.
			b.Pause()
			victims = append(victims, b)
		}
	}
	for _, b := range victims {
		n.kill(b)
	}
	return func() { n.due = append(n.due, victims...) }
}

func (n *injector) pause(b *broker) func() {
	b.Pause()
	return b.Resume
}

func (n *injector) stop(b *broker) func() {
	if err := b.Stop(); err != nil {
		n.t.Fatalf("%s did not stop cleanly: %v", b.party, err)
	}
	return n.kill(b)
}

func (n *injector) loseData(b *broker) func() {
	n.damaged = b
	n.load.History.Lose(b.ID, history.DiskLoss)
	return n.kill(b)
}

func (n *injector) wipe(b *broker) func() {
	defer b.Wipe()
	return n.loseData(b)
}

// shorten cuts the end off every log, mostly within a batch, as a power cut would.
func (n *injector) shorten(b *broker) func() {
	undo := n.loseData(b)
	folders, err := os.ReadDir(b.Dir)
	rig.Check(n.t, err)
	share := n.random.Float64()
	for _, folder := range folders {
		files, err := workload.Segments(b.Broker, folder.Name())
		rig.Check(n.t, err)
		if len(files) > 0 {
			info, err := os.Stat(files[len(files)-1])
			rig.Check(n.t, err)
			rig.Check(n.t, os.Truncate(files[len(files)-1], int64(share*float64(info.Size()))))
		}
	}
	return undo
}

func (n *injector) killConsul(*broker) func() {
	n.cluster.Consul.Kill()
	return n.withoutConsul(n.cluster.Consul.Start)
}

func (n *injector) pauseConsul(*broker) func() {
	n.cluster.Consul.Pause()
	return n.withoutConsul(n.cluster.Consul.Resume)
}

// wipeConsul is undone as an operator would.
func (n *injector) wipeConsul(*broker) func() {
	server := n.cluster.Consul
	server.Kill()
	rig.Check(n.t, os.RemoveAll(server.Dir))
	server.Start()
	return func() { rig.Output(n.t, "", rig.TroupePath(n.t), "cluster", "restore", "--consul", server.Addr) }
}

// withoutConsul holds launches back until undo, since a broker that starts without Consul gives up.
func (n *injector) withoutConsul(undo func()) func() {
	n.consulFaults++
	return func() {
		undo()
		n.consulFaults--
	}
}

func (n *injector) cutFromConsul(ways []proxy.Way) func() { return n.withoutConsul(n.cut(ways)) }

// cut ends in one of the two ways that a partition can: what was held back arrives late, or never.
func (n *injector) cut(ways []proxy.Way) func() {
	mend, reset := n.network.Cut(ways...), n.random.IntN(3) == 0
	return func() {
		if reset {
			n.network.Reset(ways...)
		}
		mend()
	}
}

// oneWay cuts either what a broker receives from the others, or what it sends to them.
func (n *injector) oneWay(b *broker, others ...proxy.Party) []proxy.Way {
	inbound := n.random.IntN(2) == 0
	return slices.DeleteFunc(bothWays(b, others...), func(way proxy.Way) bool { return (way.From == b.party) == inbound })
}

func bothWays(b *broker, others ...proxy.Party) (ways []proxy.Way) {
	for _, other := range others {
		ways = append(ways, proxy.Way{From: b.party, To: other}, proxy.Way{From: other, To: b.party})
	}
	return ways
}
