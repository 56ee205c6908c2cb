package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
)

func (c *coordinator) mayMigrate(direction string) bool {
	policy := c.view.Settings.ConsumerMigrationPolicy
	return policy == "bidirectional" || policy == direction
}

// upgrade turns a classic group that has members into a consumer group, in which
// each keeps its ID, its generation and its partitions. Then it serves the
// heartbeat that asked to join.
func (c *coordinator) upgrade(g *group, b heartbeatCall) {
	cg := &g.classic
	members, reason := c.asConsumers(cg)
	if reason != "" {
		b.refuse(requestErrorf(kerr.GroupIDNotFound, "The classic group cannot move to the consumer protocol while it has members: %s.", reason))
		return
	}
	reserved, p := c.checkUpgrade(g, members)
	if p != nil {
		b.refuse(p)
		return
	}
	// A group that is not stable needs a new assignment. Leaving the hash at zero causes one, since the
	// topics then seem to have changed.
	epoch := &record.GroupEpoch{Epoch: max(cg.generation, firstEpoch)}
	if cg.state == stable {
		epoch.TopicsHash = hashTopics(c.subscribers(members))
	}
	records := []journal.Record{
		tombstone(g.key(record.ClassicKind)),
		put(g.key(record.GroupEpochKind), epoch),
		put(g.key(record.TargetEpochKind), &record.TargetEpoch{Epoch: epoch.Epoch, UnixMilli: c.now.UnixMilli}),
	}
	for _, m := range members {
		records = append(records,
			put(g.memberKey(record.MemberKind, m.id), &m.Member),
			put(g.memberKey(record.TargetKind, m.id), &record.Target{Partitions: m.Assigned}),
			put(g.memberKey(record.CurrentKind, m.id), &m.Current))
	}
	c.write(records, &write{group: g, reserved: reserved, refuse: b.call.Answer, then: func() {
		for _, m := range sortedValues(cg.members) {
			cg.remove(m, kerr.RebalanceInProgress.Code)
		}
		g.classic = classicGroup{}
		c.restartSessions(g)
		c.env.Logger.Info("group moved to the consumer protocol", "group", g.id, "members", len(members))
		c.serveConsumerHeartbeat(g, b)
	}})
}

// asConsumers gives a classic group's members as those of a consumer group, or
// the reason why they cannot be.
func (c *coordinator) asConsumers(cg *classicGroup) (members []*consumer, reason string) {
	switch {
	case !c.mayMigrate("upgrade"):
		return nil, "group.consumer.migration.policy forbids it"
	case cg.protocolType != consumerProtocolType:
		return nil, "they are not consumers"
	case len(cg.members) > int(c.view.Settings.ConsumerMaxSize):
		return nil, "they are more than group.consumer.max.size"
	}
	taken, claims := ownership{}, map[*consumer]ownership{}
	// take gives a member those of the partitions that no other has.
	take := func(m *consumer, partitions ownership) []messages.PartitionID {
		maps.DeleteFunc(partitions, func(p messages.PartitionID, _ bool) bool { return taken[p] })
		for p := range partitions {
			taken[p], m.Since[p] = true, m.Epoch
		}
		return slices.SortedFunc(maps.Keys(partitions), messages.PartitionID.Compare)
	}
	for _, old := range sortedValues(cg.members) {
		var assignment kmsg.ConsumerMemberAssignment
		subscription, ok := subscriptionOf(old.protocols)
		if !ok || len(old.assignment) > 0 && assignment.ReadFrom(old.assignment) != nil {
			return nil, "a subscription or an assignment cannot be read"
		}
		if len(assignment.UserData) > 0 {
			return nil, "their assignor passes data of its own, which would be lost"
		}
		if old.isNew {
			continue // It owns nothing, and will join again.
		}
		m := &consumer{
			id:      old.id,
			Member:  classicAsMember(old.instanceID, old.client, old.sessionMillis, old.rebalanceMillis, old.protocols, subscription),
			Current: record.Current{Epoch: cg.generation, PreviousEpoch: cg.generation, Since: map[messages.PartitionID]int32{}},
		}
		assigned := ownership{}
		for _, t := range assignment.Topics {
			c.addOwned(assigned, t.Topic, t.Partitions)
		}
		m.Assigned, claims[m] = take(m, assigned), c.ownedBy(subscription)
		members = append(members, m)
	}
	// A cooperative member may not yet have let go of what the last rebalance took away.
	for _, m := range members {
		m.Revoking = take(m, claims[m])
		if len(m.Revoking) > 0 {
			m.Progress = record.Revoking
		}
	}
	return members, ""
}

// downgrade turns a consumer group whose members are all classic into a classic
// group. Each keeps the partitions that it has. The record names no leader, so
// any coordinator that finds it rebalances: only a member that knows that it
// leads will watch for new partitions.
func (c *coordinator) downgrade(g *group) {
	cg := g.consumer
	if !c.mayMigrate("downgrade") || len(cg.members) == 0 || cg.classicMembers < len(cg.members) || len(cg.members) > int(c.view.Settings.GroupMaxSize) {
		return
	}
	members := sortedValues(cg.members)
	common := cg.commonProtocol(members[0].Classic.Protocols)
	if common < 0 {
		return
	}
	name := members[0].Classic.Protocols[common].Name
	// No member has heard of a later epoch than the target's, and most are in it.
	value := &kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: consumerProtocolType, Protocol: &name, Generation: cg.targetEpoch, CurrentStateTimestamp: c.now.UnixMilli,
	}
	protocols := map[string][]protocol{}
	for _, m := range members {
		protocols[m.id] = m.Classic.Protocols
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			RebalanceTimeoutMillis: m.RebalanceTimeoutMillis, SessionTimeoutMillis: m.Classic.SessionTimeoutMillis,
			Subscription: metadataFor(m.Classic.Protocols, name), Assignment: c.classicAssignment(m),
		})
	}
	c.write(append(g.consumerTombstones(), put(g.key(record.ClassicKind), value)), &write{group: g, then: func() {
		c.restoreClassic(g)
		for id, offered := range protocols {
			g.classic.setProtocols(g.classic.members[id], offered)
		}
		c.env.Logger.Info("group moved to the classic protocol", "group", g.id, "members", len(members))
	}})
}
