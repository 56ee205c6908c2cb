package replica

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// Extent gives what the log must hold when it is next opened, without waiting for the actor.
// open is false until the log has been checked against its last extent and any loss has been
// reported, and again once it is closed.
func (h *Handle) Extent() (extent datadir.Extent, open bool) {
	if recorded := h.memory.recorded.Load(); recorded != nil {
		return *recorded, false
	}
	return datadir.Extent{Committed: h.memory.meter.durable.Load()}, true
}

// checkExtent compares a log that has just been opened with what it held before: at the
// broker's last run, or in the actor's last life.
func (r *replica) checkExtent() {
	m, log := r.memory, r.log
	was := m.recorded.Load()
	if was == nil {
		was = &datadir.Extent{Committed: m.highWatermark}
	}
	if !m.lost && r.arriving() {
		// If the list of logs could not be written, it still names the folder that went when the partition last moved away.
		was = &datadir.Extent{}
	}
	exact := was.End.EndOffset > 0
	headLost := exact && log.StartOffset() > was.Start
	tailLost := was.Missing || log.EndOffset() < max(was.Committed, was.End.EndOffset) ||
		was.End.EndOffset > log.StartOffset() && was.End.Epoch >= 0 && log.EpochAt(was.End.EndOffset-1) != was.End.Epoch
	switch {
	case m.lost:
	case headLost || tailLost:
		r.ctx.Logger().Error("a log has lost records: its folder was removed, changed or put back from a backup", "partition", r.name,
			"start", log.StartOffset(), "end", log.EndOffset(), "had_reached", max(was.Committed, was.End.EndOffset))
		if headLost {
			// Only the head is missing, so reporting the end would make the controller take this log for whole.
			was = &datadir.Extent{Missing: true}
		}
		m.recorded.Store(was)
		m.lost, m.doubt = true, true
	default:
		if exact && log.Err() == nil {
			// A log whose checkpoint was rebuilt has forgotten both.
			log.SetHighWatermark(was.Committed)
			log.AdvanceStart(was.Start)
		}
		r.acceptExtent()
	}
}

// arriving reports whether a move is adding this replica, and nothing depends on it yet.
func (r *replica) arriving() bool {
	p, self := r.partition, r.view.Self
	return p != nil && slices.Contains(p.Adding, self) && !slices.Contains(slices.Concat(p.ISR, p.Eligible, p.LastKnown), self)
}

// acceptExtent lets the log as it is now stand for what it should hold.
func (r *replica) acceptExtent() {
	r.show()
	r.memory.lost = false
	r.memory.recorded.Store(nil)
}

// withdrawal tells the controller what is known of the records that the replica may lack.
func (r *replica) withdrawal() peer.ReplicaReport {
	report := peer.ReplicaReport{Withdraw: true, Lost: r.memory.lost}
	if report.Lost {
		report.LostEnd = r.memory.recorded.Load().End
	}
	return report
}

// recordClosed notes where a log that was closed cleanly ends, unless it has yet to be checked.
func (r *replica) recordClosed(log *storage.Log) {
	extent := &datadir.Extent{}
	if end := log.EndOffset(); end > 0 {
		extent.Committed, extent.Start, extent.End = log.HighWatermark(), log.StartOffset(), messages.EpochEnd{Epoch: log.EpochAt(end - 1), EndOffset: end}
	}
	r.memory.recorded.CompareAndSwap(nil, extent)
}
