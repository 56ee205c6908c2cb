package group_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/journal/journaltest"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

func wantCode(t *testing.T, what string, got messages.Code, want *kerr.Error) {
	t.Helper()
	if want == nil && got != 0 || want != nil && got != want.Code {
		t.Errorf("%s: got %s, want %v", what, messages.CodeName(got), want)
	}
}

func commitRequest(groupID string, first, end int32) *kmsg.OffsetCommitRequest {
	topic := kmsg.OffsetCommitRequestTopic{Topic: "orders"}
	for index := first; index < end; index++ {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: index, Offset: 1})
	}
	return &kmsg.OffsetCommitRequest{Version: 9, Group: groupID, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{topic}}
}

func commit(f *fixture, groupID string, first, end int32) messages.Code {
	return ask[*kmsg.OffsetCommitResponse](f, commitRequest(groupID, first, end)).Topics[0].Partitions[0].ErrorCode
}

func joinRequest() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: "g", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
}

// Flexible versions carry strings that are too long for a record. One that got
// into the log would leave it unreadable.
func TestStringsTooLongToStoreAreRefused(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	f.unencoded = true
	longest, tooLong := strings.Repeat("x", 32767), strings.Repeat("x", 32768)
	wantCode(t, "commit", commit(f, tooLong, 0, 1), kerr.InvalidGroupID)
	wantCode(t, "commit", commit(f, longest, 0, 1), nil)
	for name, spoil := range map[string]func(*kmsg.JoinGroupRequest){
		"instance": func(r *kmsg.JoinGroupRequest) { r.InstanceID = &tooLong },
		"type":     func(r *kmsg.JoinGroupRequest) { r.ProtocolType = tooLong },
		"protocol": func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = tooLong },
	} {
		request := joinRequest()
		spoil(request)
		wantCode(t, name, ask[*kmsg.JoinGroupResponse](f, request).ErrorCode, kerr.InvalidRequest)
	}
	beat := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "h", MemberID: tooLong, SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
	wantCode(t, "member", ask[*kmsg.ConsumerGroupHeartbeatResponse](f, beat).ErrorCode, kerr.InvalidRequest)

	// The member ID is made from the instance ID.
	request := joinRequest()
	request.InstanceID = &longest
	id := ask[*kmsg.JoinGroupResponse](f, request).MemberID
	wantCode(t, "sync", ask[*kmsg.SyncGroupResponse](f, &kmsg.SyncGroupRequest{Version: 4, Group: "g", MemberID: id, Generation: 1}).ErrorCode, nil)
	f.failover()
	wantCode(t, "heartbeat", ask[*kmsg.HeartbeatResponse](f, &kmsg.HeartbeatRequest{Version: 4, Group: "g", MemberID: id, Generation: 1}).ErrorCode, nil)
}

func TestGroupLargerThanABatchCanBeDeleted(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	f.static["message.max.bytes"] = "2000"
	f.setTopic("orders", 500)
	wantCode(t, "one commit of all", commit(f, "g", 0, 500), kerr.UnknownServerError)
	for first := int32(0); first < 500; first += 20 {
		wantCode(t, "commit", commit(f, "g", first, first+20), nil)
	}
	wantCode(t, "delete", ask[*kmsg.DeleteGroupsResponse](f, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode, nil)
	if err := f.replica.Compact(); err != nil || len(f.replica.Batches) != 0 {
		t.Errorf("%d records are left: %v", len(f.replica.Batches), err)
	}
}

func TestQueueAndPendingMembersHaveBounds(t *testing.T) {
	const bound = 1 << 14
	f := newFixture(t, actortest.New(t))
	codes := map[string]int{}
	count := func(r kmsg.Response) { codes[messages.CodeName(r.(*kmsg.JoinGroupResponse).ErrorCode)]++ }
	f.replica.Hold()
	f.call("a", commitRequest("g", 0, 1), func(kmsg.Response) {})
	f.call("a", &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}, func(kmsg.Response) {})
	for range bound {
		f.call("a", joinRequest(), count)
	}
	f.kit.Settle()
	if got, want := fmt.Sprint(codes), "map[COORDINATOR_NOT_AVAILABLE:1]"; got != want {
		t.Fatalf("with a full queue: got %s, want %s", got, want)
	}
	f.replica.Release()
	f.call("a", joinRequest(), count)
	f.call("a", joinRequest(), count)
	f.kit.Settle()
	if got, want := fmt.Sprint(codes), "map[COORDINATOR_NOT_AVAILABLE:2 MEMBER_ID_REQUIRED:16384]"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestStopsServingWhenItSeesItsSuccessor(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	f.setTopic(coordination.Groups.Topic, 1)
	wantCode(t, "commit", commit(f, "g", 0, 1), nil)
	f.topics[coordination.Groups.Topic].Partitions[0].LeaderEpoch = 1
	f.call("a", commitRequest("g", 0, 1), func(r kmsg.Response) {
		if r != nil {
			t.Errorf("got %+v", r)
		}
	})
	f.kit.Settle()
}

type timerCounter struct {
	stage.Runtime
	timers *int
}

func (c timerCounter) AfterFunc(d time.Duration, f func()) stage.Timer {
	*c.timers++
	return c.Runtime.AfterFunc(d, f)
}

func TestCoordinatorWithNoGroupsSetsNoTimer(t *testing.T) {
	kit, timers := actortest.New(t), 0
	f := newFixture(t, kit)
	f.ref.Stop(nil)
	f.ref = stage.New(timerCounter{kit.Runtime(), &timers}, kit.Logger()).Spawn("group 0", func() stage.Actor {
		return group.New(group.Config{Memory: f.memory, Placement: coordination.Placement{Kind: coordination.Groups, Replica: new(journaltest.Replica), View: func() *metadata.View { return f.view }}})
	})
	kit.Settle()
	ask[kmsg.Response](f, &kmsg.ListGroupsRequest{})
	ask[kmsg.Response](f, &kmsg.HeartbeatRequest{Group: "g"})
	f.setTopic("other", 1)
	kit.Advance(time.Hour)
	if timers != 0 {
		t.Fatalf("a new coordinator set %d timers", timers)
	}

	wantCode(t, "commit", commit(f, "g", 0, 1), nil)
	kit.Advance(8 * 24 * time.Hour)
	timers = 0
	kit.Advance(24 * time.Hour)
	if timers != 0 {
		t.Fatalf("after its last group expired, the coordinator set %d timers", timers)
	}
}
