package policy

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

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
