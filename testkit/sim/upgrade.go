package sim

import (
	"slices"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// upgrade restarts the brokers one at a time, each with support for this release's feature level.
func (w *world) upgrade(r *sched.Routine) {
	f := &fault{world: w, Routine: r, kind: &faultKind{name: "rolling upgrade"}}
	w.workload.HoldMoves(true)
	defer w.workload.HoldMoves(false)
	for _, i := range w.Loop.Rand.Perm(len(w.brokers)) {
		w.waitUntil(r, "settle between upgrades", w.notConverged)
		b := w.brokers[i]
		restart := f.shutDown(b)[0]
		f.stayDown()
		b.level = metadata.SupportedLevel
		restart()
	}
	w.waitUntil(r, "raise its feature level", func() string {
		if w.image.Level < metadata.SupportedLevel {
			return "it is still at the first"
		}
		return ""
	})
}

// checkLevel fails the run if the metadata is in a format that some broker cannot read.
func (w *world) checkLevel() {
	if i := slices.IndexFunc(w.brokers, func(b *broker) bool { return b.level < w.image.Level }); i >= 0 {
		w.Fail("the feature level rose to %d before %s was upgraded", w.image.Level, w.brokers[i].name)
	}
}
