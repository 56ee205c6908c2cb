package replica

import (
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/stats"
)

// meter is what a replica shows of itself without being asked. The actor writes it
// and anyone reads it.
type meter struct {
	role                                     atomic.Int64
	start, stable, highWatermark, end, bytes atomic.Int64
	// durable is the offset below which the log is committed and on the disk.
	durable atomic.Int64

	recordsIn, bytesIn, replicationIn atomic.Int64
	// These two are raised by whoever sends a lease on, through [messages.Records.Sent].
	bytesOut, replicationOut atomic.Int64
}

// show brings the meter up to date, at the end of each wake.
func (r *replica) show() {
	m, role := &r.memory.meter, stats.RoleOffline
	switch {
	case r.leader != nil:
		role = stats.RoleLeader
	case r.follower != nil:
		role = stats.RoleFollower
	case r.logReady() && r.log.Err() == nil && !r.memory.doubt:
		role = stats.RoleWaiting
	}
	if r.logReady() {
		set(&m.end, r.log.EndOffset())
		set(&m.highWatermark, r.log.HighWatermark())
		set(&m.stable, r.log.LastStableOffset())
		set(&m.start, r.log.StartOffset())
		set(&m.durable, min(r.log.HighWatermark(), r.log.SyncedOffset()))
		set(&m.bytes, r.log.Size())
	}
	set(&m.role, int64(role))
}

// set skips a store that changes nothing, as a load costs far less.
func set(gauge *atomic.Int64, value int64) {
	if gauge.Load() != value {
		gauge.Store(value)
	}
}

func (m *meter) appended(records, bytes int64) {
	m.recordsIn.Add(records)
	m.bytesIn.Add(bytes)
}

// sent gives the counter for what goes to a reader.
func (m *meter) sent(read *messages.Read) *atomic.Int64 {
	if read.Follower != nil {
		return &m.replicationOut
	}
	return &m.bytesOut
}

// Status describes the replica, but for its ID, without waiting for its actor.
func (h *Handle) Status() stats.Replica {
	// Reading in the reverse order of the writes keeps rising offsets in order. Only
	// a cut lowers them, for which there are the bounds.
	m := &h.memory.meter
	role := stats.Role(m.role.Load())
	start, stable, highWatermark, end := m.start.Load(), m.stable.Load(), m.highWatermark.Load(), m.end.Load()
	highWatermark = min(highWatermark, end)
	stable = min(stable, highWatermark)
	return stats.Replica{
		Role: role, LogStartOffset: min(start, stable), LastStableOffset: stable, HighWatermark: highWatermark, LogEndOffset: end, SizeBytes: m.bytes.Load(),
	}
}

// Traffic gives what has passed through the replica since it was spawned.
func (h *Handle) Traffic() stats.Traffic {
	m := &h.memory.meter
	return stats.Traffic{
		RecordsIn: m.recordsIn.Load(), BytesIn: m.bytesIn.Load(), BytesOut: m.bytesOut.Load(),
		ReplicationIn: m.replicationIn.Load(), ReplicationOut: m.replicationOut.Load(),
	}
}
