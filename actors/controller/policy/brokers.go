package policy

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// Register records one process of a broker, unfenced, in place of any earlier one. Unless the earlier
// process stopped cleanly and used the same data folder, the broker leaves every ISR and eligible set until
// it has caught up. If the folder is a different one, its replicas have lost data.
//
// The broker itself makes sure that an earlier process on the same disk has ended. An earlier process on
// another disk must be fenced first.
func (d *Draft) Register(node messages.NodeID, incarnation messages.UUID, app peer.Application) messages.Code {
	earlier := d.Broker(node)
	switch {
	case node < 0:
		return kerr.InvalidRegistration.Code
	case app.Level.OrFirst() < d.Level:
		return kerr.UnsupportedVersion.Code
	case earlier != nil && earlier.Incarnation == incarnation:
		return 0
	case earlier != nil && earlier.Disk != app.Disk && !earlier.Fenced:
		return kerr.DuplicateBrokerRegistration.Code
	}

	// Ending the earlier incarnation's leaderships first gives each a new leader epoch.
	var lastStop string
	if earlier != nil {
		d.setBroker(earlier, func(b *metadata.Broker) { b.Fenced = true })
	}
	switch {
	case earlier == nil:
		lastStop = "none on this disk"
		d.updateHosted(node, func(r *partitionEdit) { r.disqualify(node) })
	case d.replacesFolder(earlier, app):
		lastStop = "on another data folder"
		d.replaceFolder(earlier, app)
	case !stoppedCleanly(earlier, app):
		lastStop = "unclean"
		d.updateHosted(node, func(r *partitionEdit) { r.demote(node) })
	default:
		lastStop = "clean"
		d.updateHosted(node, nil)
	}

	epoch := d.brokerEpoch(node)
	d.Brokers = d.BrokersWith(&metadata.Broker{
		ID: node, Epoch: epoch, Incarnation: incarnation, Disk: app.Disk,
		Rack: app.Rack, Endpoints: app.Endpoints, PeerAddress: app.PeerAddress,
	})
	d.updateHosted(node, nil)
	d.Note(slog.LevelInfo, "registered a broker", "broker", node, "epoch", epoch, "last_stop", lastStop)
	d.bootstrap(app.Bootstrap)
	d.growTopics()
	return 0
}

func stoppedCleanly(earlier *metadata.Broker, app peer.Application) bool {
	return app.CleanEpoch == earlier.Epoch ||
		app.CleanEpoch >= 0 && !app.CleanIncarnation.IsZero() && app.CleanIncarnation == earlier.Incarnation
}

// brokerEpoch comes from the log's position, so it is higher than any that the node
// had before it was unregistered, or in a history that a restore has dropped.
func (d *Draft) brokerEpoch(node messages.NodeID) int64 {
	epoch := d.Position.Generation<<40 + d.sequence()
	if b := d.base.Broker(node); b != nil {
		epoch = max(epoch, b.Epoch+1)
	}
	return epoch
}

// Fence takes a broker that seems dead out of every ISR and leadership.
func (d *Draft) Fence(node messages.NodeID) {
	if b := d.Broker(node); b != nil && !b.Fenced {
		d.setBroker(b, func(b *metadata.Broker) { b.Fenced = true })
		moved, offline := d.updateHosted(node, nil)
		level := slog.LevelWarn
		if b.Draining && offline == 0 {
			level = slog.LevelInfo
		}
		d.Note(level, "fenced a broker", "broker", node, "leaders_moved", moved, "went_offline", offline)
	}
}

// Unfence takes back a fenced broker whose registered incarnation has answered again.
func (d *Draft) Unfence(node messages.NodeID) {
	if b := d.Broker(node); b != nil && b.Fenced {
		d.setBroker(b, func(b *metadata.Broker) { b.Fenced, b.Dead = false, false })
		delete(d.policy.fencings, node)
		moved, _ := d.updateHosted(node, nil)
		d.Note(slog.LevelInfo, "unfenced a broker", "broker", node, "leaders_moved", moved)
		d.growTopics()
	}
}

// Drain prepares for a broker's shutdown. It moves the broker's leaderships where there is a successor, and
// removes it from the ISRs so that no write waits for it.
func (d *Draft) Drain(from messages.Follower) messages.Code {
	if !d.isCurrent(from) {
		return kerr.StaleBrokerEpoch.Code
	}
	if b := d.Broker(from.Node); !b.Draining {
		d.setBroker(b, func(b *metadata.Broker) { b.Draining = true })
		moved, _ := d.updateHosted(from.Node, nil)
		d.Note(slog.LevelInfo, "drained a broker", "broker", from.Node, "leaders_moved", moved)
	}
	return 0
}

// Unregister treats a broker's data as lost, so that no election waits for it. Its replicas
// stay assigned until they are moved or the node ID returns.
func (d *Draft) Unregister(node messages.NodeID) {
	d.Brokers = d.BrokersWithout(node)
	d.updateHosted(node, func(r *partitionEdit) { r.disqualify(node) })
	d.Removals = d.Removals.Without(slices.DeleteFunc(slices.Collect(d.Removals.All()), func(r metadata.Removal) bool { return r.Node != node })...)
	d.forgetDecommissioning(node)
	d.Configs = d.ConfigsWith(node, nil)
	d.Note(slog.LevelInfo, "unregistered a broker", "broker", node)
}

func (d *Draft) setBroker(b *metadata.Broker, change func(*metadata.Broker)) {
	next := *b
	change(&next)
	d.Brokers = d.BrokersWith(&next)
}

// updateHosted updates every partition with a replica on node. It counts those
// that gained another leader and those that lost theirs.
func (d *Draft) updateHosted(node messages.NodeID, decide func(*partitionEdit)) (moved, offline int) {
	for id, before := range d.allPartitions() {
		if !slices.Contains(before.Replicas, node) {
			continue
		}
		d.update(id, decide)
		switch d.Partition(id).Leader {
		case before.Leader:
		case messages.NoNode:
			offline++
		default:
			moved++
		}
	}
	return moved, offline
}

// SetDiskState records the state that a broker reports for its disk. Unlike a fenced broker, one with a full
// or failing disk can still be read, so it keeps leading where no replica has a better disk.
func (d *Draft) SetDiskState(node messages.NodeID, state metadata.DiskState) {
	b := d.Broker(node)
	if b == nil || b.DiskState == state {
		return
	}
	d.setBroker(b, func(b *metadata.Broker) { b.DiskState = state })
	moved, _ := d.updateHosted(node, nil)
	level := slog.LevelWarn
	if state == metadata.DiskSound {
		level = slog.LevelInfo
	}
	d.Note(level, "a broker's disk is "+state.String(), "broker", node, "leaders_moved", moved)
}

// byDisk orders registered brokers, the one with the better disk first.
func (d *Draft) byDisk(a, b messages.NodeID) int {
	return cmp.Compare(d.Broker(a).DiskState, d.Broker(b).DiskState)
}

// preferBetterDisks makes the member of the ISR with the best disk the leader, and removes the
// members whose disks would keep its writes from committing. If all disks are full nothing
// changes, so that reads, offset commits and transaction markers go on.
func (d *Draft) preferBetterDisks(r *partitionEdit) {
	if len(r.ISR) < 2 {
		return
	}
	if best := slices.MinFunc(r.ISR, d.byDisk); d.byDisk(best, r.Leader) < 0 && !d.handoverStallsCommits(r.id, &r.Partition, best) {
		r.Leader = best
	}
	r.ISR = d.keepingUp(r.id, r.ISR, r.Leader)
}

// handoverStallsCommits reports whether taking leadership from a broker with a full disk would
// leave the successor's ISR too small. Its high watermark would stay below what has been
// acknowledged, so readers would lose those records, and writers would gain nothing.
func (d *Draft) handoverStallsCommits(id messages.PartitionID, p *metadata.Partition, successor messages.NodeID) bool {
	left := d.keepingUp(id, p.ISR, successor)
	return !slices.Contains(left, p.Leader) && d.Broker(p.Leader).DiskState == metadata.DiskFull &&
		len(left) < int(d.minISR(id.Topic, len(p.Replicas)-len(p.Adding)))
}

// keepingUp returns the members of an ISR whose disks take every write that the leader's takes.
func (d *Draft) keepingUp(id messages.PartitionID, isr nodes, leader messages.NodeID) nodes {
	internal := coordination.IsInternalTopic(d.TopicByID(id.Topic).Name)
	return filter(isr, func(node messages.NodeID) bool { return !d.Broker(node).HoldsBack(d.Broker(leader), internal) })
}
