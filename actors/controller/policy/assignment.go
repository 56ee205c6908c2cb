package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

func (d *Draft) checkAssignment(assignment nodes) *Refusal {
	if len(assignment) == 0 {
		return Refuse(kerr.InvalidReplicaAssignment, "An assignment needs at least one replica.")
	}
	if i := slices.IndexFunc(assignment, func(node messages.NodeID) bool { return d.Broker(node) == nil }); i >= 0 {
		return Refuse(kerr.InvalidReplicaAssignment, "The assignment names broker %d, which is not registered.", assignment[i])
	}
	if !distinct(assignment) {
		return Refuse(kerr.InvalidReplicaAssignment, "The assignment names a broker more than once.")
	}
	return nil
}

// CheckNewAssignment refuses an assignment that a new partition with this replication factor cannot have.
func (d *Draft) CheckNewAssignment(assignment nodes, factor int) *Refusal {
	switch refused := d.checkAssignment(assignment); {
	case refused != nil:
		return refused
	case len(assignment) != factor:
		return Refuse(kerr.InvalidReplicaAssignment, "The assignment %v has %d replicas, but other partitions have %d.", assignment, len(assignment), factor)
	case !slices.ContainsFunc(assignment, d.active):
		return Refuse(kerr.InvalidReplicaAssignment, "None of the brokers %v is running.", assignment)
	}
	return d.checkCommissioned(assignment)
}

// checkCommissioned refuses to give a decommissioned broker a replica.
func (d *Draft) checkCommissioned(gaining nodes) *Refusal {
	if i := slices.IndexFunc(gaining, d.decommissioned); i >= 0 {
		return Refuse(kerr.InvalidReplicaAssignment, "The assignment names broker %d, which is decommissioned.", gaining[i])
	}
	return nil
}

// CheckDecommissioning refuses a list of decommissioned brokers that cannot be emptied.
func (d *Draft) CheckDecommissioning(list nodes) *Refusal {
	added := without(list, d.Settings.Balancer.Decommissioned...)
	if len(added) == 0 {
		return nil
	}
	if i := slices.IndexFunc(added, func(node messages.NodeID) bool { return d.Broker(node) == nil && d.totals.replicas[node] == 0 }); i >= 0 {
		return Refuse(kerr.InvalidConfig, "Broker %d is not registered.", added[i])
	}
	left := len(filter(without(d.registered(), list...), func(node messages.NodeID) bool { return !d.Broker(node).Dead }))
	if left == 0 {
		return Refuse(kerr.InvalidConfig, "No broker would be left. Add one first.")
	}
	for id, p := range d.allPartitions() {
		if replicas := p.Target(); len(replicas) > left && len(intersect(replicas, added)) > 0 {
			return Refuse(kerr.InvalidConfig, "Partition %s has %d replicas, and the brokers that would be left number %d. Add a broker first, or move it to fewer.",
				d.partitionName(id), len(replicas), left)
		}
	}
	return nil
}

// reassign starts a reassignment, which replaces any that is under way. A replica that the earlier one was
// adding is removed at once, unless an election might need it.
func (r *partitionEdit) reassign(assignment nodes) {
	original := without(r.Replicas, r.Adding...)
	needed := intersect(r.Adding, with(r.complete, r.suspect...))
	r.Adding = without(assignment, original...)
	r.Removing = without(with(original, needed...), assignment...)
	r.Replicas, r.Balancing = with(assignment, r.Removing...), false
}

// reassignmentDone reports whether the old replicas can go: the new ones are in sync,
// and those that stay are enough to take writes.
func (d *Draft) reassignmentDone(r *partitionEdit) bool {
	if !r.Reassigning() || len(without(r.Adding, r.ISR...)) > 0 {
		return false
	}
	staying := r.Target()
	return len(filter(intersect(staying, r.ISR), d.active)) >= int(d.minISR(r.id.Topic, len(staying)))
}

// Reassign begins an operator's reassignment, which pins the partition. With forBalancer it begins
// a move of the balancer's instead or, if the assignment is the present one, removes the pin.
func (d *Draft) Reassign(id messages.PartitionID, assignment nodes, mayResize, forBalancer bool) *Refusal {
	if refused := d.checkAssignment(assignment); refused != nil {
		return refused
	}
	before := d.Partition(id).Target()
	if refused := d.checkCommissioned(without(assignment, d.Partition(id).Replicas...)); refused != nil {
		return refused
	}
	if factor := len(before); !mayResize && len(assignment) != factor {
		return Refuse(kerr.InvalidReplicationFactor, "The replication factor would change from %d to %d, which the request does not allow.", factor, len(assignment))
	}
	switch {
	case forBalancer && slices.Equal(assignment, before):
		d.update(id, func(r *partitionEdit) { r.Pinned = false })
		return nil
	case forBalancer:
		d.updateForOperator(id, func(r *partitionEdit) { r.rebalance(assignment) })
	default:
		d.updateForOperator(id, func(r *partitionEdit) {
			r.reassign(assignment)
			r.Pinned = true
		})
	}
	d.Note(slog.LevelInfo, "reassigning a partition", "partition", d.partitionName(id), "replicas", slices.Clone(assignment))
	return nil
}

// CancelReassignment returns a partition to its original replicas, unless that could lose records.
func (d *Draft) CancelReassignment(id messages.PartitionID) *Refusal {
	p := d.Partition(id)
	if !p.Reassigning() {
		return Refuse(kerr.NoReassignmentInProgress, "The partition is not being reassigned.")
	}
	original := without(p.Replicas, p.Adding...)
	complete := with(p.ISR, p.Eligible...)
	switch kept := len(intersect(original, complete)); {
	case len(intersect(p.Adding, with(complete, p.LastKnown...))) == 0:
	case kept == 0:
		return Refuse(kerr.InvalidReplicaAssignment, "Cancelling could lose records: none of the original replicas %v is in sync.", original)
	case kept < int(p.MinISR):
		return Refuse(kerr.InvalidReplicaAssignment, "Cancelling would leave committed records on fewer brokers than min.insync.replicas, which is %d. "+
			"Wait until more of the original replicas %v are in sync, or move the partition elsewhere.", p.MinISR, original)
	}
	d.updateForOperator(id, func(r *partitionEdit) {
		// Without a pin, the balancer would begin its move again.
		r.Pinned, r.Balancing = r.Pinned || r.Balancing, false
		r.Replicas, r.Adding, r.Removing = original, nil, nil
	})
	d.Note(slog.LevelInfo, "cancelled a reassignment", "partition", d.partitionName(id), "replicas", original)
	return nil
}

// updateForOperator applies an operator's assignment. If that changes the replication factor, the topic no
// longer gains replicas as brokers join.
func (d *Draft) updateForOperator(id messages.PartitionID, decide func(*partitionEdit)) {
	factor := len(d.Partition(id).Target())
	d.update(id, decide)
	if len(d.Partition(id).Target()) != factor {
		d.edit(id.Topic).DefaultReplication = false
	}
}
