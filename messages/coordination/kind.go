package coordination

import (
	"slices"
	"strconv"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Kind describes one kind of coordinator. Each kind keeps its state in a compacted internal
// topic, which is created when a client first looks for such a coordinator. The leader of each
// partition runs one coordinator, for the keys that hash to that partition.
type Kind struct {
	// Name starts the name of each actor, as in "group 7".
	Name  string
	Topic string
	// TopicDefaults gives the size of the topic, and the topic settings that it is created with.
	TopicDefaults func(*settings.Broker) (settings.InternalTopic, map[string]string)
	// KeyType is the kind's number in a FindCoordinator request.
	KeyType int8
	// Resource is what a key names. FindCoordinator needs the right to describe it.
	Resource kmsg.ACLResourceType
	// WatchesTopics says that the coordinators are sent [TopicsDeleted].
	WatchesTopics bool
}

// Kinds lists every kind of coordinator.
var Kinds = []*Kind{Groups, Transactions}

// Groups is the kind of the group coordinator. Its keys are group IDs.
var Groups = &Kind{
	Name: "group", Topic: "__consumer_offsets", WatchesTopics: true,
	KeyType: 0, Resource: kmsg.ACLResourceTypeGroup,
	TopicDefaults: func(s *settings.Broker) (settings.InternalTopic, map[string]string) {
		return s.OffsetsTopic, map[string]string{"compression.type": "producer"}
	},
}

// Transactions is the kind of the transaction coordinator. Its keys are transactional IDs.
var Transactions = &Kind{
	Name: "txn", Topic: "__transaction_state",
	KeyType: 1, Resource: kmsg.ACLResourceTypeTransactionalId,
	TopicDefaults: func(s *settings.Broker) (settings.InternalTopic, map[string]string) {
		return s.TransactionsTopic, map[string]string{
			"compression.type":               "uncompressed",
			"min.insync.replicas":            strconv.Itoa(int(s.TransactionsMinISR)),
			"unclean.leader.election.enable": "false",
		}
	},
}

// KindOf gives the kind that keeps its state in a topic, or nil.
func KindOf(topic string) *Kind { return findKind(func(k *Kind) bool { return k.Topic == topic }) }

// KindForKeyType gives the kind that a FindCoordinator request asks for, or nil.
func KindForKeyType(keyType int8) *Kind {
	return findKind(func(k *Kind) bool { return k.KeyType == keyType })
}

func findKind(matches func(*Kind) bool) *Kind {
	if i := slices.IndexFunc(Kinds, matches); i >= 0 {
		return Kinds[i]
	}
	return nil
}

// IsInternalTopic reports whether a topic holds coordinators' state, so that only brokers may write to it.
func IsInternalTopic(name string) bool { return KindOf(name) != nil }

// Locate gives the partition that holds a key, and its leader. ok is false until the topic exists.
func (k *Kind) Locate(view *metadata.View, key string) (index int32, leader messages.NodeID, ok bool) {
	topic := view.Topic(k.Topic)
	if topic == nil {
		return 0, messages.NoNode, false
	}
	index = PartitionFor(key, len(topic.Partitions))
	return index, topic.Partitions[index].Leader, true
}

// LedPartitions lists the partitions whose coordinators belong on the view's own broker.
func (k *Kind) LedPartitions(view *metadata.View) (indexes []int32) {
	if topic := view.Topic(k.Topic); topic != nil {
		for i, partition := range topic.Partitions {
			if partition.Leader == view.Self {
				indexes = append(indexes, int32(i))
			}
		}
	}
	return indexes
}

// MaxMessageBytes gives max.message.bytes of the kind's topic.
func (k *Kind) MaxMessageBytes(view *metadata.View) int {
	if topic := view.Topic(k.Topic); topic != nil {
		return int(view.TopicSettings(topic).MaxMessageBytes)
	}
	return int(view.Settings.Topic.MaxMessageBytes)
}

// Placement ties a coordinator to one leader epoch of one partition of its kind's topic.
type Placement struct {
	Kind        *Kind
	Partition   int32
	LeaderEpoch int32
	// Replica is the partition's replica on this broker.
	Replica messages.Mailbox
	// View gives the broker's current metadata.
	View func() *metadata.View
}

// Deposed reports whether a view already shows a later leader epoch. A coordinator serves
// nothing from then on. Its successor therefore knows of every topic that the stored state
// names, and may take a missing topic for a deleted one.
func (p Placement) Deposed(view *metadata.View) bool {
	partition := view.Topic(p.Kind.Topic).Partition(p.Partition)
	return partition != nil && partition.LeaderEpoch > p.LeaderEpoch
}

// PartitionFor gives the partition of an internal topic that holds a key.
// It is Kafka's choice, made from Java's hash of the string.
func PartitionFor(key string, partitions int) int32 {
	var hash int32
	for _, r := range key {
		if high, low := utf16.EncodeRune(r); utf16.IsSurrogate(high) {
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash < 0 {
		hash = max(-hash, 0) // The least int32 has no opposite, and counts as 0.
	}
	return hash % int32(partitions)
}
