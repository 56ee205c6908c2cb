package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// faultKind is one way to hurt a cluster.
type faultKind struct {
	name string
	// One seed in rarity has the fault.
	rarity int
	strike func(*fault)
	rots   bool
}

var faultKinds = []*faultKind{
	{name: "kill", rarity: 4, strike: func(f *fault) { f.kill(f.victim()) }},
	{name: "power loss", rarity: 3, strike: func(f *fault) { f.cutPower(f.victim()) }},
	{name: "crash at a disk write", rarity: 6, strike: (*fault).crashAtWrite},
	{name: "crash of every broker", rarity: 12, strike: (*fault).crashAll},
	{name: "clean restart", rarity: 6, strike: (*fault).restart},
	{name: "pause", rarity: 5, strike: func(f *fault) { f.pause(f.victim()) }},
	{name: "clock jump", rarity: 8, strike: (*fault).jumpClock},
	{name: "actor panic", rarity: 4, strike: (*fault).panicActor},
	{name: "wiped disk", rarity: 8, strike: (*fault).wipe},
	{name: "full disk", rarity: 8, strike: (*fault).fillDisk},
	{name: "failing disk", rarity: 8, strike: (*fault).failDisk},
	{name: "flipped bit", rarity: 8, strike: (*fault).flipBit, rots: true},
	{name: "flipped bit beside the log", rarity: 10, strike: (*fault).flipSideBit, rots: true},
	{name: "delay", rarity: 6, strike: (*fault).delay},
	{name: "a message arrives late", rarity: 4, strike: (*fault).detain},
	{name: "broken connections", rarity: 6, strike: (*fault).breakConnections},
	{name: "one-way partition", rarity: 5, strike: (*fault).cutOneWay},
	{name: "isolation", rarity: 5, strike: (*fault).isolate},
	{name: "registry outage", rarity: 10, strike: (*fault).stopRegistry},
	{name: "lost lock", rarity: 8, strike: (*fault).loseLock},
	{name: "registry write with a lost answer", rarity: 8, strike: (*fault).loseAnswer},
	{name: "registry wiped or rolled back", rarity: 16, strike: (*fault).forgetRegistry},
	{name: "leader dies as it acknowledges", rarity: 5, strike: (*fault).dieOnAcknowledgement},
	{name: "leader dies ahead of its followers", rarity: 6, strike: (*fault).dieAhead},
	{name: "ISR addition held in flight", rarity: 6, strike: (*fault).holdAddition},
	{name: "deposed controller's write lands late", rarity: 10, strike: (*fault).deposeController},
	{name: "decommissioning", rarity: 3, strike: (*fault).decommission},
	{name: "broker stays dead", rarity: 6, strike: (*fault).stayDead},
	{name: "reader meets a flipped bit", rarity: 10, strike: (*fault).meetDamage, rots: true},
	{name: "start on empty folders", rarity: 10, strike: (*fault).startEmpty},
	{name: "partition folder from a backup", rarity: 10, strike: (*fault).restorePartition},
	{name: "data folder from a backup", rarity: 10, strike: (*fault).restoreDataFolder},
	{name: "partition folder removed", rarity: 10, strike: (*fault).removePartition},
	{name: "file deleted or damaged", rarity: 10, strike: (*fault).spoilFile},
	{name: "old copy of a running broker", rarity: 16, strike: (*fault).startTwice},
	{name: "restore drill", rarity: 16, strike: (*fault).drill},
}

// fault is one strike, from its start until it has healed.
type fault struct {
	*world
	*sched.Routine
	kind *faultKind
	// target is the partition that the fault is aimed at, if there is one yet.
	target messages.PartitionID
	struck bool
	// awaited, if set, is asked about each event.
	awaited func(event)
}

// event is a moment that a fault may wait for.
type event struct {
	kind eventKind
	node messages.NodeID
	// message and to describe a frame that is being sent.
	message messageKind
	to      *simnet.Socket
}

type eventKind uint8

const (
	answeredProduce eventKind = iota
	changedMetadata
	sentMessage
	beganFault
)

// ambush decides the fate of a write to the registry, or passes.
type ambush struct {
	by    *fault
	takes func(from *simregistry.Client, commit registry.Commit) (simregistry.Fate, bool)
}

// torment strikes until the plan's time is up.
func (w *world) torment(r *sched.Routine) {
	w.process.Start(w.watchLosses)
	for end := w.Loop.Elapsed() + w.plan.duration; w.Loop.Elapsed() < end; {
		r.Sleep(w.Loop.Between(w.plan.gap/16, w.plan.gap))
		w.signal(event{kind: beganFault})
		f := &fault{world: w, kind: sched.Pick(w.Loop, w.plan.faults...)}
		f.Routine = w.process.Start(func(*sched.Routine) {
			f.aim()
			f.kind.strike(f)
		})
		w.faults = append(w.faults, f)
	}
	r.Sleep(w.Loop.Between(100*time.Millisecond, w.plan.gap))
}

// heal ends every fault, and lets the clients finish.
func (w *world) heal(r *sched.Routine) {
	w.Note("faults", "heal")
	w.healing = true
	w.workload.EndMoves()
	for _, f := range w.faults {
		f.Wake()
	}
	w.process.Start(w.forceElections)
	w.insist(r, "recover", func() string {
		for _, f := range w.faults {
			if !f.Done() {
				return "it is still in the grip of: " + f.kind.name
			}
		}
		for _, b := range w.brokers {
			if b.loss != nil {
				return fmt.Sprintf("%s has not made up its loss. %s", b.name, w.unsettled())
			}
		}
		if !w.workload.Started() {
			return "the topics are not made"
		}
		return ""
	})
	w.workload.End()
}

// quiet reports whether no fault is at work, but for one.
func (w *world) quiet(except *fault) bool {
	return !slices.ContainsFunc(w.faults, func(f *fault) bool { return f != except && !f.Done() })
}

// calm reports whether the fault has a sound cluster to itself.
func (f *fault) calm() bool { return !f.healing && f.quiet(f) && f.unsettled() == "" }

func (w *world) signal(e event) {
	for _, f := range w.faults {
		if f.awaited != nil {
			f.awaited(e)
		}
	}
}

func (w *world) appending(from *simregistry.Client, commit registry.Commit) simregistry.Fate {
	for i, a := range w.ambushes {
		if fate, taken := a.takes(from, commit); taken {
			w.ambushes = slices.Delete(w.ambushes, i, i+1)
			return fate
		}
	}
	return simregistry.Fate{}
}

// aim chooses a partition and puts records in flight to it.
func (f *fault) aim() {
	if partitions := slices.Collect(partitionsOf(f.image)); len(partitions) > 0 {
		f.target = sched.Pick(f.Loop, partitions...).id
	}
	f.burst()
}

// burst has the producers write to the target, and returns while they may be at it.
func (f *fault) burst() {
	f.workload.Burst(f.target)
	f.hold(f.plan.latency/4, 16*f.plan.latency)
}

// partition gives the target as it is now. With none, it is empty and has no leader.
func (f *fault) partition() *metadata.Partition {
	if p := f.image.Partition(f.target); p != nil {
		return p
	}
	return &metadata.Partition{Leader: messages.NoNode}
}

// victim favours the target's leader, and then the controller.
func (f *fault) victim() *broker {
	anyone := sched.Pick(f.Loop, f.brokers...).id
	if id := sched.Pick(f.Loop, f.partition().Leader, f.partition().Leader, f.image.Controller, anyone, anyone); id != messages.NoNode {
		return f.broker(id)
	}
	return f.broker(anyone)
}

// report puts a step of the fault on the timeline, and counts the fault once.
func (f *fault) report(format string, args ...any) {
	if !f.struck {
		f.struck = true
		f.Count("faults", f.kind.name)
	}
	f.Note("FAULT", f.kind.name+": "+format, args...)
}

// hold keeps things as they are for a while, but not once the run heals.
func (f *fault) hold(least, most time.Duration) {
	f.Await(f.Loop.Between(least, most), func() bool { return f.healing })
}

// linger holds for as long as most faults last: on either side of every timeout.
func (f *fault) linger() {
	f.hold(100*time.Millisecond, 6*time.Second)
	if f.Loop.OneIn(2) {
		f.burst()
	}
}

// await waits for an event that matches, and reports whether one came.
func (f *fault) await(limit time.Duration, matches func(event) bool) (came bool) {
	f.awaited = func(e event) {
		if matches(e) {
			came, f.awaited = true, nil
			f.Wake()
		}
	}
	f.Await(limit, func() bool { return came || f.healing })
	f.awaited = nil
	return came
}

// until waits for the metadata to meet a condition.
func (f *fault) until(limit time.Duration, met func() bool) bool {
	return met() || f.await(limit, func(e event) bool { return e.kind == changedMetadata && met() })
}

// waylay waits for a write to the registry that takes accepts.
func (f *fault) waylay(limit time.Duration, takes func(*simregistry.Client, registry.Commit) (simregistry.Fate, bool)) (taken bool) {
	f.ambushes = append(f.ambushes, ambush{f, func(from *simregistry.Client, commit registry.Commit) (fate simregistry.Fate, _ bool) {
		fate, taken = takes(from, commit)
		if taken {
			f.Wake()
		}
		return fate, taken
	}})
	f.Await(limit, func() bool { return taken || f.healing })
	f.ambushes = slices.DeleteFunc(f.ambushes, func(a ambush) bool { return a.by == f })
	return taken
}
