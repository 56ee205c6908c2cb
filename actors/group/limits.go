package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

// crowded reports whether g is a new group for which this coordinator has no room.
func (c *coordinator) crowded(g *group) bool {
	topic := c.view.Topic(coordination.Groups.Topic)
	// The entries include g's own, and those of groups that are being made.
	if g.exists || topic == nil || len(c.groups) <= settings.Share(c.view.Settings.Limits.Groups, len(topic.Partitions)) {
		return false
	}
	c.reached("cluster.max.groups", g)
	return true
}

func (c *coordinator) reached(setting string, g *group) {
	loglimit.Reached(c.env.Logger, setting, "group", brief(g.id))
}

// largeBytes is far more than an ordinary member says of itself, and largeMetadata than
// an ordinary offset carries.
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

// memberGrowth describes a member that has before bytes, or 0 if it is new, and asks for more.
// One that is large already ranks with the newcomers, so it cannot creep into the last room.
func memberGrowth(before, more int) growth {
	return growth{bytes: more, newcomer: before == 0 || before+more > largeBytes, large: more > max(largeBytes, 2*before)}
}

// fits reports whether there is room within a broker's limit. New groups are stopped
// before newcomers, and those before what a group has already. Large requests get half
// as much, so that ordinary ones pass a flood of them.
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
func (c *coordinator) checkGroupBytes(g *group, from, to int) *problem {
	if limit := int(c.view.Settings.Limits.GroupBytes); to > max(from, limit) {
		c.reached("group.max.bytes", g)
		return problemf(kerr.GroupMaxSizeReached, "The group's members would take over %d bytes, which is group.max.bytes. Use fewer members or shorter subscriptions, or raise the setting.", limit)
	}
	return nil
}

// checkMemberBytes applies broker.max.member.bytes.
func (c *coordinator) checkMemberBytes(g *group, more growth) *problem {
	c.account(g)
	if !more.fits(g, c.config.Memory.members.Load(), c.view.Settings.Limits.MemberBytes) {
		c.reached("broker.max.member.bytes", g)
		return problemf(kerr.GroupMaxSizeReached, "The members of the coordinator's groups are near broker.max.member.bytes. Stop consumers that are not needed, or raise the setting.")
	}
	return nil
}

// checkJoin gives the memory to reserve for a classic member's join, or why there is none.
// grown is what joins in the same write have added to the group already.
func (c *coordinator) checkJoin(g *group, j *joiner, grown int) (bytes int, p *problem) {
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
	p = c.checkGroupBytes(g, g.classicSize(), g.classicSize()+grown+bytes)
	if p != nil {
		return 0, p
	}
	// The log has only the chosen protocol. A member that offers its others again must
	// pass, although a failover may have put this broker above its limit.
	if m != nil && after.size() <= loadedProtocols*m.loadedBytes {
		return bytes, nil
	}
	more.bytes = 2 * (grown + bytes)
	return bytes, c.checkMemberBytes(g, more)
}

// checkAssignments gives the memory to reserve for a classic group's next record. One in
// proportion to the members always passes, or they could never finish their rebalance.
func (c *coordinator) checkAssignments(g *group, value *kmsg.GroupMetadataValue) (reserved usage, p *problem) {
	size, live := storedSize(value), g.classicSize()
	more := growth{bytes: max(size-max(live, g.storedBytes), 0)}
	more.large = more.bytes > len(value.Members)*largeBytes
	if size > 2*live {
		p = c.checkMemberBytes(g, more)
	}
	return usage{members: more.bytes}, p
}

// checkStep is checkJoin for a member of a consumer group. One that says nothing new
// always passes, since it must be able to take and give up partitions.
func (c *coordinator) checkStep(s *step) (reserved usage, p *problem) {
	if s.before != nil && s.after.Equal(&s.before.Member) && s.after.id == s.before.id {
		return usage{}, nil
	}
	g, before, keys := s.g, 0, memberKeys*len(s.g.id)
	if s.before != nil {
		before = s.before.bytes + keys
	}
	more := memberGrowth(before, memberSize(s.after.id, &s.after.Member)+keys-before)
	p = c.checkGroupBytes(g, g.consumerSize(), g.consumerSize()+more.bytes)
	if p != nil {
		return usage{}, p
	}
	more.bytes += s.newlyDealt * partitionBytes
	return usage{members: max(more.bytes, 0)}, c.checkMemberBytes(g, more)
}

// checkUpgrade is checkJoin for the members of a classic group that are to become consumers.
func (c *coordinator) checkUpgrade(g *group, members []*consumer) (reserved usage, p *problem) {
	size, partitions := 0, 0
	for _, m := range members {
		size += memberSize(m.id, &m.Member) + memberKeys*len(g.id)
		partitions += len(m.Assigned) + len(m.Revoking)
	}
	p = c.checkGroupBytes(g, 0, size)
	if p != nil {
		return usage{}, p
	}
	more := growth{bytes: size + partitions*partitionBytes - g.size().members, newcomer: true, large: size > len(members)*largeBytes}
	return usage{members: max(more.bytes, 0)}, c.checkMemberBytes(g, more)
}

// checkOffset says whether a commit may have one more offset, after others of pending
// bytes, and gives the bytes of this one. A group may always replace its offsets, unless
// earlier commits that are not yet written or decided hold all of them twice over.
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
