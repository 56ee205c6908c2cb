package policy

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// absence is how long one registration of a broker has been seen fenced.
type absence struct {
	epoch int64
	since time.Time
}

// GiveUp marks as dead the brokers that this controller has seen fenced for
// balancer.rebuild.after.ms. The mark is durable, so that a successor carries on with
// the rebuild. The wait is not: a successor begins it again, which errs towards patience.
func (d *Draft) GiveUp(now time.Time) {
	config, absences := d.Settings.Balancer, d.policy.absences
	maps.DeleteFunc(absences, func(node messages.NodeID, a absence) bool {
		b := d.Broker(node)
		return b == nil || !b.Fenced || b.Epoch != a.epoch
	})
	for _, b := range d.Brokers {
		a, known := absences[b.ID]
		switch {
		case !b.Fenced || b.Dead:
		case !known:
			absences[b.ID] = absence{b.Epoch, now}
		case config.Enabled && now.Sub(a.since) >= config.RebuildAfter:
			d.setBroker(b, func(b *metadata.Broker) { b.Dead = true })
			d.note(slog.LevelWarn, "a broker has stayed down, so its replicas will be rebuilt on the others", "broker", b.ID, "down_for", now.Sub(a.since).Round(time.Second))
		}
	}
}

// GiveWay calls off the balancer's moves that wait for a disk, which may be for ever,
// where they keep a partition from leaving a broker that is dead or decommissioned.
// A move that itself leaves such a broker stays: sent elsewhere, it would free the room
// that it waits for, and could go to and fro.
func (d *Draft) GiveWay() {
	leaving := func(node messages.NodeID) bool {
		b := d.Broker(node)
		return d.decommissioned(node) || d.Settings.Balancer.Enabled && (b == nil || b.Dead)
	}
	troubled := func(b *metadata.Broker) bool { return b != nil && (b.LowSpace || b.DiskState != metadata.DiskSound) }
	if !slices.ContainsFunc(d.Brokers, troubled) {
		return
	}
	for id, p := range d.allPartitions() {
		if !p.Balancing || p.Leader == messages.NoNode || len(among(p.Adding, p.ISR)) > 0 ||
			!slices.ContainsFunc(p.Adding, func(node messages.NodeID) bool { return troubled(d.Broker(node)) }) ||
			!slices.ContainsFunc(target(p), leaving) || slices.ContainsFunc(p.Removing, leaving) {
			continue
		}
		d.update(id, func(r *revision) { r.reassign(without(p.Replicas, p.Adding...)) })
		d.note(slog.LevelInfo, "the balancer calls off a move that waits for a disk", "partition", d.partitionName(id), "brokers", p.Adding)
	}
}

// SetCramped records whether a broker's disk has too little room to take in a move.
func (d *Draft) SetCramped(node messages.NodeID, cramped bool) {
	b := d.Broker(node)
	if b == nil || b.LowSpace == cramped {
		return
	}
	d.setBroker(b, func(b *metadata.Broker) { b.LowSpace = cramped })
	if cramped {
		d.note(slog.LevelWarn, "a broker is short of disk space, so moves to it wait", "broker", node)
	} else {
		d.note(slog.LevelInfo, "a broker has room for moves again", "broker", node)
	}
}

// Begin carries out moves that were chosen for the base image. It passes over one
// whose partition or new brokers the draft has changed since.
func (d *Draft) Begin(moves []balance.Move) {
	for _, m := range moves {
		id, refused := d.findPartition(m.Topic, m.Index)
		if refused != nil || d.Partition(id) != d.base.Partition(id) || len(filter(without(m.To, m.From...), d.receives)) < len(without(m.To, m.From...)) {
			continue
		}
		d.update(id, func(r *revision) { r.rebalance(m.To) })
		d.note(slog.LevelInfo, "the balancer moves a partition", "partition", d.partitionName(id), "from", m.From, "to", m.To, "reason", m.Reason)
	}
}

// refine gives a topic's new partitions the places that the balancer would. Otherwise it
// might make up for their placement by copying an old and large partition.
func (d *Draft) refine(existing []*metadata.Partition, assignments []nodes) []nodes {
	var c balance.Cluster
	for _, b := range d.Brokers {
		switch {
		case b.Dead || d.decommissioned(b.ID):
		case !b.Active() || b.DiskState != metadata.DiskSound:
			return assignments // The balancer would count on this broker, which cannot lead yet.
		default:
			c.Brokers = append(c.Brokers, balance.Broker{ID: b.ID, Rack: b.Rack})
		}
	}
	others := d.totals.clone()
	for _, p := range existing {
		others.add(target(p), -1)
		c.Partitions = append(c.Partitions, balance.Partition{Index: -1, Replicas: target(p), Pinned: true})
	}
	for i, replicas := range assignments {
		c.Partitions = append(c.Partitions, balance.Partition{Index: int32(i), Replicas: replicas})
	}
	for _, m := range balance.Refine(c, balance.Load{Replicas: others.replicas, Leaders: others.preferred}) {
		if m.Index >= 0 {
			assignments[m.Index] = m.To
		}
	}
	return assignments
}

// rebalance is reassign for the balancer.
func (r *revision) rebalance(assignment nodes) {
	r.reassign(assignment)
	r.Balancing = true
}

// endBalancing completes a balancer's move, which is of the leader too.
func (d *Draft) endBalancing(r *revision) {
	if !r.Balancing || reassigning(&r.Partition) {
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

// receives reports whether a broker is running and is to hold replicas.
func (d *Draft) receives(node messages.NodeID) bool { return d.active(node) && !d.decommissioned(node) }

// commissioned counts the registered brokers that may be given replicas.
func (d *Draft) commissioned() (n int) {
	for _, b := range d.Brokers {
		if !d.decommissioned(b.ID) {
			n++
		}
	}
	return n
}

// checkCommissioned refuses to give a decommissioned broker a replica.
func (d *Draft) checkCommissioned(gaining nodes) *refusal {
	if i := slices.IndexFunc(gaining, d.decommissioned); i >= 0 {
		return refuse(kerr.InvalidReplicaAssignment, "The assignment names broker %d, which is decommissioned.", gaining[i])
	}
	return nil
}

// checkDecommissioning refuses a list of decommissioned brokers that cannot be emptied.
func (d *Draft) checkDecommissioning(list nodes) *refusal {
	added := without(list, d.Settings.Balancer.Decommissioned...)
	if len(added) == 0 {
		return nil
	}
	if i := slices.IndexFunc(added, func(node messages.NodeID) bool { return d.Broker(node) == nil && d.totals.replicas[node] == 0 }); i >= 0 {
		return refuse(kerr.InvalidConfig, "Broker %d is not registered.", added[i])
	}
	left := 0
	for _, b := range d.Brokers {
		if !b.Dead && !slices.Contains(list, b.ID) {
			left++
		}
	}
	if left == 0 {
		return refuse(kerr.InvalidConfig, "No broker would be left. Add one first.")
	}
	for id, p := range d.allPartitions() {
		if replicas := target(p); len(replicas) > left && len(among(replicas, added)) > 0 {
			return refuse(kerr.InvalidConfig, "Partition %s has %d replicas, and the brokers that would be left number %d. Add a broker first, or move it to fewer.",
				d.partitionName(id), len(replicas), left)
		}
	}
	return nil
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

// describeBalance gives the command line what the balancer plans on, as last committed.
func (d *Draft) describeBalance(response *kmsg.ListPartitionReassignmentsResponse) {
	config := d.Settings.WithDynamic(d.base.Configs[messages.NoNode], nil).Balancer
	if err := balance.Of(d.base, config).Attach(&response.UnknownTags); err != nil {
		response.ErrorCode, response.ErrorMessage = refuse(kerr.UnknownServerError, "%v", err).fields()
	}
}
