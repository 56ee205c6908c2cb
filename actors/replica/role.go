package replica

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
)

// withdrawalPause spaces withdrawals that the controller has not confirmed.
const withdrawalPause = 200 * time.Millisecond

// refresh acts on the broker's latest view, if it is new.
func (r *replica) refresh() {
	view := r.host.View()
	if view == r.view {
		return
	}
	r.view = view
	r.partition = view.Partition(r.id)
	if r.partition != nil && !slices.Contains(r.partition.Replicas, view.Self) {
		r.partition = nil
	}
	if s := view.TopicSettings(r.id.Topic); s != nil {
		r.settings = s
		if r.log != nil {
			r.log.Configure(r.logConfig())
		}
	}
	r.takeRole()
}

// takeRole leads, follows or does neither, as the metadata and the state of the log allow.
func (r *replica) takeRole() {
	p, self := r.partition, r.view.Self
	sound := p != nil && r.logReady() && r.log.Err() == nil && !r.memory.doubt
	switch {
	case sound && p.Leader == self:
		r.unfollow()
		r.lead()
	case sound && p.Leader != messages.NoNode:
		r.resign()
		r.follow()
	default:
		r.resign()
		r.unfollow()
		if p != nil {
			r.mend()
		}
	}
}

// mend takes the next step for a replica whose log cannot be trusted: first out of
// the ISR, and only then, with another broker leading, cut back to what is sound.
func (r *replica) mend() {
	p, self := r.partition, r.view.Self
	damaged := r.logReady() && r.log.Damage() != nil
	candidate := slices.Contains(p.ISR, self) || slices.Contains(p.Eligible, self)
	switch {
	case r.memory.doubt || candidate && (damaged || r.unopenable):
		r.withdraw()
	case damaged && p.Leader != messages.NoNode:
		r.ctx.Logger().Warn("cutting a damaged log, to heal it from the leader", "partition", r.name, "leader", p.Leader, "damage", r.log.Damage())
		if now := r.ctx.UnixMilli(); r.settings.Compact {
			// The leader may since have dropped a tombstone or a marker that lay past the
			// damage, and then nothing would ever remove the records that it ended.
			r.cut(r.log.Reset(r.log.StartOffset(), now))
		} else {
			r.cut(r.log.CutDamage(now))
		}
	}
}

// distrust notes that the log may lack records which this replica has claimed to have.
func (r *replica) distrust() {
	if !r.memory.withdrawn {
		r.memory.doubt = true
	}
}

func (r *replica) withdraw() {
	if r.withdrawing {
		return
	}
	r.withdrawing = true
	again := func() {
		r.withdrawing = false
		r.refresh()
		r.takeRole()
	}
	withdrawal := r.withdrawal()
	r.report(withdrawal, func(code messages.Code) {
		if code != 0 || withdrawal.Lost != r.memory.lost {
			r.ctx.After(withdrawalPause, again)
			return
		}
		r.ctx.Logger().Warn("a replica withdrew from the ISR, as its log may lack records", "partition", r.name)
		// The view from before the withdrawal may still name this replica as leader.
		r.refresh()
		r.memory.doubt, r.memory.withdrawn = false, true
		if withdrawal.Lost {
			r.acceptExtent()
		}
		again()
	})
}

// report sends a report about this replica to the controller.
func (r *replica) report(report peer.ReplicaReport, then func(messages.Code)) {
	report.Partition = r.id
	report.From = messages.Follower{Node: r.view.Self, BrokerEpoch: r.view.BrokerEpoch}
	r.host.Report(report, stage.Callback(r.ctx, then))
}
