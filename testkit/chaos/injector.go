package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/testkit/chaos/internal/proxy"
	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// injector injects faults into a deployment, in rounds of one to three that overlap.
type injector struct {
	*deployment
	load     *workload.Load
	kinds    []fault
	timeline io.Writer
	injected map[string]int

	// plan seeds each round's random, so that a seed gives the same rounds even when an earlier round had to
	// skip a fault. schedule is used up before it is shuffled again, so that a run of a few minutes has every
	// kind of fault.
	plan, random *rand.Rand
	schedule     []fault

	held         map[proxy.Party]bool // the processes that this round's faults hold
	due          []*broker            // to be launched once Consul can be reached
	consulFaults int
	damaged      *broker // it has lost data, and has not been seen in sync since
}

func (n *injector) run(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); {
		n.round()
	}
}

func (n *injector) round() {
	n.random, n.held = rand.New(rand.NewPCG(n.plan.Uint64(), 0)), map[proxy.Party]bool{}
	awaitRecovery := n.plan.IntN(3) == 0
	var undos []func()
	for _, f := range n.nextFaults() {
		if undo := n.inject(f); undo != nil {
			undos = append(undos, undo)
			n.wait(1500 * time.Millisecond)
		}
	}
	// Some rounds end before anyone has noticed, and some outlast every timeout.
	n.wait([]time.Duration{time.Millisecond, 3 * time.Second, 6 * time.Second, 10 * time.Second}[n.random.IntN(4)])
	for _, i := range n.random.Perm(len(undos)) {
		undos[i]()
		for ; n.consulFaults == 0 && len(n.due) > 0; n.due = n.due[1:] {
			n.launch(n.due[0])
		}
		n.wait(time.Second)
	}
	n.awaitReady()

	// After the other rounds, the next faults hit a cluster that is still recovering.
	if awaitRecovery {
		n.load.AwaitRecovery()
		n.note("the cluster has recovered")
	}
	n.wait(3 * time.Second)
	// It has registered anew, so its own metadata no longer shows its old place in any ISR.
	if n.damaged != nil && workload.InSync(n.damaged.Broker) == nil {
		n.load.History.Recovered(n.damaged.ID)
		n.damaged = nil
	}
}

func (n *injector) nextFaults() (picked []fault) {
	for range 1 + n.plan.IntN(3) {
		if len(n.schedule) == 0 {
			for _, f := range n.kinds {
				for range f.weight {
					n.schedule = append(n.schedule, f)
				}
			}
			n.plan.Shuffle(len(n.schedule), func(i, j int) { n.schedule[i], n.schedule[j] = n.schedule[j], n.schedule[i] })
		}
		f := n.schedule[0]
		if f.scope == everything && len(picked) > 0 {
			break
		}
		picked, n.schedule = append(picked, f), n.schedule[1:]
		if f.scope == everything {
			break
		}
	}
	return picked
}

// inject returns nil if the fault does not fit with those in force.
func (n *injector) inject(f fault) (undo func()) {
	b, what := n.pickBroker(f), f.name
	if b == nil && f.scope != consulAgent && f.scope != everything {
		return nil
	}
	switch f.scope {
	case links, oneBroker, oneDisk:
		what += " " + string(b.party)
		n.held[b.party] = n.held[b.party] || f.scope != links
	case consulAgent:
		if n.held[consul] {
			return nil
		}
		n.held[consul] = true
	case allBrokers, everything:
	}
	n.note(what)
	n.injected[f.name]++
	heal := f.inject(n, b)
	return func() {
		heal()
		n.note("undid " + what)
	}
}

// pickBroker picks a broker that the fault may be applied to, more often than not the controller.
func (n *injector) pickBroker(f fault) *broker {
	var candidates []*broker
	if n.random.IntN(3) == 0 {
		candidates = append(candidates, n.controller())
	}
	for _, i := range n.random.Perm(brokerCount) {
		candidates = append(candidates, n.brokers[i])
	}
	for _, b := range candidates {
		// With a minimum ISR of two, the guarantee covers lost data on one broker at a time.
		beyondGuarantee := f.scope == oneDisk && n.damaged != nil && n.damaged != b
		if b != nil && !beyondGuarantee && (f.scope == links || !n.held[b.party]) {
			return b
		}
	}
	return nil
}

// wait lets a random time up to most pass, and ends the run if an anomaly has shown.
func (n *injector) wait(most time.Duration) {
	time.Sleep(time.Duration(n.random.Int64N(int64(most))))
	rig.Check(n.t, n.load.Err())
}

func (n *injector) note(event string) {
	fmt.Fprintf(n.timeline, "%s  %-36s %9d acknowledged\n", time.Now().Format("15:04:05.000"), event, n.load.History.Found().Acknowledged)
}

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
