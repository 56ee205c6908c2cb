package record

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// These are the values of the consumer protocol (KIP-848). Each implements
// [Value] at version 0, in Kafka's flexible encoding.

// GroupEpoch is Kafka's ConsumerGroupMetadataValue.
type GroupEpoch struct {
	// Epoch rises whenever the partitions have to be assigned again.
	Epoch int32
	// TopicsHash covers the subscribed topics and their partition counts, as of the last target
	// assignment.
	TopicsHash int64
}

func (v *GroupEpoch) AppendTo(dst []byte) []byte { return appendEpoch(dst, v.Epoch, v.TopicsHash) }
func (v *GroupEpoch) ReadFrom(src []byte) error  { return readEpoch(src, &v.Epoch, &v.TopicsHash) }

// TargetEpoch is Kafka's ConsumerGroupTargetAssignmentMetadataValue.
type TargetEpoch struct {
	// Epoch is the group epoch for which the members' targets were computed.
	Epoch     int32
	UnixMilli int64
}

func (v *TargetEpoch) AppendTo(dst []byte) []byte { return appendEpoch(dst, v.Epoch, v.UnixMilli) }
func (v *TargetEpoch) ReadFrom(src []byte) error  { return readEpoch(src, &v.Epoch, &v.UnixMilli) }

// appendEpoch writes the layout that both kinds of epoch have: an int32, and an int64 as tag 0.
func appendEpoch(dst []byte, epoch int32, tagged int64) []byte {
	return appendTag(kbin.AppendInt32(appendVersion(dst), epoch), kbin.AppendInt64(nil, tagged))
}

func readEpoch(src []byte, epoch *int32, tagged *int64) error {
	r := afterVersion(src)
	*epoch = r.Int32()
	readTag(r, func(r *kbin.Reader) { *tagged = r.Int64() })
	return r.Complete()
}

// Member is Kafka's ConsumerGroupMemberMetadataValue: a member's identity and subscription.
type Member struct {
	InstanceID, Rack       *string
	ClientID, ClientHost   string
	Topics                 []string
	Pattern                string
	RebalanceTimeoutMillis int32
	Assignor               *string
	// Classic is nil unless the member speaks the classic protocol.
	Classic *ClassicMember
}

// ClassicMember is what only a member on the classic protocol has.
type ClassicMember struct {
	SessionTimeoutMillis int32
	Protocols            []kmsg.JoinGroupRequestProtocol
}

func (v *Member) Equal(w *Member) bool {
	return samePointee(v.InstanceID, w.InstanceID) && samePointee(v.Rack, w.Rack) && samePointee(v.Assignor, w.Assignor) &&
		v.ClientID == w.ClientID && v.ClientHost == w.ClientHost && v.RebalanceTimeoutMillis == w.RebalanceTimeoutMillis &&
		v.SameSubscription(w) && (v.Classic == w.Classic || bytes.Equal(v.Classic.appendTo(nil), w.Classic.appendTo(nil)))
}

// SameSubscription reports whether two members want the same topics.
func (v *Member) SameSubscription(w *Member) bool {
	return v.Pattern == w.Pattern && slices.Equal(v.Topics, w.Topics)
}

func samePointee(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

func (v *Member) AppendTo(dst []byte) []byte {
	dst = kbin.AppendCompactNullableString(appendVersion(dst), v.InstanceID)
	dst = kbin.AppendCompactNullableString(dst, v.Rack)
	dst = kbin.AppendCompactString(dst, v.ClientID)
	dst = kbin.AppendCompactString(dst, v.ClientHost)
	dst = kbin.AppendCompactArrayLen(dst, len(v.Topics))
	for _, topic := range v.Topics {
		dst = kbin.AppendCompactString(dst, topic)
	}
	dst = kbin.AppendCompactString(dst, v.Pattern)
	dst = kbin.AppendInt32(dst, v.RebalanceTimeoutMillis)
	dst = kbin.AppendCompactNullableString(dst, v.Assignor)
	return appendTag(dst, v.Classic.appendTo(nil))
}

func (c *ClassicMember) appendTo(dst []byte) []byte {
	dst = kbin.AppendBool(dst, c != nil)
	if c == nil {
		return dst
	}
	dst = kbin.AppendInt32(dst, c.SessionTimeoutMillis)
	dst = kbin.AppendCompactArrayLen(dst, len(c.Protocols))
	for _, p := range c.Protocols {
		dst = appendTag(kbin.AppendCompactBytes(kbin.AppendCompactString(dst, p.Name), p.Metadata), nil)
	}
	return appendTag(dst, nil)
}

func (v *Member) ReadFrom(src []byte) error {
	r := afterVersion(src)
	v.InstanceID, v.Rack = r.CompactNullableString(), r.CompactNullableString()
	v.ClientID, v.ClientHost = r.CompactString(), r.CompactString()
	for range r.CompactArrayLen() {
		v.Topics = append(v.Topics, r.CompactString())
	}
	if pattern := r.CompactNullableString(); pattern != nil {
		v.Pattern = *pattern
	}
	v.RebalanceTimeoutMillis, v.Assignor = r.Int32(), r.CompactNullableString()
	readTag(r, func(r *kbin.Reader) {
		if r.Int8() <= 0 {
			return
		}
		v.Classic = &ClassicMember{SessionTimeoutMillis: r.Int32()}
		for range r.CompactArrayLen() {
			// Without the copy, the metadata would keep the whole record in memory.
			v.Classic.Protocols = append(v.Classic.Protocols, kmsg.JoinGroupRequestProtocol{Name: r.CompactString(), Metadata: bytes.Clone(r.CompactBytes())})
			readTag(r, nil)
		}
		readTag(r, nil)
	})
	return r.Complete()
}

// Target is Kafka's ConsumerGroupTargetAssignmentMemberValue: what a member is to own.
type Target struct {
	// Partitions is sorted.
	Partitions []messages.PartitionID
}

func (v *Target) AppendTo(dst []byte) []byte {
	return appendTag(appendPartitions(appendVersion(dst), v.Partitions, nil), nil)
}

func (v *Target) ReadFrom(src []byte) error {
	r := afterVersion(src)
	v.Partitions = readPartitions(r, nil)
	readTag(r, nil)
	return r.Complete()
}

// Progress says how far a member is on the way to its target.
type Progress int8

const (
	// Stable members own their target of the epoch that they are in.
	Stable Progress = iota
	// Revoking members stay in their epoch until they have given up some partitions.
	Revoking
	// Awaiting members lack partitions that others have yet to give up.
	Awaiting
)

// Current is Kafka's ConsumerGroupCurrentMemberAssignmentValue: what a member owns.
type Current struct {
	Epoch, PreviousEpoch int32
	Progress             Progress
	// Assigned and Revoking are sorted, and have nothing in common.
	Assigned, Revoking []messages.PartitionID
	// Since gives the epoch in which the member got each of those partitions.
	Since map[messages.PartitionID]int32
}

func (v *Current) AppendTo(dst []byte) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(appendVersion(dst), v.Epoch), v.PreviousEpoch)
	dst = kbin.AppendInt8(dst, int8(v.Progress))
	return appendTag(appendPartitions(appendPartitions(dst, v.Assigned, v.Since), v.Revoking, v.Since), nil)
}

func (v *Current) ReadFrom(src []byte) error {
	r := afterVersion(src)
	v.Epoch, v.PreviousEpoch, v.Progress = r.Int32(), r.Int32(), Progress(r.Int8())
	v.Since = make(map[messages.PartitionID]int32)
	v.Assigned, v.Revoking = readPartitions(r, v.Since), readPartitions(r, v.Since)
	readTag(r, nil)
	return r.Complete()
}

func appendVersion(dst []byte) []byte { return kbin.AppendInt16(dst, 0) }

func afterVersion(src []byte) *kbin.Reader {
	r := &kbin.Reader{Src: src}
	r.Int16()
	return r
}

// appendTag ends a struct with its tagged fields: none if field is nil, else tag 0.
func appendTag(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0)
	}
	return append(kbin.AppendUvarint(append(dst, 1, 0), uint32(len(field))), field...)
}

// readTag reads the tagged fields that end a struct. It hands tag 0 to read, unless read is nil, and skips
// the other tags, which a later release may add.
func readTag(r *kbin.Reader, read func(*kbin.Reader)) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		field := kbin.Reader{Src: r.Span(int(r.Uvarint()))}
		if tag != 0 || read == nil {
			continue
		}
		read(&field)
		if !field.Ok() {
			*r = field
		}
	}
}

// TopicPartitions is some partitions of one topic.
type TopicPartitions struct {
	Topic   messages.UUID
	Indexes []int32
}

// ByTopic groups sorted partitions.
func ByTopic(partitions []messages.PartitionID) []TopicPartitions {
	var topics []TopicPartitions
	for _, p := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, TopicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

// appendPartitions writes partitions by topic, with their epochs unless since is nil.
func appendPartitions(dst []byte, partitions []messages.PartitionID, since map[messages.PartitionID]int32) []byte {
	topics := ByTopic(partitions)
	dst = kbin.AppendCompactArrayLen(dst, len(topics))
	for _, t := range topics {
		dst = kbin.AppendCompactArrayLen(kbin.AppendUuid(dst, t.Topic), len(t.Indexes))
		for _, index := range t.Indexes {
			dst = kbin.AppendInt32(dst, index)
		}
		var epochs []byte
		if since != nil {
			epochs = kbin.AppendCompactArrayLen(nil, len(t.Indexes))
			for _, index := range t.Indexes {
				epochs = kbin.AppendInt32(epochs, since[messages.PartitionID{Topic: t.Topic, Index: index}])
			}
		}
		dst = appendTag(dst, epochs)
	}
	return dst
}

// readPartitions gives partitions in order, and puts their epochs in since unless it is nil.
func readPartitions(r *kbin.Reader, since map[messages.PartitionID]int32) []messages.PartitionID {
	var partitions []messages.PartitionID
	for range r.CompactArrayLen() {
		topic, first := messages.UUID(r.Uuid()), len(partitions)
		for range r.CompactArrayLen() {
			partitions = append(partitions, messages.PartitionID{Topic: topic, Index: r.Int32()})
		}
		readTag(r, func(r *kbin.Reader) {
			if since != nil && int(r.CompactArrayLen()) == len(partitions)-first {
				for _, p := range partitions[first:] {
					since[p] = r.Int32()
				}
			}
		})
	}
	slices.SortFunc(partitions, messages.PartitionID.Compare)
	return partitions
}
