package policy

import (
	"log/slog"

	"github.com/troupe-mq/troupe/messages"
)

const producerIDBlock = 1000

// A forced restore goes on without some brokers, which may have seen changes that
// the restored copy lacks. These gaps put the new numbers beyond all of theirs.
const (
	restoreEpochGap    = 10_000
	restoreProducerGap = 1_000_000 * producerIDBlock
)

// TakeOver records a new controller, and founds the cluster if there is none. The
// new controller's static settings apply from here on.
func (d *Draft) TakeOver(self messages.NodeID) {
	d.controller = &self
	if d.base.ClusterID == "" && d.clusterID == "" {
		d.clusterID = messages.NewUUID(d.policy.random).String()
	}
	for id := range d.allPartitions() {
		d.update(id, nil)
	}
}

// AllocateProducerIDs reserves the IDs from first to first+count-1.
func (d *Draft) AllocateProducerIDs() (first int64, count int32) {
	first = d.producerID
	d.producerID += producerIDBlock
	return first, producerIDBlock
}

// Restore begins a new generation of the metadata log. It must be a draft's first decision.
func (d *Draft) Restore() {
	d.generation++
	d.producerID += restoreProducerGap
	for _, b := range d.base.Brokers {
		d.setBroker(b, func(b *messages.Broker) { b.Epoch = d.brokerEpoch(b.ID) })
	}
	for id := range d.allPartitions() {
		d.update(id, func(r *revision) {
			r.LeaderEpoch += restoreEpochGap
			r.Epoch += restoreEpochGap
		})
	}
	d.note(slog.LevelWarn, "restored the metadata", "generation", d.generation, "sequence", d.base.Position.Sequence)
}
