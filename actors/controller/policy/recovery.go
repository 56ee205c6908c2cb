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

// outage is a partition with no leader, and what its replicas have reported about their logs.
type outage struct {
	id    messages.PartitionID
	topic string
	// since is when the partition was first seen with no leader, or when noEligible last changed.
	since      time.Time
	noEligible bool
	answers    map[messages.NodeID]answer
	// loggedReason is the last explanation that was logged of why the partition needs an operator.
	loggedReason string
}

type answer struct {
	from messages.Follower
	messages.ReplicaState
}

// state returns a replica's answer if it still holds. A log cannot change while its
// partition has no leader, unless its broker restarts.
func (o *outage) state(b *metadata.Broker, p *metadata.Partition) (messages.ReplicaState, bool) {
	if o == nil || b == nil {
		return messages.ReplicaState{}, false
	}
	a, answered := o.answers[b.ID]
	return a.ReplicaState, answered && a.from.BrokerEpoch == b.Epoch && a.LeaderEpoch == p.LeaderEpoch
}

// LogEndQuery asks one broker for the state of some of its replicas.
type LogEndQuery struct {
	Node       messages.NodeID
	Partitions []messages.PartitionID
}

// LogEndQueries finds the partitions that have no leader in a committed image, and returns the queries to
// send to their brokers, in order of node. A query is returned again until [Policy.RecordLogEnds] has had a
// usable answer.
func (p *Policy) LogEndQueries(im *metadata.Image, now time.Time) []LogEndQuery {
	p.trackOutages(im, now)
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
	var queries []LogEndQuery
	for _, node := range slices.Sorted(maps.Keys(asked)) {
		queries = append(queries, LogEndQuery{node, asked[node]})
	}
	return queries
}

// trackOutages brings the outages up to an image, by reading only the topics that have changed.
func (p *Policy) trackOutages(im *metadata.Image, now time.Time) {
	changed := false
	for before, after := range im.ChangedTopics(p.scanned) {
		t := cmp.Or(after, before)
		for index := int32(0); before.Partition(index) != nil || after.Partition(index) != nil; index++ {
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
			if noEligible := len(partition.Eligible) == 0; noEligible != o.noEligible {
				o.since, o.noEligible = now, noEligible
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

// Offline counts the partitions with no leader in the image last given to [Policy.LogEndQueries].
func (p *Policy) Offline() int { return len(p.offline) }

// RecordLogEnds takes a broker's answer to a [LogEndQuery].
func (p *Policy) RecordLogEnds(asked []messages.PartitionID, ends *peer.LogEnds) {
	if len(ends.States) != len(asked) {
		return
	}
	for i, id := range asked {
		if o := p.outages[id]; o != nil && ends.States[i].Code == 0 {
			o.answers[ends.From.Node] = answer{ends.From, ends.States[i]}
		}
	}
}

// Recover elects leaders for the partitions in which no running replica is known to be complete, once enough
// replicas have reported their logs to [Policy.RecordLogEnds].
func (d *Draft) Recover(now time.Time) {
	sole := 0
	for _, o := range d.policy.offline {
		p := d.Partition(o.id)
		if p == nil || p.Leader != messages.NoNode {
			continue
		}
		s, waited := d.compareLogs(o.id), now.Sub(o.since)
		switch {
		case s.bestActive == messages.NoNode:
		case len(p.Eligible) == 0 && coversLoss(s.states[s.bestActive], p.Lost):
			d.elect(o.id, s.bestActive)
			d.Note(slog.LevelInfo, "elected a replica that has all the records which another has lost", "partition", d.partitionName(o.id), "leader", s.bestActive)
		case d.topicSettings(o.id.Topic).UncleanLeaderElection && len(p.Replicas) > 1 && !p.HasLost(s.bestActive):
			if !slices.ContainsFunc(s.unanswered, d.active) || waited >= d.Settings.BrokerSessionTimeout {
				d.electUnclean(o.id, s, "unclean.leader.election.enable is set")
			}
		case len(p.Eligible) > 0 || s.best != s.bestActive:
		case p.AwaitsOperator():
			d.explainOnce(o, LostMessage, "lost_on", p.LostNodes(), "unheard", s.unanswered, "newest_log_end", s.states[s.best].LogEndOffset)
		case s.states[s.best].LogEndOffset < s.committed:
			d.explainOnce(o, "only a damaged replica has all committed records: repair it, or force an unclean election",
				"committed", s.committed, "intact", s.states[s.best].LogEndOffset)
		case len(p.Replicas) == 1:
			sole++
			d.update(o.id, func(r *partitionEdit) { r.resetTo(s.best) })
		case len(s.unanswered) == 0:
			d.elect(o.id, s.best)
			d.notePossibleLoss(o.id, s, "it has the newest log of all replicas")
		case p.HasLost(s.best):
			d.explainOnce(o, "the newest log so far has lost data: start the other replicas' brokers, or force an unclean election", "unheard", s.unanswered)
		case o.noEligible && waited >= d.Settings.UncleanRecoveryWait && len(p.LastKnown) > 0 && len(intersect(s.unanswered, p.LastKnown)) == 0:
			d.elect(o.id, s.best)
			d.notePossibleLoss(o.id, s, "unclean.recovery.wait.ms has passed")
		}
	}
	if sole > 0 {
		d.Note(slog.LevelWarn, "sole replicas lead again after an unclean stop; records that had not reached the disk may be lost", "partitions", sole)
	}
}

// explainOnce logs, once, why an outage waits for an operator.
func (d *Draft) explainOnce(o *outage, message string, attrs ...any) {
	if o.loggedReason != message {
		o.loggedReason = message
		d.Note(slog.LevelError, message, append([]any{"partition", d.partitionName(o.id)}, attrs...)...)
	}
}

// elect makes a replica the leader, and keeps the other candidates as last known. Until the
// ISR has its minimum size again, they hold the only other copies of what is committed, so an
// election that follows a loss on the new leader must hear from them too.
func (d *Draft) elect(id messages.PartitionID, node messages.NodeID) {
	d.update(id, func(r *partitionEdit) { r.Leader, r.ISR = node, nodes{node} })
}

func (d *Draft) electUnclean(id messages.PartitionID, s logComparison, why string) {
	d.update(id, func(r *partitionEdit) { r.resetTo(s.bestActive) })
	d.notePossibleLoss(id, s, why)
}

func (d *Draft) notePossibleLoss(id messages.PartitionID, s logComparison, why string) {
	d.Note(slog.LevelWarn, DataLossMessage, "partition", d.partitionName(id), "leader", s.bestActive, "why", why,
		"unheard", s.unanswered, "log_end", s.states[s.bestActive].LogEndOffset)
}

// resetTo makes one replica's log the partition's, whatever the others hold.
func (r *partitionEdit) resetTo(node messages.NodeID) {
	r.Leader, r.ISR, r.candidates = node, nodes{node}, candidates{}
}

// logComparison is what is known of the logs of a partition with no leader.
type logComparison struct {
	// best is the intact replica with the newest log, and bestActive the same among
	// active brokers. Either may be NoNode.
	best, bestActive messages.NodeID
	states           map[messages.NodeID]messages.ReplicaState
	// unanswered replicas are registered and have not answered.
	unanswered nodes
	// diverged replicas rank last, because their logs conflict with that of a last known candidate, or lack its oldest records.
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
			log, other := s.states[node], s.states[candidate]
			return diverges(log, other) || log.StartInDoubt && log.LogStartOffset > other.LogStartOffset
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
	return !log.StartInDoubt && slices.ContainsFunc(losses, func(l metadata.Loss) bool {
		reaches := func(e messages.EpochEnd) bool { return e.Epoch == l.End.Epoch && e.EndOffset >= l.End.EndOffset }
		// A log that retention has emptied has no epochs.
		return l.End.EndOffset > 0 && (slices.ContainsFunc(log.Tail, reaches) || log.LogStartOffset == l.End.EndOffset)
	})
}
