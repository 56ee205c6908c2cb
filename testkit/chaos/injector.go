package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/troupe-mq/troupe/testkit/chaos/internal/proxy"
	"github.com/troupe-mq/troupe/testkit/chaos/workload"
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
