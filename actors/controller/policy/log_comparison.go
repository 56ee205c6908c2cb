package policy

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// logComparison is what is known of the logs of a partition with no leader.
type logComparison struct {
	// best is the intact replica with the newest log, and bestActive the same among
	// active brokers. Either may be NoNode.
	best, bestActive messages.NodeID
	states           map[messages.NodeID]messages.ReplicaState
	// unanswered replicas are registered and have not answered.
	unanswered nodes
	// diverged replicas rank last, because their logs conflict with that of a last known candidate.
	diverged nodes
	// committed is the highest high watermark that a damaged replica states.
	committed int64
}

func (d *Draft) compareLogs(id messages.PartitionID) logComparison {
	p, o := d.Partition(id), d.policy.outages[id]
	s := logComparison{states: map[messages.NodeID]messages.ReplicaState{}}
	var intact nodes
	for _, node := range p.Replicas {
		b := d.Broker(node)
		state, known := o.state(b, p)
		switch {
		case b == nil:
		case !known:
			s.unanswered = append(s.unanswered, node)
		case state.Damaged:
			s.states[node], s.committed = state, max(s.committed, state.HighWatermark)
		default:
			s.states[node], intact = state, append(intact, node)
		}
	}
	if candidate := s.newest(intersect(intact, p.LastKnown)); candidate != messages.NoNode {
		s.diverged = filter(without(intact, p.LastKnown...), func(node messages.NodeID) bool {
			return diverges(s.states[node], s.states[candidate])
		})
	}
	// The first of several equal logs wins, so replicas that have lost data go last.
	lost := filter(intact, p.HasLost)
	intact = with(without(intact, lost...), lost...)
	s.best, s.bestActive = s.newest(intact), s.newest(filter(intact, d.active))
	if s.bestActive != messages.NoNode && !s.newer(s.best, s.bestActive) {
		s.best = s.bestActive
	}
	return s
}

// newest returns the first of the best logs, or NoNode.
func (s *logComparison) newest(of nodes) messages.NodeID {
	best := messages.NoNode
	for _, node := range of {
		if best == messages.NoNode || s.newer(node, best) {
			best = node
		}
	}
	return best
}

func (s *logComparison) newer(node, than messages.NodeID) bool {
	if diverged := slices.Contains(s.diverged, than); diverged != slices.Contains(s.diverged, node) {
		return diverged
	}
	a, b := s.states[node], s.states[than]
	return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.LogEndOffset, b.LogEndOffset)) > 0
}

// diverges reports whether a log lacks the last record of a last known candidate,
// and knows of nothing committed that the candidate lacks.
//
// Such a log is not better for having a later epoch. A leader may append records and fail before anyone
// copies them. Its successor may then commit older records at the same offsets without appending any of its
// own.
func diverges(log, candidate messages.ReplicaState) bool {
	tail := log.Tail
	switch {
	case len(tail) == 0 || tail[len(tail)-1].EndOffset < log.LogEndOffset:
		return false // The tail is not known.
	case log.HighWatermark >= candidate.LogEndOffset:
		return false
	case log.HighWatermark > log.LogStartOffset && tail[0].Epoch > candidate.LastEpoch:
		return false
	}
	return !slices.ContainsFunc(tail, func(e messages.EpochEnd) bool {
		return e.Epoch == candidate.LastEpoch && e.EndOffset >= candidate.LogEndOffset
	})
}

// coversLoss reports whether a log reaches the end of one that held every committed
// record until it was lost. Such a log holds them all too.
func coversLoss(log messages.ReplicaState, losses []metadata.Loss) bool {
	return slices.ContainsFunc(losses, func(l metadata.Loss) bool {
		reaches := func(e messages.EpochEnd) bool { return e.Epoch == l.End.Epoch && e.EndOffset >= l.End.EndOffset }
		// A log that retention has emptied has no epochs.
		return l.End.EndOffset > 0 && (slices.ContainsFunc(log.Tail, reaches) || log.LogStartOffset == l.End.EndOffset)
	})
}
