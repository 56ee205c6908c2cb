package messages

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"strings"
)

// NodeID names a broker, as Kafka's node.id does.
type NodeID = int32

// NoNode stands where there is no leader, controller or follower.
const NoNode NodeID = -1

// UUID identifies a topic, a disk or one run of a broker. Zero means none.
type UUID [16]byte

// NewUUID draws an ID that is not zero and does not print with a leading dash,
// which command-line tools would take for a flag.
func NewUUID(random func() uint64) UUID {
	for {
		var id UUID
		binary.BigEndian.PutUint64(id[:8], random())
		binary.BigEndian.PutUint64(id[8:], random())
		id[6] = id[6]&0x0f | 0x40
		id[8] = id[8]&0x3f | 0x80
		if id.String()[0] != '-' {
			return id
		}
	}
}

// String returns the ID as Kafka prints it.
func (id UUID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// IsZero reports whether the ID is unset.
func (id UUID) IsZero() bool { return id == UUID{} }

// PartitionID names a partition by its topic's ID, so a topic that is deleted
// and made again has other PartitionIDs.
type PartitionID struct {
	Topic UUID  `msgpack:"t"`
	Index int32 `msgpack:"i"`
}

// Compare orders IDs, so that nothing has to depend on map order.
func (p PartitionID) Compare(q PartitionID) int {
	return cmp.Or(bytes.Compare(p.Topic[:], q.Topic[:]), cmp.Compare(p.Index, q.Index))
}

// MaxTopicName is the length of the longest topic name. It leaves room in a file name for the partition's suffix.
const MaxTopicName = 249

// LegalTopicName applies Kafka's rules for topic names. They also keep a partition's folder inside the data folder.
func LegalTopicName(name string) bool {
	illegal := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
	}
	return name != "" && name != "." && name != ".." && len(name) <= MaxTopicName && !strings.ContainsFunc(name, illegal)
}

// PartitionName returns a partition's name in logs and on disk, such as "orders-3".
func PartitionName(topic string, index int32) string {
	return topic + "-" + strconv.Itoa(int(index))
}
