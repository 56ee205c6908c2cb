package client

import (
	"iter"
	"slices"
	"strconv"
	"time"
)

// Record is something to send.
type Record[K, V any] struct {
	Topic string
	// Partition overrides the partitioner, as in new(int32(3)).
	Partition *int32
	// Key decides the partition unless it serializes to null. An empty string is a key
	// like any other: for records without keys, let K be [None].
	Key     K
	Value   V
	Headers []Header
	// Timestamp is kept to the millisecond. The default is the time of sending.
	Timestamp time.Time
}

// Header is one of a record's headers. Keys may repeat, and a nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// Result says where a record was written.
type Result struct {
	Topic string
	// Partition is -1 for a record that failed before it had one.
	Partition int32
	// Offset is -1 for a record that failed, and when the broker did not say: with
	// AcksNone, or for a retry of a record that was written long before.
	Offset int64
	// Timestamp is the record's own, or the broker's on a topic with LogAppendTime.
	Timestamp time.Time
}

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns Kafka's spelling, such as "orders-3".
func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

// Offset is a group's position in a partition. An Offset that came from a consumer also holds the leader
// epoch, which lets a consumer detect that the log was truncated.
type Offset struct {
	// Next is the offset of the next record to read: one past the last that was processed.
	Next int64
	// Metadata is the application's note, which is stored with a commit.
	Metadata string

	// epoch is the leader epoch plus one, so that the zero value means unknown.
	epoch int32
}

func offsetAt(next int64, leaderEpoch int32) Offset {
	return Offset{Next: next, epoch: max(leaderEpoch, -1) + 1}
}

// leaderEpoch is -1 when it is unknown.
func (o Offset) leaderEpoch() int32 { return o.epoch - 1 }

// Membership identifies a consumer in its group at one moment. It lets a broker refuse the offsets of a
// member that has lost its partitions. An application that assigns partitions itself sets only Group.
type Membership struct {
	Group                string
	MemberID, InstanceID string
	// Generation is the group's generation, or the member's epoch under KIP-848.
	Generation int32
}

// partitionsByTopic groups partition numbers by topic, once each, as requests list them.
func partitionsByTopic(partitions iter.Seq[TopicPartition]) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range slices.Compact(slices.SortedFunc(partitions, byTopicThenPartition)) {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}
