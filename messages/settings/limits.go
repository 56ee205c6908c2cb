package settings

import "time"

// Limits holds the bounds for which Kafka has no key.
type Limits struct {
	RequestItems      int32
	DecompressedBatch int32
	// Stall is how long a request may stop half way, and ContendedStall the same while
	// others wait for the memory that it holds.
	Stall, ContendedStall time.Duration

	Groups, TransactionalIDs, PartitionProducers int32
	// GroupBytes is for one group's members, and the other two for all groups of a broker.
	GroupBytes               int32
	MemberBytes, OffsetBytes int64

	// DiskReserve is negative for a share of the volume.
	DiskReserve int64
}

func limitKeys(l *Limits) []key {
	return []key{
		{name: "socket.request.max.items", def: "262144", parser: integer(&l.RequestItems, 1024), scope: perBroker,
			doc: "Troupe's own. A request that lists more topics, partitions, groups and so on closes its connection."},
		{name: "max.decompressed.batch.bytes", def: "536870912", parser: integer(&l.DecompressedBatch, 1), scope: perBroker,
			doc: "Troupe's own. The most that a client's batch may expand to. Above 512 MiB none is accepted."},
		{name: "connections.max.stall.ms", def: "30000", parser: duration[int64](&l.Stall, ms, 1), scope: perBroker,
			doc: "Troupe's own. A connection that has sent part of a request, and then nothing for this long, is closed."},
		{name: "queued.max.stall.ms", def: "1000", parser: duration[int64](&l.ContendedStall, ms, 1), scope: perBroker,
			doc: "Troupe's own. While request memory is short, a connection that holds some and makes no headway for this long is closed."},
		{name: "cluster.max.groups", def: "1000000", parser: integer(&l.Groups, 1), scope: clusterWide,
			doc: "Troupe's own. The most groups. Each partition of `__consumer_offsets` takes an equal share, and refuses new groups beyond it."},
		{name: "group.max.bytes", def: "67108864", parser: integer(&l.GroupBytes, 1), scope: perBroker,
			doc: "Troupe's own. The most that the members of one group may say of themselves, under either protocol: subscriptions, metadata and IDs, and 1 KiB each."},
		{name: "broker.max.member.bytes", def: "536870912", parser: integer(&l.MemberBytes, 1), scope: perBroker,
			doc: "Troupe's own. The memory for the members and assignments of all groups that a broker coordinates. New groups and large members are [refused sooner](limits.md#memory-for-groups)."},
		{name: "broker.max.offset.bytes", def: "1073741824", parser: integer(&l.OffsetBytes, 1), scope: perBroker,
			doc: "Troupe's own. The same for their committed offsets. A group can still replace the offsets that it has."},
		{name: "cluster.max.transactional.ids", def: "1000000", parser: integer(&l.TransactionalIDs, 1), scope: clusterWide,
			doc: "Troupe's own. The same for transactional IDs and `__transaction_state`."},
		{name: "partition.max.producer.ids", def: "100000", parser: integer(&l.PartitionProducers, 1), scope: perBroker,
			doc: "Troupe's own. A partition that remembers this many producers refuses new ones, until `producer.id.expiration.ms` makes room."},
		{name: "disk.reserve.bytes", def: "-1", parser: integer(&l.DiskReserve, -1), scope: perBroker,
			doc: "Troupe's own. With less free on the data folder's volume, producers get a retriable error. -1 is 5% of the volume, up to 1 GiB."},
	}
}

// Share gives one partition's part of a limit for the whole cluster, rounded up.
func Share(limit int32, partitions int) int { return (int(limit)-1)/max(partitions, 1) + 1 }
