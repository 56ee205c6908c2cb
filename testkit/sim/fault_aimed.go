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

// The faults in this file are schedules that have broken replicated logs before.
// Each needs several events within milliseconds of each other, which faults at
// random times would hardly ever give.

// starve keeps what a leader sends from reaching its followers.
func (f *fault) starve(leader messages.NodeID) (lift func()) {
	return f.impose(f.links(leader, true, simnet.Replication, 0)[1:]...)
}

// dieOnAcknowledgement kills a leader whose followers do not yet know that its last
// write is committed, and often its successor before anyone has fetched from that.
func (f *fault) dieOnAcknowledgement() {
	leader := f.partition().Leader
	f.workload.Burst(f.target)
	if !f.await(2*time.Second, func(e event) bool { return e.kind == answeredProduce && e.node == leader }) {
		return
	}
	defer f.starve(leader)()
	revive := f.crash(f.broker(leader), false)
	moved := func() bool { return f.partition().Leader != leader && f.partition().Leader != messages.NoNode }
	if f.Loop.OneIn(3) || !f.until(4*time.Second, moved) {
		f.stayDown()
		revive()
		return
	}
	defer revive()
	successor := f.partition().Leader
	defer f.starve(successor)()
	f.hold(10*time.Millisecond, 400*time.Millisecond)
	f.kill(f.broker(successor))
}

// dieAhead leaves a leader with records that only some followers have, or none.
func (f *fault) dieAhead() {
	leader := f.partition().Leader
	if leader == messages.NoNode {
		return
	}
	rules := slices.DeleteFunc(f.links(leader, true, simnet.Replication, 0)[1:], func(simnet.Rule) bool { return f.Loop.OneIn(3) })
	defer f.impose(rules...)()
	f.burst()
	f.hold(10*time.Millisecond, 5*time.Second)
	defer f.crash(f.broker(leader), f.Loop.OneIn(2))()
	f.stayDown()
}

// holdAddition lets a follower fall behind while its return to the ISR is on its
// way to the registry, and then takes the leader away.
func (f *fault) holdAddition() {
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

	lift := f.impose(stall)
	f.burst()
	dropped := f.until(5*time.Second, func() bool { return !inISR(f.image) })
	lift()
	delay := f.Loop.Between(time.Second, 2*time.Second)
	if !dropped || !f.waylay(4*time.Second, func(_ *simregistry.Client, commit registry.Commit) (simregistry.Fate, bool) {
		next, err := f.after(commit)
		return simregistry.Fate{Delay: delay}, err == nil && inISR(next)
	}) {
		return
	}
	f.report("broker %d joins the ISR in %v", follower, delay)
	defer f.impose(stall)()
	if l := f.broker(leader).life; l != nil && f.Loop.OneIn(3) {
		// A leader that restarts forgets what it proposed.
		for _, actor := range l.node.Stage().Actors() {
			if actor == l.node.Replica(f.target) {
				f.panicIn(l.broker, actor)
			}
		}
	}
	f.burst()
	f.until(3*time.Second, func() bool { return inISR(f.image) })
	f.kill(f.broker(leader))
}

// deposeController takes the lock from a controller that has a write under way,
// and pauses it, so that its successor writes first.
func (f *fault) deposeController() {
	var deposed *simregistry.Client
	if !f.waylay(8*time.Second, func(from *simregistry.Client, _ registry.Commit) (simregistry.Fate, bool) {
		deposed = from
		return simregistry.Fate{Delay: f.Loop.Between(200*time.Millisecond, 3*time.Second)}, true
	}) {
		return
	}
	f.report("%s loses the lock with a write under way", f.owner(deposed))
	deposed.Expire()
	if l := f.controller(); l != nil && l.link == deposed {
		f.pause(l.broker)
	}
}
