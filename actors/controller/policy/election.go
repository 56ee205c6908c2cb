package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

// maxRebalanceMoves bounds how many partitions one Rebalance disturbs.
const maxRebalanceMoves = 1000

// Rebalance hands leadership back to preferred replicas that are in sync, if
// auto.leader.rebalance.enable allows.
func (d *Draft) Rebalance() {
	if !d.Settings.AutoLeaderRebalance {
		return
	}
	moved := 0
	for id, p := range d.allPartitions() {
		if moved < maxRebalanceMoves && p.Leader != p.Replicas[0] && d.ElectPreferred(id) == nil {
			moved++
		}
	}
	if moved > 0 {
		d.Note(slog.LevelInfo, "returned leadership to preferred replicas", "partitions", moved)
	}
}

// ElectPreferred makes the first replica of the assignment the leader.
func (d *Draft) ElectPreferred(id messages.PartitionID) *Refusal {
	p := d.Partition(id)
	preferred := p.Replicas[0]
	switch {
	case p.Leader == preferred:
		return Refuse(kerr.ElectionNotNeeded, "The preferred replica leads already.")
	case !slices.Contains(p.ISR, preferred):
		return Refuse(kerr.PreferredLeaderNotAvailable, "The preferred replica, on broker %d, is not in sync.", preferred)
	case d.byDisk(preferred, p.Leader) > 0:
		return Refuse(kerr.PreferredLeaderNotAvailable, "The disk of the preferred replica, on broker %d, is %v.", preferred, d.Broker(preferred).DiskState)
	case d.handoverStallsCommits(id, p, preferred):
		return Refuse(kerr.PreferredLeaderNotAvailable, "Too few replicas have room on their disks for min.insync.replicas.")
	}
	d.update(id, func(r *partitionEdit) { r.Leader = preferred })
	return nil
}

// ForceElection elects the running replica with the newest log.
func (d *Draft) ForceElection(id messages.PartitionID) *Refusal {
	if d.Partition(id).Leader != messages.NoNode {
		return Refuse(kerr.ElectionNotNeeded, "The partition has a leader.")
	}
	s := d.compareLogs(id)
	if opening := filter(s.unanswered, d.active); len(opening) > 0 {
		return Refuse(kerr.ReplicaNotAvailable, "Broker %d runs, and has yet to say how far its log reaches. Try again, or stop it to go on without it.", opening[0])
	}
	if s.bestActive == messages.NoNode {
		return Refuse(kerr.EligibleLeadersNotAvailable, "No running broker has an intact replica. Start one, or salvage a damaged log as docs/recovery.md describes.")
	}
	d.electUnclean(id, s, "an operator forced the election")
	return nil
}

// AcceptLoss forces an election, but only in a partition that has no eligible or last known replica.
func (d *Draft) AcceptLoss(id messages.PartitionID) *Refusal {
	if p := d.Partition(id); p.Leader == messages.NoNode && !p.AwaitsOperator() {
		return Refuse(kerr.EligibleLeadersNotAvailable, "Brokers %v may have all its records. Start them, or force the election of this partition by name.", with(p.Eligible, p.LastKnown...))
	}
	return d.ForceElection(id)
}
