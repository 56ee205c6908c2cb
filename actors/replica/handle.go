// Package replica is the actor that owns one partition's log on one broker. As the
// leader it takes appends, serves reads, moves the high watermark and proposes ISR
// changes; as a follower it stores what the fetcher brings. The requests that it
// serves are in package messages.
//
// This package is the broker's own and may change in any release.
package replica

import (
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// Host is what a replica needs from its broker.
type Host interface {
	// View returns the latest metadata. Its position rises with every change.
	View() *metadata.View
	// OpenLog opens or makes a partition's log. It waits for the disk.
	OpenLog(topic string, id messages.PartitionID, config storage.Config) (*storage.Log, error)
	// SpaceBudget says which writes the disk has room for.
	SpaceBudget() *disk.SpaceBudget
	// Fetcher returns the fetcher that pulls from a leader.
	Fetcher(leader messages.NodeID) messages.Mailbox
	// ThrottledFetcher returns the one that serves the replicas that moves are adding.
	ThrottledFetcher(leader messages.NodeID) messages.Mailbox
	// Report is [peer.Controller.Report].
	Report(report peer.ReplicaReport, reply func(code messages.Code))
	// VerifyPartition asks a transaction's coordinator, and replies once, within a bounded time.
	VerifyPartition(request *peer.VerifyPartition, reply func(peer.PartitionVerified))
}

// FetcherRestarted tells a replica that the fetcher for Leader has forgotten its position.
type FetcherRestarted struct {
	Leader messages.NodeID
}

// Handle is a replica actor, across its restarts. Besides requests it takes a *[metadata.View]
// when its partition, its topic's settings or a broker has changed, which makes it look at [Host.View].
type Handle struct {
	*stage.Ref
	memory memory
}

// memory is what one life of the actor leaves to the next.
type memory struct {
	// ledEpoch is the last leader epoch in which this replica led, or -1. Proposals
	// made in it may still be on their way to the controller.
	ledEpoch int32
	trust    trust
	// closedCleanly is true once the log has been synced and closed.
	closedCleanly bool
	// verified has, by producer ID, the transactions that were verified during ledEpoch.
	verified map[int64]verifiedTransaction
	// logEnd and highWatermark are no less than any that this replica has told anyone.
	logEnd, highWatermark int64
	// expected is what the log should hold. It is nil from when the log is known to hold that, or the
	// controller knows that it does not, until the log is closed. It is set whenever trust is lost.
	expected atomic.Pointer[datadir.Extent]
	meter    meter
}

// Spawn starts the actor for a partition, whose log should hold at least expected.
func Spawn(parent stage.Parent, host Host, topic string, id messages.PartitionID, expected datadir.Extent) *Handle {
	h := &Handle{memory: memory{ledEpoch: -1}}
	h.memory.expected.Store(&expected)
	h.Respawn(parent, host, topic, id)
	return h
}

// Respawn replaces Ref with a new actor, after the last one has stopped along with its
// parent. The new actor knows what the last one did, as it would after a restart.
func (h *Handle) Respawn(parent stage.Parent, host Host, topic string, id messages.PartitionID) {
	name := messages.PartitionName(topic, id.Index)
	h.Ref = parent.Spawn("replica "+name, func() stage.Actor {
		return &replica{host: host, space: host.SpaceBudget(), topic: topic, id: id, name: name, memory: &h.memory}
	})
}

// syncOnStop tells the actor that the stop which follows is an orderly one.
type syncOnStop struct{}

// Close stops the actor and syncs its log, which Stop alone does not. whole is true
// if the replica still has, on the disk, all that it ever claimed to have.
func (h *Handle) Close(done func(whole bool)) {
	h.Send(syncOnStop{})
	h.Stop(func() { done(h.memory.closedCleanly && h.memory.trust < suspect) })
}

// meter holds a replica's gauges and counters. The actor writes them, and any goroutine may read them.
type meter struct {
	role                                     atomic.Int64
	start, stable, highWatermark, end, bytes atomic.Int64
	// durable is the offset below which the log is committed and on the disk.
	durable atomic.Int64
	// provenStart is what [provenStart] gives.
	provenStart atomic.Int64

	recordsIn, bytesIn, replicationIn atomic.Int64
	// These two are raised by whoever sends a lease on, through [messages.Records.Sent].
	bytesOut, replicationOut atomic.Int64
}

// updateGauges runs whenever the actor has emptied its mailbox.
func (r *replica) updateGauges() {
	m, role := &r.memory.meter, stats.RoleOffline
	switch {
	case r.phase == leading:
		role = stats.RoleLeader
	case r.phase == following:
		role = stats.RoleFollower
	case r.sound():
		role = stats.RoleWaiting
	}
	if r.logReady() {
		setGauge(&m.end, r.log.EndOffset())
		setGauge(&m.highWatermark, r.log.HighWatermark())
		setGauge(&m.stable, r.log.LastStableOffset())
		setGauge(&m.start, r.log.StartOffset())
		setGauge(&m.durable, min(r.log.HighWatermark(), r.log.SyncedOffset()))
		setGauge(&m.provenStart, provenStart(r.log))
		setGauge(&m.bytes, r.log.Size())
	}
	setGauge(&m.role, int64(role))
}

// setGauge skips a store that changes nothing, since a load costs far less.
func setGauge(gauge *atomic.Int64, value int64) {
	if gauge.Load() != value {
		gauge.Store(value)
	}
}

// Status describes the replica without waiting for its actor. It leaves the partition ID unset.
func (h *Handle) Status() stats.Replica {
	// Reading in the reverse order of the writes keeps the offsets in order while they rise.
	// A cut lowers them, so they are clamped as well.
	m := &h.memory.meter
	role := stats.Role(m.role.Load())
	start, stable, highWatermark, end := m.start.Load(), m.stable.Load(), m.highWatermark.Load(), m.end.Load()
	highWatermark = min(highWatermark, end)
	stable = min(stable, highWatermark)
	return stats.Replica{
		Role: role, LogStartOffset: min(start, stable), LastStableOffset: stable, HighWatermark: highWatermark, LogEndOffset: end, SizeBytes: m.bytes.Load(),
	}
}

// Traffic returns what has passed through the replica since it was spawned.
func (h *Handle) Traffic() stats.Traffic {
	m := &h.memory.meter
	return stats.Traffic{
		RecordsIn: m.recordsIn.Load(), BytesIn: m.bytesIn.Load(), BytesOut: m.bytesOut.Load(),
		ReplicationIn: m.replicationIn.Load(), ReplicationOut: m.replicationOut.Load(),
	}
}
