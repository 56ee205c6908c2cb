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

// faultKind is one kind of fault that a seed can draw.
type faultKind struct {
	name string
	// One seed in rarity has the fault.
	rarity    int
	inject    func(*fault)
	flipsBits bool
}

var faultKinds = []*faultKind{
	{name: "kill", rarity: 4, inject: func(f *fault) { f.crashAndRestart(f.victim(), false) }},
	{name: "power loss", rarity: 3, inject: (*fault).cutPower},
	{name: "crash at a disk write", rarity: 6, inject: (*fault).crashAtWrite},
	{name: "crash of every broker", rarity: 12, inject: (*fault).crashAll},
	{name: "clean restart", rarity: 6, inject: (*fault).restart},
	{name: "pause", rarity: 5, inject: func(f *fault) { f.pause(f.victim()) }},
	{name: "clock jump", rarity: 8, inject: (*fault).jumpClock},
	{name: "actor panic", rarity: 4, inject: (*fault).panicActor},
	{name: "wiped disk", rarity: 8, inject: (*fault).wipe},
	{name: "full disk", rarity: 8, inject: (*fault).fillDisk},
	{name: "failing disk", rarity: 8, inject: (*fault).failDisk},
	{name: "flipped bit", rarity: 8, inject: (*fault).flipBit, flipsBits: true},
	{name: "flipped bit beside the log", rarity: 10, inject: (*fault).flipSideBit, flipsBits: true},
	{name: "delay", rarity: 6, inject: (*fault).delay},
	{name: "a message arrives late", rarity: 4, inject: (*fault).delayOneMessage},
	{name: "broken connections", rarity: 6, inject: (*fault).breakConnections},
	{name: "one-way partition", rarity: 5, inject: (*fault).cutOneWay},
	{name: "isolation", rarity: 5, inject: (*fault).isolate},
	{name: "registry outage", rarity: 10, inject: (*fault).stopRegistry},
	{name: "lost lock", rarity: 8, inject: (*fault).loseLock},
	{name: "registry write with a lost answer", rarity: 8, inject: (*fault).loseAnswer},
	{name: "registry wiped or rolled back", rarity: 16, inject: (*fault).rollBackRegistry},
	{name: "leader dies as it acknowledges", rarity: 5, inject: (*fault).dieOnAcknowledgement},
	{name: "leader dies ahead of its followers", rarity: 6, inject: (*fault).dieAhead},
	{name: "ISR addition held in flight", rarity: 6, inject: (*fault).delayISRExpansion},
	{name: "deposed controller's write lands late", rarity: 10, inject: (*fault).deposeController},
	{name: "decommissioning", rarity: 3, inject: (*fault).decommission},
	{name: "broker stays dead", rarity: 6, inject: (*fault).stayDead},
	{name: "reader meets a flipped bit", rarity: 10, inject: (*fault).readDamagedBatch, flipsBits: true},
	{name: "start on empty folders", rarity: 10, inject: (*fault).startEmpty},
	{name: "partition folder from a backup", rarity: 10, inject: (*fault).restorePartition},
	{name: "data folder from a backup", rarity: 10, inject: (*fault).restoreDataFolder},
	{name: "partition folder removed", rarity: 10, inject: (*fault).removePartition},
	{name: "oldest segment removed", rarity: 16, inject: (*fault).removeOldest},
	{name: "file deleted or damaged", rarity: 10, inject: (*fault).damageFile},
	{name: "old copy of a running broker", rarity: 16, inject: (*fault).startTwice},
	{name: "restore drill", rarity: 16, inject: (*fault).drill},
}

// fault is one injected fault, from its start until it has healed.
type fault struct {
	*world
	*sched.Routine
	kind *faultKind
	// target is the partition that the fault is aimed at, if there is one yet.
	target  messages.PartitionID
	counted bool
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

// interceptor chooses the fault for a write to the registry, if the write matches.
type interceptor struct {
	by      *fault
	matches func(from *simregistry.Client, commit registry.Commit) (simregistry.AppendFault, bool)
}

// injectFaults starts faults at random times for the plan's duration.
func (w *world) injectFaults(r *sched.Routine) {
	w.process.Start(w.watchLosses)
	for end := w.Loop.Elapsed() + w.plan.duration; w.Loop.Elapsed() < end; {
		r.Sleep(w.Loop.Between(w.plan.gap/16, w.plan.gap))
		w.signal(event{kind: beganFault})
		f := &fault{world: w, kind: sched.Pick(w.Loop, w.plan.faults...)}
		f.Routine = w.process.Start(func(*sched.Routine) {
			f.chooseTarget()
			f.kind.inject(f)
		})
		w.faults = append(w.faults, f)
	}
	r.Sleep(w.Loop.Between(100*time.Millisecond, w.plan.gap))
}

// heal ends every fault, and lets the clients finish.
func (w *world) heal(r *sched.Routine) {
	w.Note("faults", "heal")
	w.healing = true
	w.workload.HoldMoves(true)
	for _, f := range w.faults {
		f.Wake()
	}
	w.process.Start(w.forceElections)
	w.waitUntil(r, "recover", func() string {
		for _, f := range w.faults {
			if !f.Done() {
				return "this fault has not ended: " + f.kind.name
			}
		}
		for _, b := range w.brokers {
			if b.loss != nil {
				return fmt.Sprintf("%s has not made up its loss. %s", b.name, w.notConverged())
			}
		}
		if !w.workload.Started() {
			return "the topics are not made"
		}
		return ""
	})
	w.workload.End()
}

// noFaultActive reports whether every fault other than except has ended.
func (w *world) noFaultActive(except *fault) bool {
	return !slices.ContainsFunc(w.faults, func(f *fault) bool { return f != except && !f.Done() })
}

// aloneInHealthyCluster reports whether the cluster has converged and no other fault is active.
func (f *fault) aloneInHealthyCluster() bool {
	return !f.healing && f.noFaultActive(f) && f.notConverged() == ""
}

func (w *world) signal(e event) {
	for _, f := range w.faults {
		if f.awaited != nil {
			f.awaited(e)
		}
	}
}

func (w *world) onAppend(from *simregistry.Client, commit registry.Commit) simregistry.AppendFault {
	for i, a := range w.interceptors {
		if failure, matched := a.matches(from, commit); matched {
			w.interceptors = slices.Delete(w.interceptors, i, i+1)
			return failure
		}
	}
	return simregistry.AppendFault{}
}

// chooseTarget chooses a partition and puts records in flight to it.
func (f *fault) chooseTarget() {
	if partitions := slices.Collect(partitionsOf(f.image)); len(partitions) > 0 {
		f.target = sched.Pick(f.Loop, partitions...).id
	}
	f.burst()
}

// burst makes the producers write to the target, and returns while the writes may still be in flight.
func (f *fault) burst() {
	f.workload.Burst(f.target)
	f.wait(f.plan.latency/4, 16*f.plan.latency)
}

// partition gives the target's current state, or an empty one without a leader if there is no target.
func (f *fault) partition() *metadata.Partition {
	if p := f.image.Partition(f.target); p != nil {
		return p
	}
	return &metadata.Partition{Leader: messages.NoNode}
}

// victim picks a broker, and favours the target's leader and then the controller.
func (f *fault) victim() *broker {
	anyone := sched.Pick(f.Loop, f.brokers...).id
	if id := sched.Pick(f.Loop, f.partition().Leader, f.partition().Leader, f.image.Controller, anyone, anyone); id != messages.NoNode {
		return f.broker(id)
	}
	return f.broker(anyone)
}

// report puts a step of the fault on the timeline, and counts the fault once.
func (f *fault) report(format string, args ...any) {
	if !f.counted {
		f.counted = true
		f.Count("faults", f.kind.name)
	}
	f.Note("FAULT", f.kind.name+": "+format, args...)
}

// wait sleeps for a random time, or until the run heals.
func (f *fault) wait(least, most time.Duration) {
	f.Await(f.Loop.Between(least, most), func() bool { return f.healing })
}

// waitLong waits for as long as most faults last, which may be shorter or longer than any of the brokers'
// timeouts.
func (f *fault) waitLong() {
	f.wait(100*time.Millisecond, 6*time.Second)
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

// interceptWrite waits for a write to the registry that matches, and reports whether one came.
func (f *fault) interceptWrite(limit time.Duration, matches func(*simregistry.Client, registry.Commit) (simregistry.AppendFault, bool)) (matched bool) {
	f.interceptors = append(f.interceptors, interceptor{f, func(from *simregistry.Client, commit registry.Commit) (failure simregistry.AppendFault, _ bool) {
		failure, matched = matches(from, commit)
		if matched {
			f.Wake()
		}
		return failure, matched
	}})
	f.Await(limit, func() bool { return matched || f.healing })
	f.interceptors = slices.DeleteFunc(f.interceptors, func(a interceptor) bool { return a.by == f })
	return matched
}
