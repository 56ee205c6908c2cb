package replica

import (
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages/stats"
)

// meter holds a replica's gauges and counters. The actor writes them, and any goroutine may read them.
type meter struct {
	role                                     atomic.Int64
	start, stable, highWatermark, end, bytes atomic.Int64
	// durable is the offset below which the log is committed and on the disk.
	durable atomic.Int64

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
