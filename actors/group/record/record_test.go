package record_test

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
)

var (
	p0, p1, p2 = messages.PartitionID{Topic: messages.UUID{1}}, messages.PartitionID{Topic: messages.UUID{1}, Index: 1}, messages.PartitionID{Topic: messages.UUID{2}}

	samples = map[record.Key]record.Value{
		{Kind: record.OffsetKind, Group: "g", Topic: "t", Partition: 3}: &kmsg.OffsetCommitValue{Version: 4, Offset: 9, Metadata: "m", ExpireTimestamp: -1, TopicID: p0.Topic},
		{Kind: record.ClassicKind, Group: "g"}:                          &kmsg.GroupMetadataValue{Version: 3, ProtocolType: "consumer", Generation: 2},
		{Kind: record.GroupEpochKind, Group: "g"}:                       &record.GroupEpoch{Epoch: 4, TopicsHash: -5},
		{Kind: record.TargetEpochKind, Group: "g"}:                      &record.TargetEpoch{Epoch: 4, UnixMilli: 6},
		{Kind: record.TargetKind, Group: "g", Member: "m"}:              &record.Target{Partitions: []messages.PartitionID{p0, p1, p2}},
		{Kind: record.MemberKind, Group: "g", Member: "m"}: &record.Member{
			InstanceID: new("i"), Rack: new("r"), ClientID: "c", ClientHost: "/h", Topics: []string{"a", "b"}, Pattern: "x.*", Assignor: new("range"),
		},
		{Kind: record.MemberKind, Group: "g", Member: "old"}: &record.Member{
			RebalanceTimeoutMillis: 8,
			Classic:                &record.ClassicMember{SessionTimeoutMillis: 7, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte{1, 2}}}},
		},
		{Kind: record.CurrentKind, Group: "g", Member: "m"}: &record.Current{
			Epoch: 4, PreviousEpoch: 3, Progress: record.Revoking, Assigned: []messages.PartitionID{p0, p2}, Revoking: []messages.PartitionID{p1},
			Since: map[messages.PartitionID]int32{p0: 2, p1: 3, p2: 4},
		},
	}
)

func TestRecordsReadBackAndDoNotPointIntoTheLog(t *testing.T) {
	for key, value := range samples {
		data := value.AppendTo(nil)
		gotKey, got, err := record.Parse(key.Encode(), data)
		clear(data)
		if err != nil || gotKey != key || !reflect.DeepEqual(got, value) {
			t.Errorf("%+v: got %+v, %+v, %v; want %+v", key, gotKey, got, err, value)
		}
		if _, got, err := record.Parse(key.Encode(), nil); got != nil || err != nil {
			t.Errorf("%+v: a tombstone gave %+v, %v", key, got, err)
		}
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	for key, value := range samples {
		k, v := key.Encode(), value.AppendTo(nil)
		for n := range k {
			if _, _, err := record.Parse(k[:n], v); err == nil {
				t.Errorf("%+v: %d bytes of the key passed", key, n)
			}
		}
		for n := range v {
			if _, _, err := record.Parse(k, v[:n]); err == nil {
				t.Errorf("%+v: %d bytes of the value passed", key, n)
			}
		}
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	for _, key := range []record.Key{{Kind: 99}, {Kind: record.OffsetKind}, {Kind: record.CurrentKind}} {
		if _, _, err := record.Parse(key.Encode(), []byte{0, 5, 0}); err == nil || !strings.Contains(err.Error(), "needs a newer troupe") {
			t.Errorf("kind %d: %v", key.Kind, err)
		}
	}
}

func TestUnknownTagsArePassedOver(t *testing.T) {
	value, _ := hex.DecodeString("0000" + "00000004" + "02" + "00080000000000000009" + "0702abcd")
	_, got, err := record.Parse(record.Key{Kind: record.GroupEpochKind}.Encode(), value)
	if want := (&record.GroupEpoch{Epoch: 4, TopicsHash: 9}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
