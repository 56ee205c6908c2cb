package record

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/troupe-mq/troupe/messages"
)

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
