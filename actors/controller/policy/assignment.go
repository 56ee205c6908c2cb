package policy

import (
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
	left := 0
	for _, b := range d.Brokers {
		if !b.Dead && !slices.Contains(list, b.ID) {
			left++
		}
	}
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
