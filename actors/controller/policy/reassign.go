package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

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
