package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/actors/group/assign"
	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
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
	// deferredTopics is to be added to the group's own.
	deferredTopics []*metadata.Topic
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

	targetEpoch, target := c.updateTargets(s, &known.Member, target)
	m.Current = cg.reconcile(m.Current, targetEpoch, target, owned)
	if known.id != m.id || !sameCurrent(m.Current, known.Current) {
		s.put(g.memberKey(record.CurrentKind, m.id), &m.Current)
	}
}

// updateTargets raises the group epoch if the member's update or the topics call for it, and
// computes new targets if they are behind it and [coordinator.mayScan] allows. It takes what
// the member had said before and its target, and gives the target epoch and its new target.
func (c *coordinator) updateTargets(s *step, known *record.Member, target []messages.PartitionID) (int32, []messages.PartitionID) {
	g, cg, m := s.g, s.cg, s.after
	resubscribed, assignor := !m.SameSubscription(known), c.assignor(cg, text(known.Assignor), text(m.Assignor))
	switch {
	case resubscribed && s.before == nil:
		s.raised = "member " + m.id + " joined"
	case resubscribed:
		s.raised = "member " + m.id + " changed its subscription"
	case assignor != c.assignor(cg, "", ""):
		s.raised = "the members chose another assignor"
	}
	behind, hash := s.raised != "" || cg.epoch > cg.targetEpoch, cg.topicsHash
	var members []*consumer
	var subscribers []assign.Member
	if (behind || cg.checked != c.topics.version) && c.mayScan(cg) {
		members, cg.scannedAt = s.members(), c.now.Clock
		subscribers = c.subscribers(members)
		hash = hashTopics(subscribers)
		switch {
		case behind:
		case hash != cg.topicsHash || c.lostSight(cg, members, subscribers):
			behind, s.raised = true, "the subscribed topics or their partitions changed"
		default:
			cg.checked = c.topics.version
		}
	}
	epoch := cg.epoch
	if s.raised != "" {
		epoch++
	}
	if epoch > cg.epoch || hash != cg.topicsHash || cg != g.consumer {
		s.put(g.key(record.GroupEpochKind), &record.GroupEpoch{Epoch: epoch, TopicsHash: hash})
	}
	if behind && members != nil {
		target = s.deal(assign.Named(assignor), members, subscribers, target)
		s.put(g.key(record.TargetEpochKind), &record.TargetEpoch{Epoch: epoch, UnixMilli: c.now.UnixMilli})
		return epoch, target
	}
	if resubscribed {
		target = c.deferAssignment(s, target)
	}
	return cg.targetEpoch, target
}

// mayScan reports whether the coordinator may go through all of a group's members now. If not,
// the first heartbeat after the [scanInterval] does so for all the changes that have come meanwhile.
func (c *coordinator) mayScan(cg *consumerGroup) bool {
	return c.now.Clock.Sub(cg.scannedAt) >= scanInterval(len(cg.members), cg.dealt)
}

// deferAssignment does the part of a new subscription that cannot wait for the next assignment.
// It takes the topics that the member no longer wants out of its target, and counts the memory
// that the partitions of the others will take.
func (c *coordinator) deferAssignment(s *step, target []messages.PartitionID) []messages.PartitionID {
	wanted := map[messages.UUID]bool{}
	for _, topic := range c.subscribed(s.after) {
		wanted[topic.ID] = true
		if !s.cg.deferredTopics[topic.ID] {
			s.deferredTopics = append(s.deferredTopics, topic)
			s.newlyDealt += len(topic.Partitions)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(target), func(p messages.PartitionID) bool { return !wanted[p.Topic] })
	if len(kept) < len(target) {
		s.put(s.g.memberKey(record.TargetKind, s.after.id), &record.Target{Partitions: kept})
	}
	return kept
}

// commitUpdate writes an update's records, unless that would pass a limit on memory. Once they
// have been applied, it calls then with the member as the group has it.
func (c *coordinator) commitUpdate(s *step, call *coordination.Call, then func(*consumer)) *problem {
	reserved, p := c.checkStep(s)
	if p != nil {
		return p
	}
	if s.before != nil {
		c.heardFromConsumer(s.g, s.before)
	}
	c.write(s.records, &write{group: s.g, cause: s.raised, reserved: reserved, refuse: call.Answer, then: func() {
		cg := s.g.consumer
		for _, topic := range s.deferredTopics {
			if cg.deferredTopics == nil {
				cg.deferredTopics = map[messages.UUID]bool{}
			}
			cg.deferredTopics[topic.ID] = true
			cg.deferredPartitions += len(topic.Partitions)
		}
		then(cg.members[s.after.id])
	}})
	return nil
}

func (s *step) put(key record.Key, value record.Value) {
	s.records = append(s.records, put(key, value))
}

// members gives the members as they will be, in order of ID.
func (s *step) members() []*consumer {
	members := slices.DeleteFunc(sortedValues(s.cg.members), func(m *consumer) bool { return m == s.before })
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

// assignor gives the assignor that most members ask for, or else the broker's first. It counts
// as if one member had moved its vote from one name to another, either of which may be empty.
func (c *coordinator) assignor(cg *consumerGroup, from, to string) string {
	votes := cg.assignorVotes
	if from != to {
		votes = maps.Clone(votes)
		votes[from]--
		votes[to]++
	}
	return slices.MaxFunc(c.view.Settings.ConsumerAssignors, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// reconcile moves a member one step towards its target. It first gives up what
// it must, staying in its epoch. Then it enters the target's epoch and gets each
// partition as soon as nobody holds it. What it keeps is never taken away.
func (cg *consumerGroup) reconcile(now record.Current, targetEpoch int32, target []messages.PartitionID, owned ownership) record.Current {
	// Within one epoch a target can only shrink, so its length tells whether it has changed.
	atTarget := now.Progress == record.Stable && now.Epoch == targetEpoch && len(now.Assigned) == len(target)
	if atTarget || now.Progress == record.Revoking && owned.mayOwnAny(now.Revoking) {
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
