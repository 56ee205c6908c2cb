package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

// atGroupLimit reports whether g is a new group, and this coordinator already has its share of
// cluster.max.groups.
func (c *coordinator) atGroupLimit(g *group) bool {
	topic := c.view.Topic(coordination.Groups.Topic)
	// The entries include g's own, and those of groups that are being made.
	if g.exists || topic == nil || len(c.groups) <= settings.Share(c.view.Settings.Limits.Groups, len(topic.Partitions)) {
		return false
	}
	c.logLimit("cluster.max.groups", g)
	return true
}

func (c *coordinator) logLimit(setting string, g *group) {
	loglimit.Reached(c.env.Logger, setting, "group", truncate(g.id))
}

// largeBytes is far above the size of an ordinary member, and largeMetadata far above that of an ordinary
// offset's metadata.
const (
	largeBytes    = 64 << 10
	largeMetadata = 1 << 10
)

// loadedProtocols is the most protocols that ordinary members offer.
const loadedProtocols = 4

// growth is what a request would add to a group.
type growth struct {
	bytes int
	// newcomer is set for a member or a partition that the group does not have yet.
	newcomer bool
	large    bool
}

// memberGrowth describes a member that grows by more bytes. before is its size, or 0 if it is new. A
// member that is large already is treated as a newcomer, so that it cannot take the last free memory in
// small steps.
func memberGrowth(before, more int) growth {
	return growth{bytes: more, newcomer: before == 0 || before+more > largeBytes, large: more > max(largeBytes, 2*before)}
}

// fits reports whether the growth stays within a broker's limit. New groups are refused from 3/4 of the
// limit and newcomers from 7/8, which keeps the rest for existing members and offsets. Large requests are
// refused from half of that, so that a flood of them leaves room for ordinary ones.
func (more growth) fits(g *group, used, limit int64) bool {
	switch {
	case g.empty() && len(g.offsets) == 0:
		limit -= limit / 4
	case more.newcomer:
		limit -= limit / 8
	}
	if more.large {
		limit /= 2
	}
	return more.bytes <= 0 || used+int64(more.bytes) <= limit
}

// checkGroupBytes applies group.max.bytes to members that would grow from one size to another.
func (c *coordinator) checkGroupBytes(g *group, from, to int) *requestError {
	if limit := int(c.view.Settings.Limits.GroupBytes); to > max(from, limit) {
		c.logLimit("group.max.bytes", g)
		return requestErrorf(kerr.GroupMaxSizeReached, "The group's members would take over %d bytes, which is group.max.bytes. Use fewer members or shorter subscriptions, or raise the setting.", limit)
	}
	return nil
}

// checkMemberBytes applies broker.max.member.bytes.
func (c *coordinator) checkMemberBytes(g *group, more growth) *requestError {
	c.updateMemory(g)
	if !more.fits(g, c.config.Memory.members.Load(), c.view.Settings.Limits.MemberBytes) {
		c.logLimit("broker.max.member.bytes", g)
		return requestErrorf(kerr.GroupMaxSizeReached, "The members of the coordinator's groups are near broker.max.member.bytes. Stop consumers that are not needed, or raise the setting.")
	}
	return nil
}

// checkJoin gives the memory to reserve for a classic member's join, or the reason to refuse it. grown is
// what other joins in the same write have already added to the group.
func (c *coordinator) checkJoin(g *group, j *joinCall, grown int) (bytes int, p *requestError) {
	cg := &g.classic
	after := classicMember{id: j.MemberID, instanceID: j.InstanceID, client: j.call.Client, protocols: j.protocols}
	before, names := 0, len(g.id)+len(j.ProtocolType)
	m := cg.joining(j)
	if m != nil {
		after.id, before = m.id, m.bytes+names
	}
	more := memberGrowth(before, after.size()+names-before)
	bytes = more.bytes
	if bytes <= 0 {
		return 0, nil
	}
	if p := c.checkGroupBytes(g, g.classicSize(), g.classicSize()+grown+bytes); p != nil {
		return 0, p
	}
	// The log stores only the chosen protocol, so a loaded member grows when it offers its other protocols
	// again. That must succeed even if a failover has put this broker above its limit.
	if m != nil && after.size() <= loadedProtocols*m.loadedBytes {
		return bytes, nil
	}
	more.bytes = 2 * (grown + bytes)
	return bytes, c.checkMemberBytes(g, more)
}

// checkAssignments gives the memory to reserve for a classic group's next record. A record of up to twice
// the members' size is never refused, or the group could not finish its rebalance.
func (c *coordinator) checkAssignments(g *group, value *kmsg.GroupMetadataValue) (reserved usage, p *requestError) {
	size, live := storedSize(value), g.classicSize()
	more := growth{bytes: max(size-max(live, g.storedBytes), 0)}
	more.large = more.bytes > len(value.Members)*largeBytes
	if size > 2*live {
		p = c.checkMemberBytes(g, more)
	}
	return usage{members: more.bytes}, p
}

// checkUpdate is checkJoin for a member of a consumer group. A member whose metadata has not changed is
// never refused, since it must be able to take and give up partitions.
func (c *coordinator) checkUpdate(u *memberUpdate) (reserved usage, p *requestError) {
	if u.before != nil && u.after.Equal(&u.before.Member) && u.after.id == u.before.id {
		return usage{}, nil
	}
	g, before, keys := u.g, 0, memberKeys*len(u.g.id)
	if u.before != nil {
		before = u.before.bytes + keys
	}
	more := memberGrowth(before, memberSize(u.after.id, &u.after.Member)+keys-before)
	if p := c.checkGroupBytes(g, g.consumerSize(), g.consumerSize()+more.bytes); p != nil {
		return usage{}, p
	}
	more.bytes += u.addedPartitions * partitionBytes
	return usage{members: max(more.bytes, 0)}, c.checkMemberBytes(g, more)
}

// checkUpgrade is checkJoin for the members of a classic group that are to become consumers.
func (c *coordinator) checkUpgrade(g *group, members []*consumer) (reserved usage, p *requestError) {
	size, partitions := 0, 0
	for _, m := range members {
		size += memberSize(m.id, &m.Member) + memberKeys*len(g.id)
		partitions += len(m.Assigned) + len(m.Revoking)
	}
	if p := c.checkGroupBytes(g, 0, size); p != nil {
		return usage{}, p
	}
	more := growth{bytes: size + partitions*partitionBytes - g.size().members, newcomer: true, large: size > len(members)*largeBytes}
	return usage{members: max(more.bytes, 0)}, c.checkMemberBytes(g, more)
}

// checkOffset decides whether a commit may store one more offset, and gives the bytes to reserve for it.
// pending is what the commit's earlier offsets have reserved. Replacing an offset needs no free memory,
// unless the group's unfinished commits and open transactions already take twice as much as its committed
// offsets.
func (c *coordinator) checkOffset(g *group, p topicPartition, metadata string, pending int) (bytes int, code messages.Code) {
	old, known := g.offsets[p]
	grows := !known || offsetSize(p, metadata) > offsetSize(p, old.metadata)
	bytes = pendingSize(p, metadata) + len(g.id)
	if !grows && g.reserved.offsets+g.pendingBytes+pending < 2*(g.offsetBytes+len(g.offsets)*groupBytes) {
		return bytes, 0
	}
	more := growth{bytes: pending + bytes, newcomer: !known, large: len(metadata) > largeMetadata}
	switch {
	case more.fits(g, c.config.Memory.offsets.Load(), c.view.Settings.Limits.OffsetBytes):
		return bytes, 0
	case grows:
		return 0, kerr.InvalidCommitOffsetSize.Code
	}
	return 0, kerr.CoordinatorNotAvailable.Code
}
