// Package diagnostics carries what Troupe knows of a group or of the cluster, and Kafka's
// protocol has no field for. It travels in a tagged field, as msgpack with named
// fields, so either side may be newer:
//
//	request (Ask on its tags)   response                             holds
//	DescribeGroups v5+          the tags of each group               [Group]
//	ConsumerGroupDescribe       the tags of each group               [Group]
//	OffsetFetch v6+             the tags of each committed partition [Commit]
//	DescribeCluster             the response's own tags              health.Report
//	ListPartitionReassignments  the response's own tags              balance.Cluster
//
// On AlterPartitionAssignments, [Ask] marks the moves as the balancer's, so they pin nothing.
// One that names the present assignment removes the pin.
//
// A broker sends the field only to a client that asks. Kafka ignores the question.
//
// This package is the broker's own and may change in any release.
package diagnostics

import (
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

// tag is far above any that Kafka will give out.
const tag = 10000

// AcceptLossElection is Troupe's own election type of ElectLeaders. It is an unclean election
// that passes over the partitions which have a candidate left.
const AcceptLossElection = 100

// Group is what lies behind a group's state. Times are Unix milliseconds on the coordinator's clock.
type Group struct {
	// RebalancedAt is when the last rebalance began, or zero if that is unknown.
	RebalancedAt int64 `msgpack:"at,omitempty"`
	// Reason says why, as in "member m-1 was removed: its session timed out". It quotes
	// clients' text. It is empty if the rebalance was under an earlier coordinator.
	Reason string `msgpack:"reason,omitempty"`
	// Transactions is in order of producer ID.
	Transactions []Transaction `msgpack:"transactions,omitempty"`
}

// Transaction is an open transaction that holds offsets of the group. Until it ends,
// a member that asks for stable offsets of those partitions has to wait.
type Transaction struct {
	// ProducerID leads to the transactional ID through ListTransactions.
	ProducerID int64 `msgpack:"producer"`
	// Since is the time of the oldest of Offsets.
	Since   int64           `msgpack:"since"`
	Offsets []PendingOffset `msgpack:"offsets"`
}

// PendingOffset is an offset that counts if its transaction commits.
type PendingOffset struct {
	Topic     string `msgpack:"topic"`
	Partition int32  `msgpack:"partition"`
	Offset    int64  `msgpack:"offset"`
}

// Commit is what lies behind a committed offset.
type Commit struct {
	// UnixMilli is when the coordinator took it.
	UnixMilli int64 `msgpack:"at"`
}

// Ask marks a request, by its top-level UnknownTags, as wanting diagnostics.
func Ask(request *kmsg.Tags) { request.Set(tag, []byte{}) }

// Asked reports whether [Ask] has marked a request.
func Asked(request *kmsg.Tags) bool {
	_, found := field(request)
	return found
}

// Put adds diagnostics to the UnknownTags of a part of a response.
func Put[T any](tags *kmsg.Tags, value T) {
	encoded, err := msgpack.Marshal(value)
	if err != nil {
		panic(err) // These types are plain data.
	}
	tags.Set(tag, encoded)
}

// Get reverses [Put]. It reports false if the broker sent nothing that it can read.
func Get[T any](tags *kmsg.Tags) (T, bool) {
	var value, none T
	if encoded, found := field(tags); !found || unpack.Own(encoded, &value) != nil {
		return none, false
	}
	return value, true
}

func field(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(key uint32, v []byte) {
		if key == tag {
			value, found = v, true
		}
	})
	return value, found
}
