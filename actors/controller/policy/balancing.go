package policy

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// fencing records since when this controller has seen one registration of a broker fenced.
type fencing struct {
	epoch int64
	since time.Time
}

// MarkDeadBrokers marks the brokers that this controller has seen fenced for balancer.rebuild.after.ms. The
// mark is stored, so the next controller continues the rebuild. The time waited is not stored, so the next
// controller waits the whole time again.
func (d *Draft) MarkDeadBrokers(now time.Time) {
	config, fencings := d.Settings.Balancer, d.policy.fencings
	maps.DeleteFunc(fencings, func(node messages.NodeID, a fencing) bool {
		b := d.Broker(node)
		return b == nil || !b.Fenced || b.Epoch != a.epoch
	})
	for _, b := range d.Brokers {
		a, known := fencings[b.ID]
		switch {
		case !b.Fenced || b.Dead:
		case !known:
			fencings[b.ID] = fencing{b.Epoch, now}
		case config.Enabled && now.Sub(a.since) >= config.RebuildAfter:
			d.setBroker(b, func(b *metadata.Broker) { b.Dead = true })
			d.Note(slog.LevelWarn, "a broker has stayed down, so its replicas will be rebuilt on the others", "broker", b.ID, "down_for", now.Sub(a.since).Round(time.Second))
		}
	}
}

// CancelStalledMoves cancels the balancer's moves that wait for a full or failing disk and so keep a
// partition on a dead or decommissioned broker. It keeps a move that itself removes a replica from such a
// broker: cancelling that would free the space that it waits for, and the partition could move back and
// forth.
func (d *Draft) CancelStalledMoves() {
	leaving := func(node messages.NodeID) bool {
		b := d.Broker(node)
		return d.decommissioned(node) || d.Settings.Balancer.Enabled && (b == nil || b.Dead)
	}
	diskTrouble := func(b *metadata.Broker) bool { return b != nil && (b.LowSpace || b.DiskState != metadata.DiskSound) }
	if !slices.ContainsFunc(d.Brokers, diskTrouble) {
		return
	}
	for id, p := range d.allPartitions() {
		if !p.Balancing || p.Leader == messages.NoNode || len(intersect(p.Adding, p.ISR)) > 0 ||
			!slices.ContainsFunc(p.Adding, func(node messages.NodeID) bool { return diskTrouble(d.Broker(node)) }) ||
			!slices.ContainsFunc(p.Target(), leaving) || slices.ContainsFunc(p.Removing, leaving) {
			continue
		}
		d.update(id, func(r *partitionEdit) { r.reassign(without(p.Replicas, p.Adding...)) })
		d.Note(slog.LevelInfo, "the balancer calls off a move that waits for a disk", "partition", d.partitionName(id), "brokers", p.Adding)
	}
}

// SetLowSpace records whether a broker's disk has too little space to receive a move.
func (d *Draft) SetLowSpace(node messages.NodeID, lowSpace bool) {
	b := d.Broker(node)
	if b == nil || b.LowSpace == lowSpace {
		return
	}
	d.setBroker(b, func(b *metadata.Broker) { b.LowSpace = lowSpace })
	if lowSpace {
		d.Note(slog.LevelWarn, "a broker is short of disk space, so moves to it wait", "broker", node)
	} else {
		d.Note(slog.LevelInfo, "a broker has room for moves again", "broker", node)
	}
}

// StartMoves starts moves that were planned for the base image. It skips a move if the draft has changed its
// partition, or if one of its new brokers no longer accepts replicas.
func (d *Draft) StartMoves(moves []balance.Move) {
	for _, m := range moves {
		t, gaining := d.Topic(m.Topic), without(m.To, m.From...)
		if t == nil || t.Partition(m.Index) != d.base.Topic(m.Topic).Partition(m.Index) || len(filter(gaining, d.acceptsReplicas)) < len(gaining) {
			continue
		}
		id := messages.PartitionID{Topic: t.ID, Index: m.Index}
		d.update(id, func(r *partitionEdit) { r.rebalance(m.To) })
		d.Note(slog.LevelInfo, "the balancer moves a partition", "partition", d.partitionName(id), "from", m.From, "to", m.To, "reason", m.Reason)
	}
}

// rebalance starts a reassignment and marks it as the balancer's.
func (r *partitionEdit) rebalance(assignment nodes) {
	r.reassign(assignment)
	r.Balancing = true
}

// endBalancing finishes a move of the balancer's whose reassignment is done, by electing the new preferred
// leader.
func (d *Draft) endBalancing(r *partitionEdit) {
	if !r.Balancing || r.Reassigning() {
		return
	}
	r.Balancing = false
	if d.Settings.AutoLeaderRebalance && slices.Contains(r.ISR, r.Replicas[0]) && d.Broker(r.Replicas[0]).DiskState == metadata.DiskSound {
		r.Leader = r.Replicas[0]
	}
}

func (d *Draft) decommissioned(node messages.NodeID) bool {
	return slices.Contains(d.Settings.Balancer.Decommissioned, node)
}

// acceptsReplicas reports whether a broker is running and is to hold replicas.
func (d *Draft) acceptsReplicas(node messages.NodeID) bool {
	return d.active(node) && !d.decommissioned(node)
}

// commissioned counts the registered brokers that may be given replicas.
func (d *Draft) commissioned() int {
	return len(without(d.registered(), d.Settings.Balancer.Decommissioned...))
}

// forgetDecommissioning frees an unregistered broker's node ID for a new broker.
func (d *Draft) forgetDecommissioning(node messages.NodeID) {
	config := maps.Clone(d.Configs[messages.NoNode])
	list := settings.SplitList(config[settings.DecommissionedKey])
	if !slices.Contains(list, strconv.Itoa(int(node))) {
		return
	}
	list = slices.DeleteFunc(list, func(item string) bool { return item == strconv.Itoa(int(node)) })
	config[settings.DecommissionedKey] = strings.Join(list, ",")
	if len(list) == 0 {
		delete(config, settings.DecommissionedKey)
	}
	d.Configs, d.Settings = d.ConfigsWith(messages.NoNode, config), d.Settings.WithDynamic(config, nil)
}
