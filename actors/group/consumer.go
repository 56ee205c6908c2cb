package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Member epochs with a meaning of their own.
const (
	joinEpoch  int32 = 0
	leaveEpoch int32 = -1
	// staticLeaveEpoch is the epoch of a static member that has left to restart, and keeps its partitions
	// meanwhile.
	staticLeaveEpoch int32 = -2
)

// firstEpoch is a group's epoch before any member has subscribed to anything.
const firstEpoch int32 = 1

// consumerGroup is a group on the consumer protocol (KIP-848). A change raises
// the group's epoch; the coordinator then computes a target for every member; and
// each member moves to its target through its own heartbeats, with no barrier.
type consumerGroup struct {
	// targetEpoch <= epoch.
	epoch, targetEpoch int32
	// assignedAt is the wall time of targetEpoch.
	assignedAt int64
	topicsHash int64
	members    map[string]*consumer
	byInstance map[string]*consumer
	targets    map[string][]messages.PartitionID
	// owners counts the members that own or are revoking each partition. That is
	// never more than one, except halfway through a batch or a compacted log.
	owners map[messages.PartitionID]int
	// bytes is the sum of the members' sizes, and targetPartitions counts the partitions in targets.
	bytes, targetPartitions int
	// assignorVotes counts the members that ask for each assignor.
	assignorVotes map[string]int
	// classicMembers counts the members on the classic protocol, and support those of them
	// that offer each protocol name.
	classicMembers int
	support        map[string]int

	// scannedAt is when the coordinator last went through all the members' subscriptions.
	scannedAt time.Time
	// deferredTopics has the topics that members have subscribed to since targetEpoch. Their
	// partitions, deferredPartitions in all, count as memory before they are assigned.
	deferredTopics     map[messages.UUID]bool
	deferredPartitions int
	// checkedVersion is the [topicCache.version] at which topicsHash was last found to be current.
	checkedVersion uint64
}

// consumer is a member of a consumerGroup. Its slices and maps are never changed in place.
type consumer struct {
	id string
	record.Member
	record.Current
	// bytes is the size at which the group counts the member.
	bytes int

	// authorizer comes with each heartbeat. It is nil until this coordinator has had one from the member.
	authorizer metadata.TopicAuthorizer
	expires    time.Time
	// rebalanceDeadline, unless zero, is when the member must have revoked its partitions or, on the classic protocol,
	// joined or synced.
	rebalanceDeadline time.Time
}

func newConsumerGroup() *consumerGroup {
	return &consumerGroup{
		epoch: firstEpoch, targetEpoch: firstEpoch,
		members: map[string]*consumer{}, byInstance: map[string]*consumer{},
		targets: map[string][]messages.PartitionID{}, owners: map[messages.PartitionID]int{},
		assignorVotes: map[string]int{}, support: map[string]int{}, deferredTopics: map[messages.UUID]bool{},
	}
}

// set applies a record.
func (cg *consumerGroup) set(memberID string, value record.Value) {
	switch v := value.(type) {
	case *record.GroupEpoch:
		cg.epoch, cg.topicsHash, cg.checkedVersion = v.Epoch, v.TopicsHash, 0
	case *record.TargetEpoch:
		cg.targetEpoch, cg.assignedAt = v.Epoch, v.UnixMilli
		cg.deferredTopics, cg.deferredPartitions = map[messages.UUID]bool{}, 0
	case *record.Target:
		cg.targetPartitions += len(v.Partitions) - len(cg.targets[memberID])
		cg.targets[memberID] = v.Partitions
	case *record.Member:
		cg.setMember(cg.entry(memberID), *v)
	case *record.Current:
		cg.setCurrent(cg.entry(memberID), *v)
	}
}

// clear applies a tombstone.
func (cg *consumerGroup) clear(key record.Key) {
	switch m := cg.members[key.Member]; {
	case key.Kind == record.TargetEpochKind:
		cg.targetEpoch = firstEpoch
	case key.Kind == record.TargetKind:
		cg.targetPartitions -= len(cg.targets[key.Member])
		delete(cg.targets, key.Member)
	case key.Kind == record.CurrentKind && m != nil:
		cg.setCurrent(m, record.Current{})
	case key.Kind == record.MemberKind && m != nil:
		cg.setCurrent(m, record.Current{})
		cg.setMember(m, record.Member{})
		cg.bytes -= m.bytes
		delete(cg.members, m.id)
	}
}

func (cg *consumerGroup) entry(id string) *consumer {
	if cg.members[id] == nil {
		cg.members[id] = &consumer{id: id}
	}
	return cg.members[id]
}

func (cg *consumerGroup) setMember(m *consumer, v record.Member) {
	if m.InstanceID != nil && cg.byInstance[*m.InstanceID] == m {
		delete(cg.byInstance, *m.InstanceID)
	}
	cg.countChoices(m, -1)
	m.Member = v
	cg.countChoices(m, 1)
	if m.InstanceID != nil {
		cg.byInstance[*m.InstanceID] = m
	}
	size := memberSize(m.id, &v)
	cg.bytes += size - m.bytes
	m.bytes = size
}

// countChoices adds a member's assignor and protocols to the group's counts, or takes them out.
func (cg *consumerGroup) countChoices(m *consumer, delta int) {
	if m.Assignor != nil {
		addCount(cg.assignorVotes, *m.Assignor, delta)
	}
	if m.Classic != nil {
		cg.classicMembers += delta
		for _, p := range m.Classic.Protocols {
			addCount(cg.support, p.Name, delta)
		}
	}
}

func (cg *consumerGroup) setCurrent(m *consumer, v record.Current) {
	for _, p := range slices.Concat(v.Assigned, v.Revoking) {
		cg.owners[p]++
	}
	for _, p := range slices.Concat(m.Assigned, m.Revoking) {
		addCount(cg.owners, p, -1)
	}
	m.Current = v
}

func (cg *consumerGroup) state() string {
	if len(cg.members) == 0 {
		return "Empty"
	}
	if cg.epoch > cg.targetEpoch {
		return "Assigning"
	}
	for _, m := range cg.members {
		if m.Progress != record.Stable || m.Epoch != cg.targetEpoch {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *group) memberTombstones(id string) []journal.Record {
	return []journal.Record{
		tombstone(g.memberKey(record.CurrentKind, id)),
		tombstone(g.memberKey(record.TargetKind, id)),
		tombstone(g.memberKey(record.MemberKind, id)),
	}
}

// consumerTombstones deletes the consumer group and its members, but not the offsets.
func (g *group) consumerTombstones() []journal.Record {
	var records []journal.Record
	for _, m := range sortedValues(g.consumer.members) {
		records = append(records, g.memberTombstones(m.id)...)
	}
	return append(records, tombstone(g.key(record.TargetEpochKind)), tombstone(g.key(record.GroupEpochKind)))
}

// renewConsumerSession restarts a member's session. If the member has partitions to revoke, it also starts
// the rebalance timeout, unless that is running.
func (c *coordinator) renewConsumerSession(g *group, m *consumer) {
	if m.Classic != nil {
		m.expires = c.after(g, millis(m.Classic.SessionTimeoutMillis))
		return
	}
	m.expires = c.after(g, c.view.Settings.ConsumerSessionTimeout)
	if m.Progress != record.Revoking {
		m.rebalanceDeadline = time.Time{}
	} else {
		c.startRebalanceTimeout(g, m)
	}
}

func (c *coordinator) startRebalanceTimeout(g *group, m *consumer) {
	if m.rebalanceDeadline.IsZero() {
		m.rebalanceDeadline = c.after(g, millis(m.RebalanceTimeoutMillis))
	}
}

// expireConsumers removes the members whose deadlines have come.
func (c *coordinator) expireConsumers(g *group) {
	var gone []*consumer
	w := &write{group: g, failed: func() { c.after(g, retryWait) }}
	for _, m := range sortedValues(g.consumer.members) {
		reason := "its session timed out"
		if c.due(g, m.rebalanceDeadline) {
			reason = "it did not rebalance within its timeout"
		} else if !c.due(g, m.expires) {
			continue
		}
		c.env.Logger.Info("member removed from its group", "group", g.id, "member", m.id, "reason", reason)
		gone, w.cause = append(gone, m), "member "+m.id+" was removed: "+reason
	}
	c.removeConsumers(g, gone, w)
}

// removeConsumers deletes members and raises the group epoch. A later heartbeat assigns their partitions.
func (c *coordinator) removeConsumers(g *group, gone []*consumer, w *write) {
	if len(gone) == 0 {
		return
	}
	var records []journal.Record
	leaving := map[*consumer]bool{}
	for _, m := range gone {
		if !leaving[m] {
			leaving[m] = true
			records = append(records, g.memberTombstones(m.id)...)
		}
	}
	epoch := &record.GroupEpoch{Epoch: g.consumer.epoch + 1, TopicsHash: g.consumer.topicsHash}
	if len(leaving) == len(g.consumer.members) {
		epoch.TopicsHash = hashTopics(nil)
		records = append(records, put(g.key(record.TargetEpochKind), &record.TargetEpoch{Epoch: epoch.Epoch, UnixMilli: c.now.UnixMilli}))
	}
	records = append(records, put(g.key(record.GroupEpochKind), epoch))
	w.then, w.cause = func() { c.downgrade(g) }, cmp.Or(w.cause, "member "+gone[0].id+" left")
	c.write(records, w)
}
