// Package record reads and writes the records of __consumer_offsets. They are in
// Kafka's own formats, so Kafka's formatters and lag monitors read them.
//
//	key:   int16 kind, group, then topic and partition, or member, as the kind needs
//	value: int16 version, then the fields of that version; null deletes the key
//
// Strings in a key have an int16 length. The batch that holds a record has the
// checksum.
//
// This package is the broker's own and may change in any release.
package record

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxString is the length of the longest string that every record can hold.
const MaxString = math.MaxInt16

// Kind says what a record is about.
type Kind int16

// The kinds, each with the type of its value.
const (
	OffsetKind      Kind = 1 // *kmsg.OffsetCommitValue
	ClassicKind     Kind = 2 // *kmsg.GroupMetadataValue
	GroupEpochKind  Kind = 3 // *GroupEpoch
	MemberKind      Kind = 5 // *Member
	TargetEpochKind Kind = 6 // *TargetEpoch
	TargetKind      Kind = 7 // *Target
	CurrentKind     Kind = 8 // *Current
)

// Key identifies a record. A later record with the same key replaces it.
type Key struct {
	Kind  Kind
	Group string
	// Topic and Partition are for OffsetKind.
	Topic     string
	Partition int32
	// Member is for MemberKind, TargetKind and CurrentKind.
	Member string
}

// Value is the content of a record.
type Value interface {
	// AppendTo appends the version and the fields.
	AppendTo(dst []byte) []byte
	// ReadFrom is the opposite of AppendTo. The value may point into src.
	ReadFrom(src []byte) error
}

func (k Key) Encode() []byte {
	dst := make([]byte, 0, 10+len(k.Group)+len(k.Topic)+len(k.Member))
	dst = kbin.AppendString(kbin.AppendInt16(dst, int16(k.Kind)), k.Group)
	if k.Kind == OffsetKind {
		return kbin.AppendInt32(kbin.AppendString(dst, k.Topic), k.Partition)
	}
	if k.Kind.perMember() {
		return kbin.AppendString(dst, k.Member)
	}
	return dst
}

func (k Kind) perMember() bool { return k == MemberKind || k == TargetKind || k == CurrentKind }

// Parse reads a record. The value is nil for a tombstone, and shares no memory
// with the arguments.
func Parse(key, value []byte) (Key, Value, error) {
	r := kbin.Reader{Src: key}
	k := Key{Kind: Kind(r.Int16()), Group: r.String()}
	if k.Kind == OffsetKind {
		k.Topic, k.Partition = r.String(), r.Int32()
	} else if k.Kind.perMember() {
		k.Member = r.String()
	}
	if !r.Ok() {
		return k, nil, errors.New("the key is cut short")
	}

	format, known := formats[k.Kind]
	if !known {
		return k, nil, fmt.Errorf("a record of kind %d needs a newer troupe", k.Kind)
	}
	if value == nil {
		return k, nil, nil
	}
	r = kbin.Reader{Src: value}
	if version := r.Int16(); version < 0 || version > format.newestVersion {
		return k, nil, fmt.Errorf("version %d of record kind %d needs a newer troupe", version, k.Kind)
	}
	v := format.newValue()
	// Byte fields and unknown tags point into what they were read from.
	if err := v.ReadFrom(bytes.Clone(value)); err != nil {
		return k, nil, fmt.Errorf("the value of a record of kind %d for group %q: %w", k.Kind, k.Group, err)
	}
	return k, v, nil
}

// formats has the newest version of each kind's value, and makes an empty one.
var formats = map[Kind]struct {
	newestVersion int16
	newValue      func() Value
}{
	OffsetKind:      {4, func() Value { return new(kmsg.OffsetCommitValue) }},
	ClassicKind:     {4, func() Value { return new(kmsg.GroupMetadataValue) }},
	GroupEpochKind:  {0, func() Value { return new(GroupEpoch) }},
	MemberKind:      {0, func() Value { return new(Member) }},
	TargetEpochKind: {0, func() Value { return new(TargetEpoch) }},
	TargetKind:      {0, func() Value { return new(Target) }},
	CurrentKind:     {0, func() Value { return new(Current) }},
}
