package record_test

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/heap"
)

// FuzzGroupRecord checks that a record which can be read is written back as one that
// means the same, and that it does not point into the bytes that it came from.
func FuzzGroupRecord(f *testing.F) {
	owned := []messages.PartitionID{{Topic: messages.UUID{1}, Index: 2}, {Topic: messages.UUID{2}}}
	classic := &record.ClassicMember{SessionTimeoutMillis: 9, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("m")}}}
	for kind, value := range map[record.Kind]record.Value{
		record.OffsetKind:      &kmsg.OffsetCommitValue{Version: 4, Offset: 5, Metadata: "m"},
		record.ClassicKind:     &kmsg.GroupMetadataValue{Version: 3, Protocol: new("range"), Members: []kmsg.GroupMetadataValueMember{{MemberID: "m", Subscription: []byte("s")}}},
		record.GroupEpochKind:  &record.GroupEpoch{Epoch: 1, TopicsHash: 2},
		record.MemberKind:      &record.Member{Rack: new("r"), Topics: []string{"a", "b"}, Classic: classic},
		record.TargetEpochKind: &record.TargetEpoch{Epoch: 1, UnixMilli: 2},
		record.TargetKind:      &record.Target{Partitions: owned},
		record.CurrentKind:     &record.Current{Epoch: 2, Assigned: owned[:1], Revoking: owned[1:], Since: map[messages.PartitionID]int32{owned[0]: 1}},
	} {
		f.Add(record.Key{Kind: kind, Group: "g", Topic: "t", Member: "m"}.Encode(), value.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		var (
			k   record.Key
			v   record.Value
			err error
		)
		source := bytes.Clone(value)
		heap.Within(t, 1000*(len(key)+len(value)), func() { k, v, err = record.Parse(key, source) })
		if err != nil || v == nil {
			return
		}
		written := v.AppendTo(nil)
		clear(source)
		again, w, err := record.Parse(k.Encode(), v.AppendTo(nil))
		if err != nil || again != k || !bytes.Equal(w.AppendTo(nil), written) {
			t.Fatalf("%+v %+v came back as %+v %+v, %v", k, v, again, w, err)
		}
	})
}
