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
	if b.forgetful || !b.affordable(kind) && (!b.plan.Reckless || b.rotting()) {
		return false
	}
	if b.loss == nil {
		b.loss = &loss{}
	}
	b.loss.counted = b.loss.counted || kind == history.DiskLoss || !b.plan.Promise.FlushEveryWrite
	b.history.Lose(b.id, kind)
	return true
}

// rotting reports whether some broker has a flipped bit. Its replica cannot lead, so
// losing the other copies would leave the partition offline, as it should.
func (w *world) rotting() bool {
	return slices.ContainsFunc(w.brokers, func(b *broker) bool { return b.loss != nil && b.loss.rotten })
}

// watchLosses tells the history when a broker has recovered.
func (w *world) watchLosses(r *sched.Routine) {
	for {
		r.Sleep(250 * time.Millisecond)
		for _, b := range w.brokers {
			if b.loss != nil && b.whole() {
				b.Note(b.name, "has made up its loss")
				b.loss = nil
				w.history.Recovered(b.id)
			}
		}
	}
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
