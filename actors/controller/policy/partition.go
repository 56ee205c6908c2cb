package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// standing is what is known of a partition's replicas within one draft.
//
// No leader ever sees the states that a draft passes through, so the high
// watermark cannot move on their account. A replica that was complete in the base
// image therefore stays complete for the whole draft, even if one decision takes it
// out of an ISR that is still large enough and only the next shrinks that further.
type standing struct {
	// complete replicas hold every committed record.
	complete nodes
	// doubted replicas were complete until they may have lost data.
	doubted nodes
	// lost has at most one entry for a replica, which is neither complete nor doubted.
	lost []metadata.Loss
}

// revision is a partition while one decision changes it.
type revision struct {
	metadata.Partition
	standing
	id messages.PartitionID
	// newEpoch and newLeaderEpoch raise an epoch even if nothing else changes.
	newEpoch, newLeaderEpoch bool
}

// update applies a decision to a partition, restores the rules and raises the
// epochs. A nil decision only catches up with brokers and settings.
func (d *Draft) update(id messages.PartitionID, decide func(*revision)) {
	before := d.Partition(id)
	known, seen := d.standings[id]
	if !seen {
		known = standing{complete: with(before.ISR, before.Eligible...), doubted: before.LastKnown, lost: before.Lost}
	}
	r := revision{Partition: *before, standing: known, id: id}
	if decide != nil {
		decide(&r)
	}
	d.settle(&r)

	left := without(before.Replicas, r.Replicas...)
	if r.newLeaderEpoch || r.Leader != before.Leader || len(left) > 0 {
		// A new leader epoch is also what makes a leader forget how far a follower had come.
		r.LeaderEpoch++
	}
	changed := r.newEpoch || !before.Equal(&r.Partition)
	if changed || seen {
		d.standings[id] = r.standing
	}
	if !changed {
		return
	}
	after := r.Partition
	after.Epoch++
	t := d.edit(id.Topic)
	t.Partitions[id.Index] = &after
	d.totals.add(target(before), -1)
	d.totals.add(target(&after), 1)
	d.Removals = d.Removals.With(d.removals(t, id.Index, left)...)
	// A replica that is assigned again must not be deleted. Whether or not its old folder
	// survives, it is outside the ISR and catches up like any new replica.
	d.Removals = d.Removals.Without(d.removals(t, id.Index, without(after.Replicas, before.Replicas...))...)
}

// settle derives the rest of a partition from what a decision left.
func (d *Draft) settle(r *revision) {
	r.complete = among(r.Replicas, with(r.complete, r.ISR...))
	d.chooseLeader(r)
	if d.reassigned(r) {
		r.Replicas, r.Adding, r.Removing = target(&r.Partition), nil, nil
		r.complete = among(r.Replicas, r.complete)
		d.chooseLeader(r)
	}
	d.endBalancing(r)
	r.doubted = without(among(r.Replicas, r.doubted), r.complete...)
	r.forgetLosses(func(l metadata.Loss) bool {
		return !slices.Contains(r.Replicas, l.Node) || slices.Contains(r.complete, l.Node)
	})

	// Replicas that are still being added do not count, or gaining one would stop writes.
	r.MinISR = d.minISR(r.id.Topic, len(r.Replicas)-len(r.Adding))
	r.Eligible, r.LastKnown, r.Lost = nil, nil, nil
	if len(r.ISR) < int(r.MinISR) {
		// The high watermark stands still, so whoever is complete stays so.
		r.Eligible, r.LastKnown = without(r.complete, r.ISR...), r.doubted
		if d.Level >= metadata.LossLevel {
			r.Lost = r.lost
		}
	}
}

func (d *Draft) minISR(topic messages.UUID, replicas int) int32 {
	return min(d.topicSettings(topic).MinInsyncReplicas, int32(max(replicas, 1)))
}

// chooseLeader takes brokers that are not active out of the ISR and, if the leader
// is among them, elects the first active replica of the ISR or else of the complete.
func (d *Draft) chooseLeader(r *revision) {
	isr := filter(among(r.Replicas, r.ISR), d.active)
	if len(isr) == 0 {
		isr = filter(r.complete, d.active)
		slices.SortStableFunc(isr, d.byDisk)
		isr = isr[:min(1, len(isr))]
	}
	leader := d.Broker(r.Leader)
	switch {
	case slices.Contains(isr, r.Leader):
	case len(isr) > 0:
		r.Leader = isr[0]
	case leader != nil && !leader.Fenced && slices.Contains(r.complete, r.Leader):
		// A draining leader with no successor serves for as long as it can.
		isr = nodes{r.Leader}
	default:
		r.Leader = messages.NoNode
	}
	r.ISR = isr
	d.favourSoundDisks(r)
}

// doubt ends a replica's claim to hold every committed record.
func (r *revision) doubt(node messages.NodeID) {
	if slices.Contains(r.complete, node) {
		r.doubted = with(r.doubted, node)
	}
	r.ISR, r.complete = without(r.ISR, node), without(r.complete, node)
}

// Report judges a replica's report. The draft may have changed even if the code is not 0.
func (d *Draft) Report(report peer.ReplicaReport) messages.Code {
	p := d.Partition(report.Partition)
	switch {
	case d.TopicByID(report.Partition.Topic) == nil:
		return kerr.UnknownTopicID.Code
	case p == nil:
		return kerr.UnknownTopicOrPartition.Code
	case report.Withdraw:
		return d.withdraw(report, p)
	case report.PartitionEpoch != p.Epoch:
		return kerr.InvalidUpdateVersion.Code
	}
	isr, code := d.judgeProposal(report, p)
	d.update(report.Partition, func(r *revision) {
		r.newEpoch = true
		if code == 0 {
			r.ISR = isr
		}
	})
	if dropped := without(p.ISR, isr...); code == 0 && len(dropped) > 0 {
		d.note(slog.LevelInfo, "replicas fell out of sync", "partition", d.partitionName(report.Partition), "replicas", dropped, "isr", isr)
	}
	return code
}

func (d *Draft) judgeProposal(report peer.ReplicaReport, p *metadata.Partition) (nodes, messages.Code) {
	var isr nodes
	for _, member := range report.ISR {
		isr = append(isr, member.Node)
	}
	switch {
	case !d.current(report.From):
		return nil, kerr.StaleBrokerEpoch.Code
	case report.From.Node != p.Leader:
		return nil, kerr.NotLeaderForPartition.Code
	case !slices.Contains(isr, p.Leader) || !distinct(isr) || len(without(isr, p.Replicas...)) > 0:
		return nil, kerr.InvalidRequest.Code
	}
	for _, member := range report.ISR {
		if !slices.Contains(p.ISR, member.Node) && (!d.current(member) || !d.active(member.Node)) {
			return nil, kerr.IneligibleReplica.Code
		}
	}
	return isr, 0
}

func (d *Draft) withdraw(report peer.ReplicaReport, p *metadata.Partition) messages.Code {
	node := report.From.Node
	switch {
	case !d.current(report.From):
		return kerr.StaleBrokerEpoch.Code
	case !slices.Contains(p.Replicas, node):
		return kerr.ReplicaNotAvailable.Code
	}
	d.update(report.Partition, func(r *revision) {
		if report.Lost {
			r.lose(metadata.Loss{Node: node, End: report.LostEnd})
		}
		r.doubt(node)
		r.newLeaderEpoch = true
	})
	d.note(slog.LevelWarn, "a replica withdrew because it may lack committed records",
		"partition", d.partitionName(report.Partition), "broker", node, "leader", d.Partition(report.Partition).Leader)
	return 0
}

// current reports whether f names a node's latest registration.
func (d *Draft) current(f messages.Follower) bool {
	b := d.Broker(f.Node)
	return b != nil && b.Epoch == f.BrokerEpoch
}
