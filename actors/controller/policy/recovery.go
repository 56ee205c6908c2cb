package policy

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// DataLossMessage is logged, with the attribute "partition", when a replica that
// is not known to hold every committed record is elected over or in place of others.
const DataLossMessage = "possible data loss: elected a replica that is not known to be complete"

// outage is a partition with no leader, and what its replicas have said of their logs.
type outage struct {
	id    messages.PartitionID
	topic string
	// since is when it was first seen with no leader and, if waiting, with no eligible replica either.
	since   time.Time
	waiting bool
	answers map[messages.NodeID]answer
	// explained is the last reason that was logged why only an operator can end the outage.
	explained string
}

type answer struct {
	from messages.Follower
	messages.ReplicaState
}

// state gives a replica's answer if it still holds. A log cannot change while its
// partition has no leader, unless its broker restarts.
func (o *outage) state(b *metadata.Broker, p *metadata.Partition) (messages.ReplicaState, bool) {
	if o == nil || b == nil {
		return messages.ReplicaState{}, false
	}
	a, answered := o.answers[b.ID]
	return a.ReplicaState, answered && a.from.BrokerEpoch == b.Epoch && a.LeaderEpoch == p.LeaderEpoch
}

// Question asks one broker for the state of some of its replicas.
type Question struct {
	Node       messages.NodeID
	Partitions []messages.PartitionID
}

// Questions notes which partitions have no leader in a committed image, and says
// whom to ask about them, in order of node. It asks again until [Policy.Learn] has
// had a usable answer.
func (p *Policy) Questions(im *metadata.Image, now time.Time) []Question {
	p.scan(im, now)
	asked := map[messages.NodeID][]messages.PartitionID{}
	for _, o := range p.offline {
		partition := im.Partition(o.id)
		for _, node := range partition.Replicas {
			b := im.Broker(node)
			if state, known := o.state(b, partition); b != nil && !b.Fenced && (!known || state.Damaged) {
				asked[node] = append(asked[node], o.id)
			}
		}
	}
	var questions []Question
	for _, node := range slices.Sorted(maps.Keys(asked)) {
		questions = append(questions, Question{node, asked[node]})
	}
	return questions
}

func (p *Policy) scan(im *metadata.Image, now time.Time) {
	changed := false
	for before, after := range im.ChangedTopics(p.scanned) {
		t := cmp.Or(after, before)
		for index := range partitions(t) {
			id, partition := messages.PartitionID{Topic: t.ID, Index: index}, after.Partition(index)
			o := p.outages[id]
			if partition == nil || partition.Leader != messages.NoNode {
				changed = changed || o != nil
				delete(p.outages, id)
				continue
			}
			if o == nil {
				o = &outage{id: id, topic: t.Name, since: now, answers: map[messages.NodeID]answer{}}
				p.outages[id], changed = o, true
			}
			if waiting := len(partition.Eligible) == 0; waiting != o.waiting {
				o.since, o.waiting = now, waiting
			}
		}
	}
	p.scanned = im
	if changed {
		p.offline = slices.SortedFunc(maps.Values(p.outages), func(a, b *outage) int {
			return cmp.Or(cmp.Compare(a.topic, b.topic), a.id.Compare(b.id))
		})
	}
}

// Offline counts the partitions with no leader in the image last given to Questions.
func (p *Policy) Offline() int { return len(p.offline) }

// Learn takes a broker's answer to a [Question].
func (p *Policy) Learn(asked []messages.PartitionID, ends *peer.LogEnds) {
	if len(ends.States) != len(asked) {
		return
	}
	for i, id := range asked {
		if o := p.outages[id]; o != nil && ends.States[i].Code == 0 {
			o.answers[ends.From.Node] = answer{ends.From, ends.States[i]}
		}
	}
}

// survey is what is known of the logs of a partition with no leader.
type survey struct {
	// best is the intact replica with the newest log, and bestActive the same among
	// active brokers. Either may be NoNode.
	best, bestActive messages.NodeID
	states           map[messages.NodeID]messages.ReplicaState
	// silent replicas are registered and have not answered.
	silent nodes
	// astray replicas rank last, because their logs branch off from a last known candidate's.
	astray nodes
	// committed is the highest high watermark that a damaged replica states.
	committed int64
}

func (d *Draft) survey(id messages.PartitionID) survey {
	p, o := d.Partition(id), d.policy.outages[id]
	s := survey{states: map[messages.NodeID]messages.ReplicaState{}}
	var intact nodes
	for _, node := range p.Replicas {
		b := d.Broker(node)
		state, known := o.state(b, p)
		switch {
		case b == nil:
		case !known:
			s.silent = append(s.silent, node)
		case state.Damaged:
			s.states[node], s.committed = state, max(s.committed, state.HighWatermark)
		default:
			s.states[node], intact = state, append(intact, node)
		}
	}
	if candidate := s.newest(among(intact, p.LastKnown)); candidate != messages.NoNode {
		s.astray = filter(without(intact, p.LastKnown...), func(node messages.NodeID) bool {
			return branchesOff(s.states[node], s.states[candidate])
		})
	}
	// Of equal logs the first wins, so those that have lost data go last.
	lost := filter(intact, p.HasLost)
	intact = with(without(intact, lost...), lost...)
	s.best, s.bestActive = s.newest(intact), s.newest(filter(intact, d.active))
	if s.bestActive != messages.NoNode && !s.newer(s.best, s.bestActive) {
		s.best = s.bestActive
	}
	return s
}

// newest gives the first of the best logs, or NoNode.
func (s *survey) newest(of nodes) messages.NodeID {
	best := messages.NoNode
	for _, node := range of {
		if best == messages.NoNode || s.newer(node, best) {
			best = node
		}
	}
	return best
}

func (s *survey) newer(node, than messages.NodeID) bool {
	if astray := slices.Contains(s.astray, than); astray != slices.Contains(s.astray, node) {
		return astray
	}
	a, b := s.states[node], s.states[than]
	return cmp.Or(cmp.Compare(a.LastEpoch, b.LastEpoch), cmp.Compare(a.LogEndOffset, b.LogEndOffset)) > 0
}

// branchesOff reports whether a log lacks the last record of a last known candidate,
// and knows of nothing committed that the candidate lacks.
//
// A later epoch does not make such a log the better one. A leader may write and die
// unheard, and its successor then commit older records at the same offsets with no
// write of its own.
func branchesOff(log, candidate messages.ReplicaState) bool {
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

// Recover elects a leader, by the logs that [Policy.Learn] has heard of, wherever
// no replica is known to be complete and enough of them have answered.
func (d *Draft) Recover(now time.Time) {
	sole := 0
	for _, o := range d.policy.offline {
		p := d.Partition(o.id)
		if p == nil || p.Leader != messages.NoNode {
			continue
		}
		s, waited := d.survey(o.id), now.Sub(o.since)
		switch {
		case s.bestActive == messages.NoNode:
		case len(p.Eligible) == 0 && coversLoss(s.states[s.bestActive], p.Lost):
			d.update(o.id, func(r *revision) { r.Leader, r.ISR = s.bestActive, nodes{s.bestActive} })
			d.note(slog.LevelInfo, "elected a replica that has all the records which another has lost", "partition", d.partitionName(o.id), "leader", s.bestActive)
		case d.topicSettings(o.id.Topic).UncleanLeaderElection && len(p.Replicas) > 1 && !p.HasLost(s.bestActive):
			if !slices.ContainsFunc(s.silent, d.active) || waited >= d.Settings.BrokerSessionTimeout {
				d.electUnclean(o.id, s.bestActive, s, "unclean.leader.election.enable is set")
			}
		case len(p.Eligible) > 0 || s.best != s.bestActive:
		case p.AwaitsOperator():
			d.explain(o, LostMessage, "lost_on", lostNodes(p), "unheard", s.silent, "newest_log_end", s.states[s.best].LogEndOffset)
		case s.states[s.best].LogEndOffset < s.committed:
			d.explain(o, "only a damaged replica has all committed records: repair it, or force an unclean election",
				"committed", s.committed, "intact", s.states[s.best].LogEndOffset)
		case len(p.Replicas) == 1:
			sole++
			d.update(o.id, func(r *revision) { r.startOver(s.best) })
		case len(s.silent) == 0:
			d.electNewest(o.id, s, "it has the newest log of all replicas")
		case p.HasLost(s.best):
			d.explain(o, "the newest log so far has lost data: start the other replicas' brokers, or force an unclean election", "unheard", s.silent)
		case o.waiting && waited >= d.Settings.UncleanRecoveryWait && len(p.LastKnown) > 0 && len(among(s.silent, p.LastKnown)) == 0:
			d.electNewest(o.id, s, "unclean.recovery.wait.ms has passed")
		}
	}
	if sole > 0 {
		d.note(slog.LevelWarn, "sole replicas lead again after an unclean stop; records that had not reached the disk may be lost", "partitions", sole)
	}
}

// explain logs, once, why an outage waits for an operator.
func (d *Draft) explain(o *outage, message string, attrs ...any) {
	if o.explained != message {
		o.explained = message
		d.note(slog.LevelError, message, append([]any{"partition", d.partitionName(o.id)}, attrs...)...)
	}
}

// electNewest keeps the other candidates as last known. Until the ISR has its minimum
// size again, they hold the only other copies of what is committed, so an election
// that follows a loss on the new leader must hear from them too.
func (d *Draft) electNewest(id messages.PartitionID, s survey, why string) {
	d.update(id, func(r *revision) { r.Leader, r.ISR = s.best, nodes{s.best} })
	d.notePossibleLoss(id, s.best, s, why)
}

func (d *Draft) electUnclean(id messages.PartitionID, node messages.NodeID, s survey, why string) {
	d.update(id, func(r *revision) { r.startOver(node) })
	d.notePossibleLoss(id, node, s, why)
}

func (d *Draft) notePossibleLoss(id messages.PartitionID, node messages.NodeID, s survey, why string) {
	attrs := []any{"partition", d.partitionName(id), "leader", node, "why", why, "unheard", s.silent}
	if state, known := s.states[node]; known {
		attrs = append(attrs, "log_end", state.LogEndOffset)
	}
	d.note(slog.LevelWarn, DataLossMessage, attrs...)
}

// startOver makes one replica's log the partition's, whatever the others hold.
func (r *revision) startOver(node messages.NodeID) {
	r.Leader, r.ISR, r.standing = node, nodes{node}, standing{}
}
