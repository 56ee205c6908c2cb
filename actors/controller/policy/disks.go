package policy

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// SetDiskState records what a broker says of its disk. Unlike a fenced broker, one whose
// disk is in trouble keeps what no other could serve better: it can still be read.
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

// preferBetterDisks hands a partition to the member of its ISR with the best disk, and
// takes out the members that would hold that one back. Where all disks are full nothing
// changes, so that reads, commits of offsets and transaction markers go on.
func (d *Draft) preferBetterDisks(r *partitionEdit) {
	if len(r.ISR) < 2 {
		return
	}
	if best := slices.MinFunc(r.ISR, d.byDisk); d.byDisk(best, r.Leader) < 0 && !d.handoverStallsCommits(r.id, &r.Partition, best) {
		r.Leader = best
	}
	leader, topic := d.Broker(r.Leader), d.TopicByID(r.id.Topic).Name
	r.ISR = filter(r.ISR, func(node messages.NodeID) bool {
		return !d.Broker(node).HoldsBack(leader, coordination.IsInternalTopic(topic))
	})
}

// handoverStallsCommits reports whether a full leader's successor would be left with too few in sync.
// Its high watermark would stand below what has been acknowledged, so readers would lose
// those records and the latest offset, and writers would gain nothing.
func (d *Draft) handoverStallsCommits(id messages.PartitionID, p *metadata.Partition, successor messages.NodeID) bool {
	next, topic := d.Broker(successor), d.TopicByID(id.Topic).Name
	if leader := d.Broker(p.Leader); !leader.HoldsBack(next, coordination.IsInternalTopic(topic)) || leader.DiskState != metadata.DiskFull {
		return false
	}
	left := filter(p.ISR, func(node messages.NodeID) bool {
		return !d.Broker(node).HoldsBack(next, coordination.IsInternalTopic(topic))
	})
	return len(left) < int(d.minISR(id.Topic, len(p.Replicas)-len(p.Adding)))
}
