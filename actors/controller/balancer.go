package controller

import (
	"maps"
	"time"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// stepPause is the least time between two searches for moves to begin, since each reads every partition.
const stepPause = 100 * time.Millisecond

// balancer is a term's progress through a plan. It is not stored: the moves under way are
// in the metadata, and the next controller makes a new plan that keeps them.
type balancer struct {
	plan     *balance.Plan
	planning bool
	// unfinished is true while the plan has moves that have not begun.
	unfinished bool
	// roundAt is when to check the balance next. In between, an unfinished plan takes
	// a step when the metadata has changed since seen, but not before stepAt.
	roundAt, stepAt time.Time
	seen            *metadata.Image
	// config is the cluster's dynamic settings as the balancer last read them.
	config map[string]string
}

// balance gives the balancer's decisions for the next draft, or nil. It needs no timer
// of its own, since a controller that has peers wakes for each round of pings.
func (t *term) balance(now time.Time) func(*policy.Draft) {
	b := &t.balancer
	round := !now.Before(b.roundAt)
	step := b.unfinished && b.seen != t.image && !now.Before(b.stepAt)
	if !round && !step && !t.reconfigured() || len(t.image.Brokers) < 2 {
		return nil
	}
	config := t.Settings.WithDynamic(t.image.Configs[messages.NoNode], nil).Balancer
	goal := balance.Drain
	if config.Enabled {
		goal = balance.Even
	}
	replan := round || t.reconfigured()
	if replan {
		b.roundAt = now.Add(config.Interval)
		if !b.planning {
			b.config = t.image.Configs[messages.NoNode]
		}
	}

	var moves []balance.Move
	switch {
	case b.planning || b.seen == t.image:
	case goal == balance.Drain && len(config.Decommissioned) == 0:
		b.plan, b.unfinished, b.seen = nil, false, t.image
	default:
		cluster := balance.Of(t.image, config)
		if b.plan.Fits(cluster, goal) {
			moves = b.plan.Next(cluster)
			b.unfinished, b.seen, b.stepAt = len(b.plan.Left(cluster)) > 0, t.image, now.Add(stepPause)
			break
		}
		b.unfinished = false
		if replan {
			t.replan(cluster, goal)
		}
	}
	if !round && len(moves) == 0 {
		return nil
	}
	return func(d *policy.Draft) {
		d.MarkDeadBrokers(now)
		d.CancelStalledMoves()
		d.StartMoves(moves)
	}
}

// reconfigured reports whether the cluster's settings have changed since the balancer
// last read them, so that a decommissioning or a new interval need not wait for a round.
func (t *term) reconfigured() bool {
	return !t.balancer.planning && !maps.Equal(t.balancer.config, t.image.Configs[messages.NoNode])
}

func (t *term) replan(cluster balance.Cluster, goal balance.Goal) {
	b := &t.balancer
	b.planning = true
	var plan *balance.Plan
	t.ctx.Go(func() { plan = balance.NewPlan(cluster, goal) }, func() {
		b.plan, b.planning, b.unfinished, b.seen = plan, false, len(plan.Moves) > 0, nil
		if b.unfinished && t.phase != ended {
			t.Logger.Info("the balancer has made a plan", "moves", len(plan.Moves))
		}
	})
}
