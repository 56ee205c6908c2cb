package group

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/actors/group/assign"
	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
)

// ownership is the partitions that a member says it owns. It is nil if the member
// has not said.
type ownership map[messages.PartitionID]bool

// mayOwnAny reports whether the member could still be reading any of the partitions.
func (o ownership) mayOwnAny(partitions []messages.PartitionID) bool {
	return slices.ContainsFunc(partitions, func(p messages.PartitionID) bool { return o == nil || o[p] })
}

func has(sorted []messages.PartitionID, p messages.PartitionID) bool {
	_, found := slices.BinarySearchFunc(sorted, p, messages.PartitionID.Compare)
	return found
}

// step is one member's heartbeat or join, as the records that it leads to. It
// changes nothing in the group.
type step struct {
	g  *group
	cg *consumerGroup
	// before is the member as the group has it, or nil. after is a copy with what
	// the request says; for a static member that has restarted, it has another ID.
	before, after *consumer
	records       []journal.Record
	// raised says why the records raise the group's epoch, if they do.
	raised string
	// newlyDealt is how many more partitions the targets have after the records.
	newlyDealt int
}

// advance brings the group epoch up to date, then the targets, then the member.
func (c *coordinator) advance(s *step, owned ownership) {
	g, cg, m := s.g, s.cg, s.after
	var (
		known  consumer
		target []messages.PartitionID
	)
	if s.before != nil {
		known, target = *s.before, cg.targets[s.before.id]
	}
	renamed := s.before != nil && known.id != m.id
	if renamed {
		s.records = append(s.records, g.memberTombstones(known.id)...)
		s.put(g.memberKey(record.TargetKind, m.id), &record.Target{Partitions: target})
	}
	if known.id != m.id || !m.Equal(&known.Member) {
		s.put(g.memberKey(record.MemberKind, m.id), &m.Member)
	}

	targetEpoch := cg.targetEpoch
	resubscribed := !m.SameSubscription(&known.Member)
	if resubscribed || text(m.Assignor) != text(known.Assignor) || cg.checked != c.topics.version || cg.epoch > cg.targetEpoch {
		members := s.members()
		subscribers, assignor := c.subscribers(members), c.assignor(members)
		epoch, hash := cg.epoch, hashTopics(subscribers)
		if resubscribed || hash != cg.topicsHash || assignor != c.assignor(cg.ordered()) || c.lostSight(cg, members, subscribers) {
			epoch++
			s.raised = s.cause(resubscribed, hash != cg.topicsHash)
		} else {
			cg.checked = c.topics.version
		}
		if epoch > cg.epoch || cg != g.consumer {
			s.put(g.key(record.GroupEpochKind), &record.GroupEpoch{Epoch: epoch, TopicsHash: hash})
		}
		if epoch > targetEpoch {
			targetEpoch, target = epoch, s.deal(assign.Named(assignor), members, subscribers, target)
			s.put(g.key(record.TargetEpochKind), &record.TargetEpoch{Epoch: epoch, UnixMilli: c.now.UnixMilli})
		}
	}

	m.Current = cg.reconcile(m.Current, targetEpoch, target, owned)
	if known.id != m.id || !sameCurrent(m.Current, known.Current) {
		s.put(g.memberKey(record.CurrentKind, m.id), &m.Current)
	}
}

func (s *step) put(key record.Key, value record.Value) {
	s.records = append(s.records, put(key, value))
}

// members gives the members as they will be, in order of ID.
func (s *step) members() []*consumer {
	members := slices.DeleteFunc(s.cg.ordered(), func(m *consumer) bool { return m == s.before })
	at, _ := slices.BinarySearchFunc(members, s.after.id, func(m *consumer, id string) int { return cmp.Compare(m.id, id) })
	return slices.Insert(members, at, s.after)
}

// deal stores the targets that change. It takes and gives the stepping member's own.
func (s *step) deal(assignor assign.Func, members []*consumer, subscribers []assign.Member, own []messages.PartitionID) []messages.PartitionID {
	self := slices.Index(members, s.after)
	for i, m := range members {
		subscribers[i].Previous = s.cg.targets[m.id]
	}
	subscribers[self].Previous = own
	targets := assignor(subscribers)
	for i, m := range members {
		s.newlyDealt += len(targets[i]) - len(subscribers[i].Previous)
		if !slices.Equal(targets[i], subscribers[i].Previous) {
			s.put(s.g.memberKey(record.TargetKind, m.id), &record.Target{Partitions: targets[i]})
		}
	}
	return targets[self]
}

func (c *coordinator) subscribers(members []*consumer) []assign.Member {
	subscribers := make([]assign.Member, len(members))
	for i, m := range members {
		subscribers[i].InstanceID = text(m.InstanceID)
		if i > 0 && m.SameSubscription(&members[i-1].Member) && (!c.screened(m) || m.sight != nil && m.sight == members[i-1].sight) {
			subscribers[i].Topics = subscribers[i-1].Topics
		} else {
			subscribers[i].Topics = c.subscribed(m)
		}
	}
	return subscribers
}

// assignor gives the assignor that most members ask for, or else the broker's first.
func (c *coordinator) assignor(members []*consumer) string {
	votes := map[string]int{}
	for _, m := range members {
		votes[text(m.Assignor)]++
	}
	return slices.MaxFunc(c.view.Settings.ConsumerAssignors, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// reconcile moves a member one step towards its target. It first gives up what
// it must, staying in its epoch. Then it enters the target's epoch and gets each
// partition as soon as nobody holds it. What it keeps is never taken away.
func (cg *consumerGroup) reconcile(now record.Current, targetEpoch int32, target []messages.PartitionID, owned ownership) record.Current {
	if now.Progress == record.Stable && now.Epoch == targetEpoch || now.Progress == record.Revoking && owned.mayOwnAny(now.Revoking) {
		return now
	}
	next := record.Current{Epoch: now.Epoch, PreviousEpoch: now.PreviousEpoch, Since: map[messages.PartitionID]int32{}}
	for _, p := range now.Assigned {
		next.Since[p] = now.Since[p]
		if has(target, p) {
			next.Assigned = append(next.Assigned, p)
		} else {
			next.Revoking = append(next.Revoking, p)
		}
	}
	if owned.mayOwnAny(next.Revoking) {
		next.Progress = record.Revoking
		return next
	}

	if now.Epoch != targetEpoch {
		next.Epoch, next.PreviousEpoch = targetEpoch, now.Epoch
	}
	next.Assigned, next.Revoking = nil, nil
	for _, p := range target {
		if !has(now.Assigned, p) {
			if cg.holders[p] > 0 && !has(now.Revoking, p) {
				next.Progress = record.Awaiting
				continue
			}
			next.Since[p] = targetEpoch
		}
		next.Assigned = append(next.Assigned, p)
	}
	return next
}

func sameCurrent(a, b record.Current) bool {
	return a.Epoch == b.Epoch && a.PreviousEpoch == b.PreviousEpoch && a.Progress == b.Progress &&
		slices.Equal(a.Assigned, b.Assigned) && slices.Equal(a.Revoking, b.Revoking)
}
