package sim

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
)

// meetDamage flips a bit in a leader's log, and then has a consumer or a coordinator read
// that log from its start. The leader must step down at once, and not wait for the scrub.
func (f *fault) meetDamage() {
	p, topic := f.partition(), f.image.TopicByID(f.target.Topic)
	if p.Leader == messages.NoNode || !f.calm() {
		return
	}
	b, folder := f.broker(p.Leader), path.Join(dataDir, messages.PartitionName(topic.Name, f.target.Index))
	if !f.flipInBatch(b, slices.DeleteFunc(b.segments(), func(name string) bool { return path.Dir(name) != folder })) {
		return
	}
	undisturbed := func(d time.Duration) bool {
		return !f.await(d, func(e event) bool { return e.kind == beganFault }) && !f.healing
	}
	if !undisturbed(workload.ServedUnchecked) {
		return
	}
	if coordination.IsInternalTopic(topic.Name) {
		coordinator := fmt.Sprint("group ", f.target.Index)
		if topic.Name == coordination.Transactions.Topic {
			coordinator = fmt.Sprint("txn ", f.target.Index)
		}
		for _, actor := range b.life.node.Stage().Actors() {
			if actor.Name() == coordinator {
				f.panicIn(b, actor)
			}
		}
	} else {
		f.workload.Reread(f.target)
	}
	// A batch before the log's start is never read.
	mayBeTrimmed := !coordination.IsInternalTopic(topic.Name) && (f.plan.Admin || f.plan.Topics[0].Retention)
	if undisturbed(time.Second) && !mayBeTrimmed && f.partition().LeaderEpoch == p.LeaderEpoch {
		if _, damaged := b.readLogs(); path.Dir(damaged) == folder {
			f.Fail("%s still leads with %s, a second after a reader met the damage", b.name, damaged)
		}
	}
}
