package policy

import (
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
)

// A forced restore goes on without some brokers, which may have seen changes that
// the restored copy lacks. These gaps put the new numbers beyond all of theirs.
const (
	restoreEpochGap    = 10_000
	restoreProducerGap = 1_000_000 * producerIDBlock
)

// Restore begins a new generation of the metadata log. It must be a draft's first decision.
//
// members are the processes in the registry. Any other registered process is fenced, because it has either
// ended or still serves the cluster that this one was copied from, and clients must not be sent there.
func (d *Draft) Restore(members []registry.Member) {
	d.Position.Generation++
	d.NextProducerID += restoreProducerGap
	for _, b := range d.base.Brokers {
		running := slices.ContainsFunc(members, func(m registry.Member) bool { return m.Incarnation == b.Incarnation })
		d.setBroker(b, func(b *metadata.Broker) { b.Epoch, b.Fenced = d.brokerEpoch(b.ID), b.Fenced || !running })
	}
	for id := range d.allPartitions() {
		d.update(id, func(r *partitionEdit) {
			r.LeaderEpoch += restoreEpochGap
			r.Epoch += restoreEpochGap
		})
	}
	d.Note(slog.LevelWarn, "restored the metadata", "generation", d.Position.Generation, "sequence", d.base.Position.Sequence)
}

// RestoreAsNew is a [Draft.Restore] that makes a new cluster from copies of some brokers' data folders, and
// keeps no address of the old cluster. Each partition continues from the newest log among the copies. It
// returns the number of partitions of which the copies have no replica. Those wait for an operator, who may
// start them empty.
func (d *Draft) RestoreAsNew(copies []registry.Member) (missing int) {
	d.Restore(nil)
	d.ClusterID = messages.NewUUID(d.policy.random).String()
	d.Level = metadata.SupportedLevel
	var present nodes
	for _, m := range copies {
		present = append(present, m.Node)
		d.Brokers = d.BrokersWith(&metadata.Broker{ID: m.Node, Epoch: d.brokerEpoch(m.Node), Disk: m.Disk, PeerAddress: m.PeerAddress, Fenced: true})
	}
	for _, node := range without(d.registered(), present...) {
		d.Unregister(node)
	}
	for id, p := range d.allPartitions() {
		kept := intersect(p.Replicas, present)
		fullCopies := without(kept, p.Adding...)
		if len(kept) == 0 {
			kept = nodes{present[missing%len(present)]}
		}
		d.update(id, func(r *partitionEdit) {
			r.Replicas, r.Adding, r.Removing, r.ISR, r.candidates = kept, nil, nil, nil, candidates{suspect: fullCopies}
			if len(fullCopies) == 0 {
				r.recordLoss(metadata.Loss{Node: kept[0]})
				missing++
			}
		})
	}
	return missing
}
