package group_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

func diagnose(f *fixture, consumer bool) diagnostics.Group {
	f.t.Helper()
	var asked, tags kmsg.Tags
	diagnostics.Ask(&asked)
	if consumer {
		tags = ask[*kmsg.ConsumerGroupDescribeResponse](f, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}, UnknownTags: asked}).Groups[0].UnknownTags
	} else {
		tags = ask[*kmsg.DescribeGroupsResponse](f, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"g"}, UnknownTags: asked}).Groups[0].UnknownTags
	}
	d, found := diagnostics.Get[diagnostics.Group](&tags)
	if !found {
		f.t.Fatal("the group came without diagnostics")
	}
	return d
}

func (f *fixture) wall() int64 { return f.kit.Runtime().UnixMilli() }

func wantRebalance(f *fixture, consumer bool, at int64, reason string) {
	f.t.Helper()
	if got := diagnose(f, consumer); got.RebalancedAt != at || got.Reason != reason {
		f.t.Errorf("got %+v, want %q at %d", got, reason, at)
	}
}

func TestWhyAClassicGroupRebalanced(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	settle := func(request *kmsg.JoinGroupRequest) string {
		joined := ask[*kmsg.JoinGroupResponse](f, request)
		ask[*kmsg.SyncGroupResponse](f, &kmsg.SyncGroupRequest{Group: "g", MemberID: joined.MemberID, Generation: joined.Generation})
		return joined.MemberID
	}
	first := joinRequest()
	first.Version = 3
	id := settle(first)
	wantRebalance(f, false, f.wall(), "member "+id+" joined")

	f.kit.Advance(time.Second)
	again, at := joinRequest(), f.wall()
	again.MemberID, again.Reason = id, new("metadata changed")
	settle(again)
	f.kit.Advance(time.Second)
	wantRebalance(f, false, at, "the leader, "+id+", asked for it (the client says: metadata changed)")

	f.failover()
	wantRebalance(f, false, at, "")
	f.kit.Advance(10 * time.Second)
	wantRebalance(f, false, f.wall(), "member "+id+" was removed: its session timed out")

	id = settle(first)
	ask[*kmsg.LeaveGroupResponse](f, &kmsg.LeaveGroupRequest{Group: "g", MemberID: id})
	wantRebalance(f, false, f.wall(), "member "+id+" left")
}

func TestWhyAConsumerGroupRebalanced(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	beat := func(member string, epoch int32, topics ...string) int32 {
		f.kit.Advance(time.Second)
		response := ask[*kmsg.ConsumerGroupHeartbeatResponse](f, &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: "g", MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: 600_000,
			SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		})
		wantCode(t, "a heartbeat", response.ErrorCode, nil)
		return response.MemberEpoch
	}
	epoch, at := beat("a", 0, "orders"), f.wall()
	beat("a", epoch)
	wantRebalance(f, true, at, "member a joined")
	f.setTopic("orders", 6)
	epoch = beat("a", epoch)
	wantRebalance(f, true, f.wall(), "the subscribed topics or their partitions changed")
	beat("a", epoch, "orders", "refunds")
	wantRebalance(f, true, f.wall(), "member a changed its subscription")
	f.failover()
	wantRebalance(f, true, f.wall(), "")
	f.kit.Advance(f.view.Settings.ConsumerSessionTimeout)
	wantRebalance(f, true, f.wall(), "member a was removed: its session timed out")
	beat("b", 0, "orders")
	beat("b", -1)
	wantRebalance(f, true, f.wall(), "member b left")
}

func TestCommitTimesAndOpenTransactions(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	committedAt := f.wall()
	commit(f, "g", 0, 1)
	f.kit.Advance(time.Second)
	pendingAt := f.wall()
	ask[*kmsg.TxnOffsetCommitResponse](f, &kmsg.TxnOffsetCommitRequest{Version: 3, Group: "g", ProducerID: 7, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: 2, Offset: 9}}},
	}})
	f.kit.Advance(time.Second)
	f.failover()

	want := []diagnostics.Transaction{{ProducerID: 7, Since: pendingAt, Offsets: []diagnostics.PendingOffset{{Topic: "orders", Partition: 2, Offset: 9}}}}
	if got := diagnose(f, false).Transactions; !reflect.DeepEqual(got, want) {
		t.Errorf("the open transactions are %+v, want %+v", got, want)
	}
	ask[*kmsg.WriteTxnMarkersResponse](f, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{ProducerID: 7}}})
	if got := diagnose(f, false).Transactions; got != nil {
		t.Errorf("after an abort they are %+v", got)
	}

	request := &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}
	fetch := func() (diagnostics.Commit, bool) {
		return diagnostics.Get[diagnostics.Commit](&ask[*kmsg.OffsetFetchResponse](f, request).Topics[0].Partitions[0].UnknownTags)
	}
	if _, found := fetch(); found {
		t.Error("a client that did not ask got diagnostics")
	}
	diagnostics.Ask(&request.UnknownTags)
	if got, _ := fetch(); got.UnixMilli != committedAt {
		t.Errorf("the commit is dated %d, want %d", got.UnixMilli, committedAt)
	}
}
