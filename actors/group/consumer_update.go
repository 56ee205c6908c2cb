package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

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

// memberUpdate is the records that one member's heartbeat or join leads to. The group changes only when they are
// applied.
type memberUpdate struct {
	g  *group
	cg *consumerGroup
	// before is the member as the group has it, or nil. after is a copy with what
	// the request says; for a static member that has restarted, it has another ID.
	before, after *consumer
	records       []journal.Record
	// cause says why the records raise the group's epoch, if they do.
	cause string
	// scanned is set if the update has gone through all the members.
	scanned bool
	// addedPartitions is how many more partitions the targets have after the records.
	addedPartitions int
	// deferredTopics is added to [consumerGroup.deferredTopics] when the records have been applied.
	deferredTopics []*metadata.Topic
}

// advance brings the group epoch up to date, then the targets, then the member.
func (c *coordinator) advance(u *memberUpdate, owned ownership) {
	g, cg, m := u.g, u.cg, u.after
	var known consumer
	var target []messages.PartitionID
	if u.before != nil {
		known, target = *u.before, cg.targets[u.before.id]
	}
	if u.before != nil && known.id != m.id { // A static member has come back under a new ID.
		u.records = append(u.records, g.memberTombstones(known.id)...)
		u.put(g.memberKey(record.TargetKind, m.id), &record.Target{Partitions: target})
	}
	if known.id != m.id || !m.Equal(&known.Member) {
		u.put(g.memberKey(record.MemberKind, m.id), &m.Member)
	}

	targetEpoch, target := c.updateTargets(u, &known.Member, target)
	m.Current = cg.reconcile(m.Current, targetEpoch, target, owned)
	if known.id != m.id || !sameCurrent(m.Current, known.Current) {
		u.put(g.memberKey(record.CurrentKind, m.id), &m.Current)
	}
}

// updateTargets raises the group epoch if the member's update or the topics call for it, and
// computes new targets if they are behind it and [coordinator.mayScan] allows. It takes what
// the member had said before and its target, and gives the target epoch and its new target.
func (c *coordinator) updateTargets(u *memberUpdate, known *record.Member, target []messages.PartitionID) (int32, []messages.PartitionID) {
	g, cg, m := u.g, u.cg, u.after
	resubscribed, assignor := !m.SameSubscription(known), c.assignor(cg, orEmpty(known.Assignor), orEmpty(m.Assignor))
	switch {
	case resubscribed && u.before == nil:
		u.cause = "member " + m.id + " joined"
	case resubscribed:
		u.cause = "member " + m.id + " changed its subscription"
	case assignor != c.assignor(cg, "", ""):
		u.cause = "the members chose another assignor"
	}
	behind, hash := u.cause != "" || cg.epoch > cg.targetEpoch, cg.topicsHash
	var members []*consumer
	var subscribers []assign.Member
	if (behind || cg.checkedVersion != c.topics.version) && c.mayScan(cg) {
		members, cg.scannedAt, u.scanned = u.members(), c.now.Clock, true
		subscribers = c.subscribers(members)
		hash = hashTopics(subscribers)
		switch {
		case behind:
		case hash != cg.topicsHash || c.hasForbiddenTarget(cg, members, subscribers):
			behind, u.cause = true, "the subscribed topics or their partitions changed"
		default:
			cg.checkedVersion = c.topics.version
		}
	}
	epoch := cg.epoch
	if u.cause != "" {
		epoch++
	}
	if epoch > cg.epoch || hash != cg.topicsHash || cg != g.consumer {
		u.put(g.key(record.GroupEpochKind), &record.GroupEpoch{Epoch: epoch, TopicsHash: hash})
	}
	if behind && members != nil {
		target = u.assign(assign.ByName[assignor], members, subscribers, target)
		u.put(g.key(record.TargetEpochKind), &record.TargetEpoch{Epoch: epoch, UnixMilli: c.now.UnixMilli})
		return epoch, target
	}
	if resubscribed {
		target = c.deferAssignment(u, target)
	}
	return cg.targetEpoch, target
}

// mayScan reports whether the coordinator may go through all of a group's members now. If not,
// the first heartbeat after the [scanInterval] does so for all the changes that have come meanwhile.
func (c *coordinator) mayScan(cg *consumerGroup) bool {
	return c.now.Clock.Sub(cg.scannedAt) >= scanInterval(len(cg.members), cg.targetPartitions)
}

// deferAssignment does the part of a new subscription that cannot wait for the next assignment.
// It takes the topics that the member no longer wants out of its target, and counts the memory
// that the partitions of the others will take.
func (c *coordinator) deferAssignment(u *memberUpdate, target []messages.PartitionID) []messages.PartitionID {
	wanted := map[messages.UUID]bool{}
	for _, topic := range c.subscribed(u.after) {
		wanted[topic.ID] = true
		if !u.cg.deferredTopics[topic.ID] {
			u.deferredTopics = append(u.deferredTopics, topic)
			u.addedPartitions += len(topic.Partitions)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(target), func(p messages.PartitionID) bool { return !wanted[p.Topic] })
	if len(kept) < len(target) {
		u.put(u.g.memberKey(record.TargetKind, u.after.id), &record.Target{Partitions: kept})
	}
	return kept
}

// commitUpdate writes an update's records, unless that would pass a limit on memory. Once they
// have been applied, it calls then with the member as the group has it.
func (c *coordinator) commitUpdate(u *memberUpdate, call *coordination.Call, then func(*consumer)) *requestError {
	reserved, p := c.checkUpdate(u)
	if p != nil {
		// The refusal also drops any assignment that the update has computed. The next heartbeat
		// may compute it again at once, or a client that keeps retrying could put it off for ever.
		if cg := u.cg; u.scanned && (cg.epoch > cg.targetEpoch || cg.checkedVersion != c.topics.version) {
			cg.scannedAt = time.Time{}
		}
		return p
	}
	if u.before != nil {
		c.renewConsumerSession(u.g, u.before)
	}
	c.write(u.records, &write{group: u.g, cause: u.cause, reserved: reserved, refuse: call.Answer, then: func() {
		cg := u.g.consumer
		for _, topic := range u.deferredTopics {
			cg.deferredTopics[topic.ID] = true
			cg.deferredPartitions += len(topic.Partitions)
		}
		then(cg.members[u.after.id])
	}})
	return nil
}

func (u *memberUpdate) put(key record.Key, value record.Value) {
	u.records = append(u.records, put(key, value))
}

// members gives the members as they will be, in order of ID.
func (u *memberUpdate) members() []*consumer {
	members := slices.DeleteFunc(sortedValues(u.cg.members), func(m *consumer) bool { return m == u.before })
	at, _ := slices.BinarySearchFunc(members, u.after.id, func(m *consumer, id string) int { return cmp.Compare(m.id, id) })
	return slices.Insert(members, at, u.after)
}

// assign runs the assignor, and adds a record for each target that changes. It takes the updated member's
// old target, and gives its new one.
func (u *memberUpdate) assign(assignor assign.Func, members []*consumer, subscribers []assign.Member, previous []messages.PartitionID) []messages.PartitionID {
	self := slices.Index(members, u.after)
	for i, m := range members {
		subscribers[i].Previous = u.cg.targets[m.id]
	}
	subscribers[self].Previous = previous
	targets := assignor(subscribers)
	for i, m := range members {
		u.addedPartitions += len(targets[i]) - len(subscribers[i].Previous)
		if !slices.Equal(targets[i], subscribers[i].Previous) {
			u.put(u.g.memberKey(record.TargetKind, m.id), &record.Target{Partitions: targets[i]})
		}
	}
	return targets[self]
}

func (c *coordinator) subscribers(members []*consumer) []assign.Member {
	subscribers := make([]assign.Member, len(members))
	for i, m := range members {
		subscribers[i].InstanceID = orEmpty(m.InstanceID)
		if i > 0 && m.SameSubscription(&members[i-1].Member) && (!c.limitedByACLs(m) || m.authorizer != nil && m.authorizer == members[i-1].authorizer) {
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
			if cg.owners[p] > 0 && !has(now.Revoking, p) {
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
