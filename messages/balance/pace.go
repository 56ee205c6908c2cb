package balance

import "slices"

// maxLeaderChanges bounds the changes of preferred leader in one step. They copy
// nothing, but each sends a partition's clients to look for the new leader.
const maxLeaderChanges = 32

const (
	leaderless = "it has no leader"
	targetDown = "its new broker is down or short of disk space"
	outOfSync  = "a replica is out of sync"
)

// Fits reports whether the plan is still valid for a cluster, which it is if only its own moves have changed
// the brokers and assignments. A nil plan fits nothing.
func (p *Plan) Fits(c Cluster, goal Goal) bool {
	if p == nil || goal != p.goal || !slices.Equal(c.Brokers, p.cluster.Brokers) || len(c.Partitions) != len(p.cluster.Partitions) {
		return false
	}
	moves := p.Moves
	for i := range c.Partitions {
		was, is := &p.cluster.Partitions[i], &c.Partitions[i]
		moved := false
		if len(moves) > 0 && moves[0].position == i {
			moved, moves = slices.Equal(is.Replicas, moves[0].To), moves[1:]
		}
		if is.Topic != was.Topic || is.Index != was.Index || is.Pinned != was.Pinned || !moved && !slices.Equal(is.Replicas, was.Replicas) {
			return false
		}
	}
	return true
}

// Left returns the moves that have not begun in a cluster that the plan fits.
func (p *Plan) Left(c Cluster) []Move {
	return slices.DeleteFunc(slices.Clone(p.Moves), func(m Move) bool { return slices.Equal(c.Partitions[m.position].Replicas, m.To) })
}

// Next returns the moves to begin now in a cluster that the plan fits.
//
// Rebuilds go first. For other copies, topics take turns and none gets more than half
// of MaxMoves, so that a small topic does not wait behind a large one.
func (p *Plan) Next(c Cluster) []Move {
	freeSlots, copying := c.MaxMoves, map[string]int{}
	for i := range c.Partitions {
		// A move that waits for a broker copies nothing, and must not hold up the others.
		if partition := &c.Partitions[i]; partition.Moving() && c.Stall(partition) == "" {
			freeSlots--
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
				freeSlots--
				copying[m.Topic]++
			}
			return true
		})
	}
	take(func(m Move) bool { return m.Reason == Lead && len(next) < maxLeaderChanges })
	take(func(m Move) bool { return m.Reason == Rebuild && freeSlots > 0 })
	for turn := 0; turn < (c.MaxMoves+1)/2 && freeSlots > 0 && len(ready) > 0; turn++ {
		take(func(m Move) bool { return m.Reason != Lead && freeSlots > 0 && copying[m.Topic] <= turn })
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
		return targetDown
	}
	return ""
}

// Obstacle says why one of the plan's moves cannot begin in a cluster that the plan
// fits, and is empty if it can.
func (p *Plan) Obstacle(c Cluster, m Move) string {
	partition := &c.Partitions[m.position]
	// A move under way may never end if it waits for a broker that is leaving, either to receive a copy or
	// to get in sync so that the old replicas can go. Such a move may be replaced.
	lacking, forced := without(partition.Adding, partition.ISR), m.Reason == Rebuild || m.Reason == Decommission
	stuck := slices.ContainsFunc(lacking, p.leaving) || forced && len(lacking) == 0
	switch {
	case len(partition.ISR) == 0:
		// The only good copy may be on the very broker that the move would give up.
		return leaderless
	case partition.Moving() && !stuck:
		return "it is being moved already"
	case c.anyDown(without(m.To, m.From)):
		return targetDown
	case !forced && len(without(m.From, partition.ISR)) > 0:
		return outOfSync
	}
	return ""
}
