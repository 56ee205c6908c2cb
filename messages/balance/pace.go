package balance

import "slices"

// maxHandovers bounds the changes of preferred leader in one step. They copy
// nothing, but each sends a partition's clients to look for the new leader.
const maxHandovers = 32

const (
	leaderless = "it has no leader"
	nowhere    = "its new broker is down or short of disk space"
	outOfSync  = "a replica is out of sync"
)

// Fits reports whether the plan is still the one for a cluster: nothing that it
// rests on has changed, except by its own moves. A nil plan fits nothing.
func (p *Plan) Fits(c Cluster, goal Goal) bool {
	if p == nil || goal != p.goal || !slices.Equal(c.Brokers, p.basis.Brokers) || len(c.Partitions) != len(p.basis.Partitions) {
		return false
	}
	moves := p.Moves
	for i := range c.Partitions {
		was, is := &p.basis.Partitions[i], &c.Partitions[i]
		moved := false
		if len(moves) > 0 && moves[0].place == i {
			moved, moves = slices.Equal(is.Replicas, moves[0].To), moves[1:]
		}
		if is.Topic != was.Topic || is.Index != was.Index || is.Pinned != was.Pinned || !moved && !slices.Equal(is.Replicas, was.Replicas) {
			return false
		}
	}
	return true
}

// Left gives the moves that have not begun in a cluster that the plan fits.
func (p *Plan) Left(c Cluster) []Move {
	return slices.DeleteFunc(slices.Clone(p.Moves), func(m Move) bool { return slices.Equal(c.Partitions[m.place].Replicas, m.To) })
}

// Next gives the moves to begin now in a cluster that the plan fits.
//
// Rebuilds go first. For other copies, topics take turns and none gets more than half
// of MaxMoves, so that a small topic does not wait behind a large one.
func (p *Plan) Next(c Cluster) []Move {
	room, copying := c.MaxMoves, map[string]int{}
	for i := range c.Partitions {
		// A move that waits for a broker copies nothing, and must not hold up the others.
		if partition := &c.Partitions[i]; partition.Moving() && c.Stall(partition) == "" {
			room--
			copying[partition.Topic]++
		}
	}
	var next []Move
	ready := slices.DeleteFunc(p.Left(c), func(m Move) bool { return p.Obstacle(c, m) != "" })
	take := func(wanted func(Move) bool) {
		ready = slices.DeleteFunc(ready, func(m Move) bool {
			if !wanted(m) {
				return false
			}
			next = append(next, m)
			if m.Reason != Lead {
				room--
				copying[m.Topic]++
			}
			return true
		})
	}
	take(func(m Move) bool { return m.Reason == Lead && len(next) < maxHandovers })
	take(func(m Move) bool { return m.Reason == Rebuild && room > 0 })
	for turn := 0; turn < (c.MaxMoves+1)/2 && room > 0 && len(ready) > 0; turn++ {
		take(func(m Move) bool { return m.Reason != Lead && room > 0 && copying[m.Topic] <= turn })
	}
	return next
}

// Stall says why a move that is under way copies nothing, and is empty if it may.
func (c Cluster) Stall(p *Partition) string {
	lacking := without(p.Adding, p.ISR)
	switch {
	case len(p.ISR) == 0:
		return leaderless
	case len(lacking) == 0:
		return outOfSync
	case !slices.ContainsFunc(lacking, func(id int32) bool { return !c.broker(id).Down }):
		return nowhere
	}
	return ""
}

// Obstacle says why one of the plan's moves cannot begin in a cluster that the plan
// fits, and is empty if it can.
func (p *Plan) Obstacle(c Cluster, m Move) string {
	partition := &c.Partitions[m.place]
	// A move that waits for a broker which is leaving may never end, so it is amended:
	// whether the broker is to get a copy, or is needed in sync for the old ones to go.
	lacking, forced := without(partition.Adding, partition.ISR), m.Reason == Rebuild || m.Reason == Decommission
	futile := slices.ContainsFunc(lacking, p.leaving) || forced && len(lacking) == 0
	switch {
	case len(partition.ISR) == 0:
		// The only good copy may be on the very broker that the move would give up.
		return leaderless
	case partition.Moving() && !futile:
		return "it is being moved already"
	case c.anyDown(without(m.To, m.From)):
		return nowhere
	case !forced && len(without(m.From, partition.ISR)) > 0:
		return outOfSync
	}
	return ""
}
