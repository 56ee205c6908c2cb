package group

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
)

// This file says how many bytes each piece of a group counts for. The constants are what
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
	overhead := groupBytes + len(g.id) + len(g.lastRebalance.reason) + len(g.classic.protocolType)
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
