package group

import (
	"maps"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
)

// Memory counts the bytes that the coordinators of one broker keep. Members and offsets
// have a limit each, so that too much of one never stops the other. Loaded state is counted
// and never refused. The zero value is ready to use.
type Memory struct {
	members, offsets atomic.Int64
}

// Used gives the bytes that count towards broker.max.member.bytes and broker.max.offset.bytes.
func (m *Memory) Used() (members, offsets int64) { return m.members.Load(), m.offsets.Load() }

// usage is one group's or one coordinator's part of a [Memory].
type usage struct {
	members, offsets int
}

func (u usage) plus(v usage) usage  { return usage{u.members + v.members, u.offsets + v.offsets} }
func (u usage) minus(v usage) usage { return usage{u.members - v.members, u.offsets - v.offsets} }

// updateMemory updates the broker's count of memory with a group's present size.
func (c *coordinator) updateMemory(g *group) {
	now := g.size().plus(g.reserved)
	if now == g.counted {
		return
	}
	c.count(now.minus(g.counted))
	g.counted = now

	total := now.members + now.offsets
	g.peak = max(g.peak, total)
	if g.peak > largeBytes && total < g.peak/4 {
		g.peak = total
		g.shrink()
	}
}

func (c *coordinator) count(change usage) {
	c.counted = c.counted.plus(change)
	c.config.Memory.members.Add(int64(change.members))
	c.config.Memory.offsets.Add(int64(change.offsets))
}

func (c *coordinator) Close() { c.count(usage{}.minus(c.counted)) }

// shrink copies the group's maps, since a map keeps the memory of deleted entries.
func (g *group) shrink() {
	g.offsets, g.pending = cloneTight(g.offsets), cloneTight(g.pending)
	cg := &g.classic
	cg.members, cg.byInstance, cg.support, cg.pendingMembers = cloneTight(cg.members), cloneTight(cg.byInstance), cloneTight(cg.support), cloneTight(cg.pendingMembers)
	if cg := g.consumer; cg != nil {
		cg.members, cg.byInstance, cg.targets, cg.owners = cloneTight(cg.members), cloneTight(cg.byInstance), cloneTight(cg.targets), cloneTight(cg.owners)
		cg.support = cloneTight(cg.support)
	}
}

func cloneTight[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return nil
	}
	return maps.Collect(maps.All(m))
}

// These are the bytes that each piece of a group counts for. They are what its
// structs and map entries take beside the client's strings and bytes, rounded up.
const (
	groupBytes  = 768
	memberBytes = 1024
	// entryBytes is for a protocol, a pending member ID, an offset or a stored member.
	entryBytes = 160
	// nameBytes is for a subscribed topic. Even a name of one byte can take a block of 16.
	nameBytes = 48
	// partitionBytes is for a partition's entries in a target, in an assignment and in the map of owners.
	partitionBytes = 192
	// usualMetadata is the least metadata that is counted for an offset. A commit whose short metadata is
	// a little longer than the last one's then never needs more memory.
	usualMetadata = 96
)

// size gives what the group keeps, in constant time.
func (g *group) size() usage {
	if !g.exists {
		return usage{}
	}
	// A classic member counts twice from the time it joins, so that its copy in the stored record is sure
	// to fit when the rebalance ends.
	live := g.classicSize()
	u := usage{members: live + max(live, g.storedBytes) + g.classic.pendingMemberBytes, offsets: g.offsetBytes + g.pendingBytes}
	if cg := g.consumer; cg != nil {
		u.members += g.consumerSize() + (max(cg.targetPartitions, len(cg.owners))+cg.deferredPartitions)*partitionBytes
	}
	overhead := groupBytes + len(g.id) + len(g.rebalanceReason) + len(g.classic.protocolType)
	if u.offsets == 0 {
		u.members += overhead
		return u
	}
	// A group without members is kept only for its offsets, so all of it counts as offsets.
	if g.empty() {
		overhead, u.members = overhead+g.storedBytes, u.members-g.storedBytes
	}
	u.offsets += overhead
	return u
}

// classicSize is what group.max.bytes bounds in a classic group.
func (g *group) classicSize() int {
	// Each parked request has its own copy of these names.
	return g.classic.bytes + len(g.classic.members)*(len(g.id)+len(g.classic.protocolType))
}

// consumerSize is what group.max.bytes bounds under the consumer protocol.
func (g *group) consumerSize() int {
	if g.consumer == nil {
		return 0
	}
	return g.consumer.bytes + len(g.consumer.members)*memberKeys*len(g.id)
}

// memberKeys is the number of a consumer's records. Their keys are counted, so that the
// batch which removes every member is never too large.
const memberKeys = 3

func (m *classicMember) size() int {
	return memberBytes + len(m.id) + len(orEmpty(m.instanceID)) + len(m.client.ID) + len(m.client.Host) + protocolsSize(m.protocols)
}

func memberSize(id string, m *record.Member) int {
	size := memberBytes + memberKeys*len(id) + len(orEmpty(m.InstanceID)) + len(orEmpty(m.Rack)) + len(m.ClientID) + len(m.ClientHost) + len(m.Pattern)
	for _, name := range m.Topics {
		size += nameBytes + len(name)
	}
	if m.Classic != nil {
		size += protocolsSize(m.Classic.Protocols)
	}
	return size
}

func protocolsSize(protocols []protocol) (size int) {
	for _, p := range protocols {
		size += entryBytes + 2*len(p.Name) + len(p.Metadata)
	}
	return size
}

// storedSize includes the members' own copies of their assignments.
func storedSize(v *kmsg.GroupMetadataValue) int {
	size := 2 * (len(v.ProtocolType) + len(orEmpty(v.Protocol)) + len(orEmpty(v.Leader)))
	for _, m := range v.Members {
		size += entryBytes + len(m.Subscription) + 2*(len(m.MemberID)+len(orEmpty(m.InstanceID))+len(m.ClientID)+len(m.ClientHost)+len(m.Assignment))
	}
	return size
}

func offsetSize(p topicPartition, metadata string) int {
	return entryBytes + len(p.topic) + max(len(metadata), usualMetadata)
}

// pendingSize includes a share of the transaction's own map.
func pendingSize(p topicPartition, metadata string) int { return groupBytes + offsetSize(p, metadata) }
