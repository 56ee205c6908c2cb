package sim

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// The faults in this file are sequences of events that are known to break replicated logs.
// The events must come within milliseconds of each other, which random faults would hardly ever achieve.

// blockReplication keeps what a leader sends from reaching its followers.
func (f *fault) blockReplication(leader messages.NodeID) (undo func()) {
	return f.applyRules(f.links(leader, true, simnet.Replication, 0)[1:]...)
}

// dieOnAcknowledgement kills a leader whose followers do not yet know that its last
// write is committed, and often its successor before anyone has fetched from that.
func (f *fault) dieOnAcknowledgement() {
	leader := f.partition().Leader
	f.workload.Burst(f.target)
	if !f.await(2*time.Second, func(e event) bool { return e.kind == answeredProduce && e.node == leader }) {
		return
	}
	defer f.blockReplication(leader)()
	defer f.crash(f.broker(leader), false)()
	moved := func() bool { return f.partition().Leader != leader && f.partition().Leader != messages.NoNode }
	if f.Loop.OneIn(3) || !f.until(4*time.Second, moved) {
		f.stayDown()
		return
	}
	successor := f.partition().Leader
	defer f.blockReplication(successor)()
	f.wait(10*time.Millisecond, 400*time.Millisecond)
	f.crashAndRestart(f.broker(successor), false)
}

// dieAhead leaves a leader with records that only some followers have, or none.
func (f *fault) dieAhead() {
	leader := f.partition().Leader
	if leader == messages.NoNode {
		return
	}
	rules := slices.DeleteFunc(f.links(leader, true, simnet.Replication, 0)[1:], func(simnet.Rule) bool { return f.Loop.OneIn(3) })
	defer f.applyRules(rules...)()
	f.burst()
	f.wait(10*time.Millisecond, 5*time.Second)
	f.crashAndRestart(f.broker(leader), f.Loop.OneIn(2))
}

// delayISRExpansion lets a follower fall behind while the write that returns it to the ISR is delayed, and then
// kills the leader.
func (f *fault) delayISRExpansion() {
	p := f.partition()
	leader := p.Leader
	followers := slices.DeleteFunc(slices.Clone(p.Replicas), func(id messages.NodeID) bool { return id == leader })
	if leader == messages.NoNode || len(followers) == 0 {
		return
	}
	// The first in the assignment is the likeliest to be elected.
	follower := sched.Pick(f.Loop, followers[0], sched.Pick(f.Loop, followers...))
	stall := simnet.Rule{From: leader, To: follower, Traffic: simnet.Replication}
	inISR := func(image *metadata.Image) bool {
		p := image.Partition(f.target)
		return p != nil && slices.Contains(p.ISR, follower)
	}

	undo := f.applyRules(stall)
	f.burst()
	dropped := f.until(5*time.Second, func() bool { return !inISR(f.image) })
	undo()
	delay := f.Loop.Between(time.Second, 2*time.Second)
	if !dropped || !f.interceptWrite(4*time.Second, func(_ *simregistry.Client, commit registry.Commit) (simregistry.AppendFault, bool) {
		next, err := f.imageAfter(commit)
		return simregistry.AppendFault{Delay: delay}, err == nil && inISR(next)
	}) {
		return
	}
	f.report("broker %d joins the ISR in %v", follower, delay)
	defer f.applyRules(stall)()
	if proc := f.broker(leader).proc; proc != nil && f.Loop.OneIn(3) {
		// A leader that restarts forgets what it proposed.
		for _, actor := range proc.node.Stage().Actors() {
			if actor == proc.node.Replica(f.target) {
				f.panicIn(proc.broker, actor)
			}
		}
	}
	f.burst()
	f.until(3*time.Second, func() bool { return inISR(f.image) })
	f.crashAndRestart(f.broker(leader), false)
}

// deposeController takes the lock from a controller that has a write under way,
// and pauses it, so that its successor writes first.
func (f *fault) deposeController() {
	var deposed *simregistry.Client
	if !f.interceptWrite(8*time.Second, func(from *simregistry.Client, _ registry.Commit) (simregistry.AppendFault, bool) {
		deposed = from
		return simregistry.AppendFault{Delay: f.Loop.Between(200*time.Millisecond, 3*time.Second)}, true
	}) {
		return
	}
	f.report("%s loses the lock with a write under way", f.owner(deposed))
	deposed.Expire()
	if proc := f.controller(); proc != nil && proc.link == deposed {
		f.pause(proc.broker)
	}
}
