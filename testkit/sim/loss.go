package sim

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// loss describes a broker that may have lost committed records in a fault, until it has them all again.
type loss struct {
	// counted says that the loss counts towards the number of replicas that the guarantees allow to be lost.
	counted bool
	// corrupt says that a file was damaged, which the broker may not have detected yet.
	corrupt bool
	// undetected says that the broker may still be in an ISR without knowing of the loss.
	undetected bool
	// copiedElsewhere says that another replica has all that was lost, so the history was not told. No further
	// loss is allowed meanwhile.
	copiedElsewhere bool
	// unmounted says that the broker's real folder has yet to come back.
	unmounted bool
	// outdated says that the broker has yet to register with a folder from before its last run.
	outdated bool
	// healthyChecks counts the consecutive checks that found the broker caught up.
	healthyChecks int
}

// withinGuarantees reports whether the settings promise to survive a loss on this broker now.
func (b *broker) withinGuarantees(kind history.Loss) bool {
	if kind == history.PowerLoss && b.plan.Guarantees.FlushEveryWrite {
		return true
	}
	lossy := 1
	for _, other := range b.brokers {
		if other != b && other.loss != nil && other.loss.counted {
			lossy++
		}
	}
	return lossy < b.plan.Guarantees.MinISR
}

// tryLose reports whether the plan allows this loss now, and if so tells the history of it.
func (b *broker) tryLose(kind history.Loss) bool {
	copyNeeded := slices.ContainsFunc(b.brokers, func(other *broker) bool { return other.loss != nil && other.loss.copiedElsewhere })
	if b.registryLostData || copyNeeded || !b.withinGuarantees(kind) && (!b.plan.AllowDataLoss || b.anyCorrupt()) {
		return false
	}
	// An unclean election forgets the other candidates.
	b.mayNeedOperator = b.mayNeedOperator || !b.withinGuarantees(kind) || b.plan.Guarantees.UncleanElection
	clear(b.batchesAtStart)
	if b.loss == nil {
		b.loss = &loss{}
	}
	b.loss.counted = b.loss.counted || kind == history.DiskLoss || !b.plan.Guarantees.FlushEveryWrite
	b.history.Lose(b.id, kind)
	return true
}

// tryLoseCopied is tryLose for a stopped broker whose every record another replica has too. No record may then be
// lost, whatever the settings.
func (b *broker) tryLoseCopied() bool {
	// With a minimum ISR of 1, a reassignment may drop the other replica at any time.
	if !b.lossless() || b.plan.Admin && b.plan.Guarantees.MinISR == 1 || !b.fullyCopied() {
		return false
	}
	b.Count("operator", "a mistake was made that may cost no record")
	b.noteLoss(loss{counted: true, copiedElsewhere: true})
	return true
}

// noteLoss notes a loss of which the history is not told.
func (b *broker) noteLoss(l loss) {
	b.mayNeedOperator = b.mayNeedOperator || !b.withinGuarantees(history.DiskLoss) || b.plan.Guarantees.UncleanElection
	b.loss = &l
	clear(b.batchesAtStart)
}

// lossless reports whether every broker, and the registry, has all that it should.
func (w *world) lossless() bool {
	return !w.registryLostData && !slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.loss != nil })
}

// anyCorrupt reports whether some broker has a damaged file. Its replica cannot lead, so losing the other copies
// would rightly leave the partition offline.
func (w *world) anyCorrupt() bool {
	return slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.loss != nil && b.loss.corrupt })
}

// checkRegistration checks that a broker which registers with an outdated folder is no longer a candidate for
// leader.
func (b *broker) checkRegistration() {
	if b.loss == nil || !b.loss.outdated {
		return
	}
	b.loss.outdated = false
	for p := range partitionsOf(b.image) {
		if slices.Contains(p.LastKnown, b.id) {
			b.Fail("%s came back with an old folder, and is still a candidate for %v", b.name, p)
		}
	}
}

// watchLosses tells the history when a broker has recovered.
func (w *world) watchLosses(r *sched.Routine) {
	for {
		r.Sleep(250 * time.Millisecond)
		for _, b := range w.brokers {
			if b.loss != nil && b.recovered() {
				b.Note(b.name, "has made up its loss")
				b.loss = nil
				w.history.Recovered(b.id)
			}
		}
	}
}

// recovered reports whether the loss is over. For an undetected loss it waits for a second without faults, in
// which the broker must detect it.
func (b *broker) recovered() bool {
	l := b.loss
	if l.unmounted || l.undetected && !b.noFaultActive(nil) || !b.caughtUp() {
		l.healthyChecks = 0
		return false
	}
	l.healthyChecks++
	return !l.undetected || l.healthyChecks > 4
}

// caughtUp reports whether the broker is in the ISR of all its partitions, with undamaged logs.
func (b *broker) caughtUp() bool {
	if !b.registered() || b.diskFaults > 0 || b.registryLostData {
		return false
	}
	if slices.ContainsFunc(b.hosted(), func(p namedPartition) bool { return !slices.Contains(p.ISR, b.id) }) {
		return false
	}
	if b.loss.corrupt {
		_, damaged := b.readLogs()
		return damaged == ""
	}
	return true
}
