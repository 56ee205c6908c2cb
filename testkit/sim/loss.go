package sim

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// loss is a broker's state from a fault that may have cost it committed records
// until it has them all again.
type loss struct {
	// counted says that it is among the losses that the settings survive only so many of.
	counted bool
	// rotten says that a bit was flipped, which the broker may not have found yet.
	rotten bool
	// hidden says that the broker may be in an ISR before it has found the loss.
	hidden bool
	// spare says that the history was not told, because all that was lost has a copy
	// elsewhere. No other loss may then take that copy.
	spare bool
	// unmounted says that the broker's real folder has yet to come back.
	unmounted bool
	// outdated says that the broker has yet to register with a folder from before its last run.
	outdated bool
	// seenWhole counts the checks in a row that found the broker whole.
	seenWhole int
}

// affordable reports whether the settings promise to survive a loss on this broker now.
func (b *broker) affordable(kind history.Loss) bool {
	if kind == history.PowerLoss && b.plan.Promise.FlushEveryWrite {
		return true
	}
	lossy := 1
	for _, other := range b.brokers {
		if other != b && other.loss != nil && other.loss.counted {
			lossy++
		}
	}
	return lossy < b.plan.Promise.MinISR
}

// lose tells the history of a loss, if the plan allows it, and reports whether it does.
func (b *broker) lose(kind history.Loss) bool {
	spared := slices.ContainsFunc(b.brokers, func(other *broker) bool { return other.loss != nil && other.loss.spare })
	if b.forgetful || spared || !b.affordable(kind) && (!b.plan.Reckless || b.rotting()) {
		return false
	}
	// An unclean election forgets the other candidates.
	b.beyondPromise = b.beyondPromise || !b.affordable(kind) || b.plan.Promise.UncleanElection
	clear(b.inherited)
	if b.loss == nil {
		b.loss = &loss{}
	}
	b.loss.counted = b.loss.counted || kind == history.DiskLoss || !b.plan.Promise.FlushEveryWrite
	b.history.Lose(b.id, kind)
	return true
}

// loseSpare is lose for a stopped broker whose every record another replica has too.
// No record may then be lost, whatever the settings promise.
func (b *broker) loseSpare() bool {
	// With a minimum ISR of 1, a reassignment may drop the other replica at any time.
	if !b.lossless() || b.plan.Admin && b.plan.Promise.MinISR == 1 || !b.dispensable() {
		return false
	}
	b.Count("operator", "a mistake was made that may cost no record")
	b.noteLoss(loss{counted: true, spare: true})
	return true
}

// noteLoss notes a loss of which the history is not told.
func (b *broker) noteLoss(l loss) {
	b.beyondPromise = b.beyondPromise || !b.affordable(history.DiskLoss) || b.plan.Promise.UncleanElection
	b.loss = &l
	clear(b.inherited)
}

// lossless reports whether every broker, and the registry, has all that it should.
func (w *world) lossless() bool {
	return !w.forgetful && !slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.loss != nil })
}

// rotting reports whether some broker has a flipped bit. Its replica cannot lead, so
// losing the other copies would leave the partition offline, as it should.
func (w *world) rotting() bool {
	return slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.loss != nil && b.loss.rotten })
}

// checkRegistration holds that a folder from before the broker's last run has no claim to lead.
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

// recovered gives a broker with a hidden loss a second without faults to find it.
func (b *broker) recovered() bool {
	l := b.loss
	if l.unmounted || l.hidden && !b.quiet(nil) || !b.whole() {
		l.seenWhole = 0
		return false
	}
	l.seenWhole++
	return !l.hidden || l.seenWhole > 4
}

// whole reports whether the broker is in every ISR, with sound logs.
func (b *broker) whole() bool {
	if !b.registered() || b.sickDisk > 0 || b.forgetful {
		return false
	}
	for p := range partitionsOf(b.image) {
		if slices.Contains(p.Replicas, b.id) && !slices.Contains(p.ISR, b.id) {
			return false
		}
	}
	if b.loss.rotten {
		_, damaged := b.readLogs()
		return damaged == ""
	}
	return true
}
