package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
)

// hasSpareBroker reports whether every topic that clients make fits on all brokers but one.
func (p *plan) hasSpareBroker() bool {
	return p.Brokers > 3 && !slices.ContainsFunc(p.Topics, func(t workload.TopicPlan) bool { return int32(t.Replicas) == p.Brokers })
}

func (w *world) balancer(image *metadata.Image) settings.Balancer {
	return w.plan.settings.WithDynamic(image.Configs[messages.NoNode], nil).Balancer
}

// joinLate keeps a broker from its first start until the clients are at work.
func (w *world) joinLate(b *broker) {
	join := b.keepDown()
	w.process.AfterFunc(w.Loop.Between(2*time.Second, w.plan.duration), func() {
		w.Count("brokers", "a broker joined late")
		join()
	})
}

// decommission empties one broker. Half the time that is undone, sooner or later.
func (f *fault) decommission() {
	if !f.plan.hasSpareBroker() || f.decommissionTarget != nil && f.decommissionTarget != f.victim() {
		return
	}
	if f.decommissionTarget == nil {
		f.decommissionTarget = f.victim()
	}
	f.report("%s is to be emptied", f.decommissionTarget.name)
	f.workload.Decommission(f.decommissionTarget.id, false)
	f.waitLong()
	if f.Loop.OneIn(2) && !f.healing {
		f.report("%s is to stay", f.decommissionTarget.name)
		f.workload.Decommission(f.decommissionTarget.id, true)
	}
}

// stayDead keeps a broker down until its replicas have been rebuilt elsewhere, which must happen once the other
// faults have healed.
func (f *fault) stayDead() {
	if config := f.balancer(f.image); f.keepingDead || f.registryLostData || f.plan.Brokers < 3 || !config.Enabled || config.RebuildAfter > recoveryTimeout {
		return
	}
	b := f.victim()
	f.keepingDead = true
	defer func() { f.keepingDead = false }()
	defer f.crash(b, false)()
	for since := f.Loop.Elapsed(); f.pendingRebuild(b) != ""; f.Sleep(250 * time.Millisecond) {
		if !f.healing {
			since = f.Loop.Elapsed()
		} else if f.stalledFor(since) > recoveryTimeout*2/3 {
			f.Fail("%s is dead, and %s", b.name, f.pendingRebuild(b))
		}
	}
	f.stayDown()
}

// pendingRebuild names a partition whose replica on a dead broker could be moved, and has not been.
func (w *world) pendingRebuild(dead *broker) string {
	others := 0
	for _, b := range w.image.Brokers {
		if b.ID != dead.id && !slices.Contains(w.balancer(w.image).Decommissioned, b.ID) {
			others++
		}
	}
	for p := range partitionsOf(w.image) {
		if p.Leader != messages.NoNode && slices.Contains(p.Replicas, dead.id) && len(p.Replicas)-len(p.Removing) <= others {
			return fmt.Sprintf("%v stands at %+v", p, *p.Partition)
		}
	}
	return ""
}

// checkMove checks the start and the end of a balancer's move. It skips a delta that changes the partition more
// than once.
func (w *world) checkMove(before *metadata.Image, old *metadata.Partition, p namedPartition) {
	if p.Epoch != old.Epoch+1 {
		return
	}
	leaving := func(node messages.NodeID) bool {
		b, config := before.Broker(node), w.balancer(before)
		return b.Dead && config.Enabled || slices.Contains(config.Decommissioned, node)
	}
	missing := func(from []messages.NodeID) func(messages.NodeID) bool {
		return func(node messages.NodeID) bool { return !slices.Contains(from, node) }
	}
	switch {
	case p.Balancing && len(old.Adding)+len(old.Removing) == 0:
		forced := slices.ContainsFunc(p.Removing, leaving)
		switch {
		case len(p.Adding) != len(p.Removing):
			w.Fail("the balancer changes the number of replicas of %v", p)
		case old.Leader == messages.NoNode:
			w.Fail("the balancer moves %v, which has no leader", p)
		case slices.ContainsFunc(p.Adding, leaving):
			w.Fail("the balancer moves %v to a broker that is leaving", p)
		case !forced && (old.Pinned || len(old.ISR) < len(old.Replicas) || !w.plan.settings.Balancer.Enabled):
			w.Fail("the balancer moves %v, which is pinned or lacks a copy, or is switched off, and no broker is leaving", p)
		case forced:
			w.Count("metadata", "the balancer began to move a replica off a broker that is leaving")
		default:
			w.Count("metadata", "the balancer began to spread a replica")
		}
	case old.Balancing && slices.ContainsFunc(old.Removing, missing(p.Replicas)) && !slices.ContainsFunc(old.Adding, missing(p.Replicas)):
		if slices.ContainsFunc(old.Adding, missing(p.ISR)) && !p.Pinned {
			w.Fail("the balancer gave up a replica of %v before its successor was in sync", p)
		}
		w.Count("metadata", "a balancer's move ended")
		w.lastMoveEnded = w.Loop.Elapsed()
	}
}

// stalledFor gives the time since a wait began, or since the balancer last finished a move. A throttled series
// of moves may take any time, and one that never ends is a livelock.
func (w *world) stalledFor(began time.Duration) time.Duration {
	return w.Loop.Elapsed() - max(began, w.lastMoveEnded)
}

// unbalanced names something that the balancer has yet to do in a healthy cluster.
func (w *world) unbalanced() string {
	config := w.balancer(w.image)
	staying := map[messages.NodeID]int{}
	for _, b := range w.brokers {
		if !slices.Contains(config.Decommissioned, b.id) {
			staying[b.id] = 0
		}
	}
	for t := range w.image.Topics.All() {
		shares, free := maps.Clone(staying), config.Enabled
		for i, p := range t.Partitions {
			free = free && !p.Pinned
			for _, node := range p.Replicas {
				if _, stays := staying[node]; stays {
					shares[node]++
				} else if len(p.Replicas) <= len(staying) {
					return fmt.Sprintf("%s-%d is on broker %d, which is decommissioned", t.Name, i, node)
				}
			}
		}
		if counts := slices.Collect(maps.Values(shares)); free && slices.Max(counts) > slices.Min(counts)+1 {
			return fmt.Sprintf("the brokers' replicas of %s are %v", t.Name, shares)
		}
	}
	if config.Enabled {
		if moves := balance.NewPlan(balance.Of(w.image, config), balance.Even).Moves; len(moves) > 0 {
			return fmt.Sprintf("the balancer has not made the move %+v", moves[0])
		}
	}
	return ""
}

func (p *plan) drawBalancer(l *sched.Loop, set func(key string, values ...any)) {
	p.lastJoinsLate = p.hasSpareBroker() && l.OneIn(2)
	set("balancer.enable", !l.OneIn(8))
	set("balancer.interval.ms", 300, 1000)
	set("balancer.max.moves", 1, 6)
	set("balancer.rebuild.after.ms", 500, 2000, 2000, 1_800_000)
	set("balancer.throttle.bytes.per.second", -1, 5000, 50_000)
}
