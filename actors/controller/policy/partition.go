package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// candidates is what is known of a partition's replicas within one draft.
//
// No leader sees the intermediate states of a draft, so the high watermark cannot move during one. A replica
// that held every committed record in the base image therefore still does at the end of the draft, even if
// an earlier decision took it out of an ISR that was still large enough.
type candidates struct {
	// complete replicas hold every committed record.
	complete nodes
	// suspect replicas were complete, but may have lost data since.
	suspect nodes
	// losses has at most one entry for each replica. Such a replica is neither complete nor suspect.
	losses []metadata.Loss
}

// partitionEdit is a partition while one decision changes it.
type partitionEdit struct {
	metadata.Partition
	candidates
	id messages.PartitionID
	// newEpoch and newLeaderEpoch raise an epoch even if nothing else changes.
	newEpoch, newLeaderEpoch bool
}

// update applies a decision to a partition, restores the invariants and raises the epochs. With a nil
// decision, it only brings the partition in line with the brokers and the settings.
func (d *Draft) update(id messages.PartitionID, decide func(*partitionEdit)) {
	before := d.Partition(id)
	known, seen := d.candidates[id]
	if !seen {
		known = candidates{complete: with(before.ISR, before.Eligible...), suspect: before.LastKnown, losses: before.Lost}
	}
	r := partitionEdit{Partition: *before, candidates: known, id: id}
	if decide != nil {
		decide(&r)
	}
	d.restoreInvariants(&r)

	left := without(before.Replicas, r.Replicas...)
	if r.newLeaderEpoch || r.Leader != before.Leader || len(left) > 0 {
		// A new leader epoch is also what makes a leader forget how far a follower had come.
		r.LeaderEpoch++
	}
	changed := r.newEpoch || !before.Equal(&r.Partition)
	if changed || seen {
		d.candidates[id] = r.candidates
	}
	if !changed {
		return
	}
	after := r.Partition
	after.Epoch++
	t := d.edit(id.Topic)
	t.Partitions[id.Index] = &after
	d.totals.add(before.Target(), -1)
	d.totals.add(after.Target(), 1)
	d.Removals = d.Removals.With(d.removals(t, id.Index, left)...)
	// A replica that is assigned again must not be deleted. Whether or not its old folder
	// survives, it is outside the ISR and catches up like any new replica.
	d.Removals = d.Removals.Without(d.removals(t, id.Index, without(after.Replicas, before.Replicas...))...)
}

// restoreInvariants derives the leader, the minimum ISR size and the candidate lists from what a decision
// has set, and ends a reassignment that is done.
func (d *Draft) restoreInvariants(r *partitionEdit) {
	r.complete = intersect(r.Replicas, with(r.complete, r.ISR...))
	d.chooseLeader(r)
	if d.reassignmentDone(r) {
		r.Replicas, r.Adding, r.Removing = r.Target(), nil, nil
		r.complete = intersect(r.Replicas, r.complete)
		d.chooseLeader(r)
	}
	d.endBalancing(r)
	r.suspect = without(intersect(r.Replicas, r.suspect), r.complete...)
	r.forgetLosses(func(l metadata.Loss) bool {
		return !slices.Contains(r.Replicas, l.Node) || slices.Contains(r.complete, l.Node)
	})

	// Replicas that are still being added do not count, or gaining one would stop writes.
	r.MinISR = d.minISR(r.id.Topic, len(r.Replicas)-len(r.Adding))
	r.Eligible, r.LastKnown, r.Lost = nil, nil, nil
	if len(r.ISR) < int(r.MinISR) {
		// The high watermark cannot move, so replicas that hold every committed record keep doing so.
		r.Eligible, r.LastKnown = without(r.complete, r.ISR...), r.suspect
		if d.Level >= metadata.LossLevel {
			r.Lost = r.losses
		}
	}
}

func (d *Draft) minISR(topic messages.UUID, replicas int) int32 {
	return min(d.topicSettings(topic).MinInsyncReplicas, int32(max(replicas, 1)))
}

// chooseLeader removes the brokers that are not active from the ISR. If the leader is one of them, it elects
// the first active member of the ISR or, failing that, an active complete replica.
func (d *Draft) chooseLeader(r *partitionEdit) {
	isr := filter(intersect(r.Replicas, r.ISR), d.active)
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
	d.preferBetterDisks(r)
}

// demote removes a replica from the ISR. If the replica was complete, it becomes suspect.
func (r *partitionEdit) demote(node messages.NodeID) {
	if slices.Contains(r.complete, node) {
		r.suspect = with(r.suspect, node)
	}
	r.ISR, r.complete = without(r.ISR, node), without(r.complete, node)
}

// Report decides on a leader's ISR proposal or a replica's withdrawal. The draft may have changed even if
// the code is not 0, because a refused proposal also raises the partition epoch.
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
	isr, code := d.checkProposal(report, p)
	d.update(report.Partition, func(r *partitionEdit) {
		r.newEpoch = true
		if code == 0 {
			r.ISR = isr
		}
	})
	if dropped := without(p.ISR, isr...); code == 0 && len(dropped) > 0 {
		d.Note(slog.LevelInfo, "replicas fell out of sync", "partition", d.partitionName(report.Partition), "replicas", dropped, "isr", isr)
	}
	return code
}

func (d *Draft) checkProposal(report peer.ReplicaReport, p *metadata.Partition) (nodes, messages.Code) {
	var isr nodes
	for _, member := range report.ISR {
		isr = append(isr, member.Node)
	}
	switch {
	case !d.isCurrent(report.From):
		return nil, kerr.StaleBrokerEpoch.Code
	case report.From.Node != p.Leader:
		return nil, kerr.NotLeaderForPartition.Code
	case !slices.Contains(isr, p.Leader) || !distinct(isr) || len(without(isr, p.Replicas...)) > 0:
		return nil, kerr.InvalidRequest.Code
	}
	for _, member := range report.ISR {
		if !slices.Contains(p.ISR, member.Node) && (!d.isCurrent(member) || !d.active(member.Node)) {
			return nil, kerr.IneligibleReplica.Code
		}
	}
	return isr, 0
}

func (d *Draft) withdraw(report peer.ReplicaReport, p *metadata.Partition) messages.Code {
	node := report.From.Node
	switch {
	case !d.isCurrent(report.From):
		return kerr.StaleBrokerEpoch.Code
	case !slices.Contains(p.Replicas, node):
		return kerr.ReplicaNotAvailable.Code
	}
	d.update(report.Partition, func(r *partitionEdit) {
		if report.Lost {
			r.recordLoss(metadata.Loss{Node: node, End: report.LostEnd})
		}
		r.demote(node)
		r.newLeaderEpoch = true
	})
	d.Note(slog.LevelWarn, "a replica withdrew because it may lack committed records",
		"partition", d.partitionName(report.Partition), "broker", node, "leader", d.Partition(report.Partition).Leader)
	return 0
}

// isCurrent reports whether f names a node's latest registration.
func (d *Draft) isCurrent(f messages.Follower) bool {
	b := d.Broker(f.Node)
	return b != nil && b.Epoch == f.BrokerEpoch
}

// nodes is an ordered set of brokers. Images share these slices, so none of the
// functions here changes one in place.
type nodes = []messages.NodeID

func filter(set nodes, keep func(messages.NodeID) bool) nodes {
	var kept nodes
	for _, node := range set {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}

func without(set nodes, drop ...messages.NodeID) nodes {
	return filter(set, func(node messages.NodeID) bool { return !slices.Contains(drop, node) })
}

// intersect returns the members of set that are also in others, in the order of set.
func intersect(set, others nodes) nodes {
	return filter(set, func(node messages.NodeID) bool { return slices.Contains(others, node) })
}

func with(set nodes, add ...messages.NodeID) nodes { return slices.Concat(set, without(add, set...)) }

func distinct(set nodes) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(set)))) == len(set)
}
