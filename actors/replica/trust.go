package replica

import (
	"slices"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// trust says whether the log still holds all that the replica has claimed to hold. A replica
// that may have lost records has the controller take it out of the ISR, which is called
// withdrawing, and neither leads nor follows until the controller has confirmed that.
type trust uint8

const (
	trusted   trust = iota
	withdrawn       // the replica has withdrawn and claimed nothing since, so a further loss misleads nobody
	suspect         // the log may lack records, and the controller has yet to confirm the withdrawal
	lost            // as suspect, but the log is known to hold less than memory.expected
)

// sound reports whether the replica is fit to lead or follow.
func (r *replica) sound() bool {
	return r.phase >= standby && r.log.Err() == nil && r.memory.trust < suspect
}

// noteClaim is called before the replica tells anyone what its log holds.
func (m *memory) noteClaim() {
	if m.trust == withdrawn {
		m.trust = trusted
	}
}

// notePossibleLoss is called when the log may lack records that the replica has claimed to hold.
func (m *memory) notePossibleLoss() {
	if m.trust == trusted {
		m.trust = suspect
	}
}

// rememberOffsets notes how far the log goes. It must be called before anyone is told.
func (r *replica) rememberOffsets() {
	r.memory.logEnd, r.memory.highWatermark = r.log.EndOffset(), r.log.HighWatermark()
}

// expectedExtent returns what the log held at the broker's last run, or in the actor's last life.
func (r *replica) expectedExtent() datadir.Extent {
	p, self, recorded := r.partition, r.self.Node, r.memory.expected.Load()
	switch {
	case p != nil && slices.Contains(p.Adding, self) && !r.electable(self) && !slices.Contains(p.LastKnown, self):
		// A move is adding this replica, and nothing depends on it yet. If the list of logs could not be
		// written, it still names the folder that was deleted when the partition last moved away.
		return datadir.Extent{}
	case recorded != nil:
		return *recorded
	default:
		return datadir.Extent{Committed: r.memory.highWatermark, Start: r.memory.meter.provenStart.Load()}
	}
}

// checkExtent compares a log that has just been opened with what it held before. The replica
// is lost if the log lacks recorded records. It is suspect if the log lacks only records
// that were not yet committed, since it may have acknowledged those to its leader.
func (r *replica) checkExtent() {
	m, log, was := r.memory, r.log, r.expectedExtent()
	closedCleanly := was.End.EndOffset > 0
	if log.StartOffset() <= was.Start {
		log.ConfirmStart()
	}
	headLost := log.StartInDoubt() || closedCleanly && log.StartOffset() > was.Start
	tailLost := was.Missing || log.EndOffset() < max(was.Committed, was.End.EndOffset) ||
		was.End.EndOffset > log.StartOffset() && was.End.Epoch >= 0 && log.EpochAt(was.End.EndOffset-1) != was.End.Epoch
	switch {
	case log.EndOffset() < m.logEnd:
		r.ctx.Logger().Error("a log reopened shorter than it was", "partition", r.name, "end", log.EndOffset(), "was", m.logEnd)
		m.notePossibleLoss()
	case headLost || tailLost:
		r.ctx.Logger().Error("a log has lost records: its folder was removed, changed or put back from a backup", "partition", r.name,
			"start", log.StartOffset(), "end", log.EndOffset(), "had_reached", max(was.Committed, was.End.EndOffset))
	case log.Err() == nil:
		// The log's checkpoint may be behind, and one that was rebuilt has forgotten both offsets.
		log.SetHighWatermark(m.highWatermark)
		if closedCleanly {
			log.SetHighWatermark(was.Committed)
			log.AdvanceStart(was.Start)
		}
	}
	if headLost {
		// Reporting where the log ended would make the controller take it for whole.
		was = datadir.Extent{Missing: true}
	}
	if headLost || tailLost {
		m.trust = lost
		m.expected.Store(&was)
	} else {
		r.acceptExtent()
	}
}

// acceptExtent takes what the log holds now for what it should hold. [Handle.Extent] then reads the gauges.
func (r *replica) acceptExtent() {
	r.updateGauges()
	r.memory.expected.Store(nil)
}

// Extent returns what the log must hold when it is next opened, without waiting for the actor.
// open is false until the log has been checked against its last extent and any loss has been
// reported, and again once it is closed.
func (h *Handle) Extent() (extent datadir.Extent, open bool) {
	if expected := h.memory.expected.Load(); expected != nil {
		return *expected, false
	}
	committed := h.memory.meter.durable.Load()
	return datadir.Extent{Committed: committed, Start: min(h.memory.meter.provenStart.Load(), committed)}, true
}

// provenStart returns an offset below which the log's records are known to have been deleted on purpose.
func provenStart(log *storage.Log) int64 {
	if log.StartInDoubt() {
		return 0
	}
	return log.StartOffset()
}

// repair takes the next step for a replica whose log is not sound. First the replica withdraws.
// Only after that, and only while another broker leads, is a damaged log cut, or one that may lack its oldest records emptied.
func (r *replica) repair() {
	p, hasDamage := r.partition, r.logReady() && r.log.Damage() != nil
	inDoubt := r.logReady() && r.log.StartInDoubt()
	switch {
	case p == nil:
	case r.memory.trust >= suspect || r.electable(r.self.Node) && (hasDamage || inDoubt || r.phase == openFailed):
		r.withdraw()
	case inDoubt && p.Leader != messages.NoNode:
		// If it only caught up and then led, the other replicas would delete all before its start.
		r.ctx.Logger().Warn("copying a log again, as it may lack its oldest records", "partition", r.name, "leader", p.Leader, "start", r.log.StartOffset())
		r.cut(r.log.Reset(0, r.ctx.UnixMilli()))
	case hasDamage && p.Leader != messages.NoNode:
		r.ctx.Logger().Warn("cutting a damaged log, to heal it from the leader", "partition", r.name, "leader", p.Leader, "damage", r.log.Damage())
		if r.topicSettings.Compact {
			// The leader may since have dropped a tombstone or a marker that lay past the
			// damage, and then nothing would ever remove the records that it ended.
			r.cut(r.log.Reset(r.log.StartOffset(), r.ctx.UnixMilli()))
		} else {
			r.cut(r.log.CutDamage(r.ctx.UnixMilli()))
		}
	}
}

func (r *replica) withdraw() {
	if r.withdrawing {
		return
	}
	r.withdrawing = true
	finish := func() {
		r.withdrawing = false
		r.applyView(r.host.View())
	}
	report := peer.ReplicaReport{Withdraw: true, Lost: r.memory.trust == lost}
	if report.Lost {
		report.LostEnd = r.memory.expected.Load().End
	}
	r.report(report, func(code messages.Code) {
		// A loss that was found after the report was sent needs a report of its own.
		if code != 0 || r.memory.trust == lost && !report.Lost {
			r.ctx.After(reportPause, finish)
			return
		}
		r.ctx.Logger().Warn("a replica withdrew from the ISR, as its log may lack records", "partition", r.name)
		// The view from before the withdrawal may still name this replica as leader.
		r.refresh()
		r.memory.trust = withdrawn
		if report.Lost {
			r.acceptExtent()
		}
		finish()
	})
}

// report sends a report about this replica to the controller.
func (r *replica) report(report peer.ReplicaReport, then func(messages.Code)) {
	report.Partition, report.From = r.id, r.self
	r.host.Report(report, stage.Callback(r.ctx, then))
}
