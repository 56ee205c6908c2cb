package group_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

const memoryLimit = 8 << 20

func limitedFixture(t *testing.T) *fixture {
	f := newFixture(t, actortest.New(t))
	f.static["broker.max.member.bytes"] = fmt.Sprint(memoryLimit)
	f.static["broker.max.offset.bytes"] = fmt.Sprint(memoryLimit)
	f.static["group.max.bytes"] = fmt.Sprint(memoryLimit / 4)
	f.setTopic("wide", 2000)
	return f
}

// send gives the code of a request's answer, which is 0 while the request is parked.
func (f *fixture) send(client string, request kmsg.Request) (code messages.Code) {
	f.call(client, request, func(response kmsg.Response) {
		switch r := response.(type) {
		case *kmsg.JoinGroupResponse:
			code = r.ErrorCode
		case *kmsg.SyncGroupResponse:
			code = r.ErrorCode
		case *kmsg.ConsumerGroupHeartbeatResponse:
			code = r.ErrorCode
		case *kmsg.OffsetCommitResponse:
			code = r.Topics[0].Partitions[0].ErrorCode
		case *kmsg.TxnOffsetCommitResponse:
			code = r.Topics[0].Partitions[0].ErrorCode
		}
	})
	f.kit.Settle()
	return code
}

// directJoin is in a version that is not answered with MEMBER_ID_REQUIRED.
func directJoin(groupID string, metadata []byte) *kmsg.JoinGroupRequest {
	r := joinRequest()
	r.Version, r.Group, r.Protocols[0].Metadata = 3, groupID, metadata
	return r
}

func consumerJoin(groupID, memberID string, topics ...string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: groupID, MemberID: memberID, RebalanceTimeoutMillis: 10_000,
		SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func syncRequest(groupID string, joined *kmsg.JoinGroupResponse, assignment []byte) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Version: 4, Group: groupID, Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment}},
	}
}

func txnCommit(groupID string, producerID int64, metadata string) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{Version: 3, Group: groupID, Generation: -1, ProducerID: producerID, Topics: []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Metadata: &metadata}}},
	}}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// flood is one way to make a coordinator keep memory. send makes its request number i.
type flood struct {
	send    func(f *fixture, i int) messages.Code
	refusal *kerr.Error
}

func floods() map[string]flood {
	blob, long, note := make([]byte, 100_000), strings.Repeat("x", 30_000), strings.Repeat("x", 4000)
	var names []string
	for i := range 3500 {
		names = append(names, fmt.Sprint(i))
	}
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}, UserData: blob}).AppendTo(nil)
	numbered := func(i int) string { return fmt.Sprint("g", i) }
	members := func(request func(i int) kmsg.Request) flood {
		return flood{func(f *fixture, i int) messages.Code { return f.send("a", request(i)) }, kerr.GroupMaxSizeReached}
	}
	offsets := func(request func(i int) kmsg.Request) flood {
		return flood{members(request).send, kerr.InvalidCommitOffsetSize}
	}
	return map[string]flood{
		"joins of one group":   members(func(int) kmsg.Request { return directJoin("g", blob) }),
		"joins of many groups": members(func(i int) kmsg.Request { return directJoin(numbered(i), blob) }),
		"small joins":          members(func(i int) kmsg.Request { return directJoin(numbered(i), nil) }),
		"long group IDs":       members(func(i int) kmsg.Request { return directJoin(long+numbered(i), nil) }),
		"many protocols": members(func(int) kmsg.Request {
			r := directJoin("g", nil)
			for _, name := range names[:500] {
				r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: name})
			}
			return r
		}),
		"static members with bytes that are not used": {func(f *fixture, i int) messages.Code {
			r := joinRequest()
			r.InstanceID, r.Reason, r.Protocols[0].Metadata = new(numbered(i)), &long, blob[:5000]
			r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: "range", Metadata: blob})
			r.UnknownTags.Set(99, blob)
			return f.send("a", r)
		}, kerr.GroupMaxSizeReached},
		"invitations": {func(f *fixture, _ int) messages.Code {
			if code := f.send(long, joinRequest()); code != kerr.MemberIDRequired.Code {
				return code
			}
			return 0
		}, kerr.GroupMaxSizeReached},
		"assignments": {func(f *fixture, i int) messages.Code {
			joined := ask[*kmsg.JoinGroupResponse](f, directJoin(numbered(i), nil))
			return f.send("a", syncRequest(numbered(i), joined, blob))
		}, kerr.GroupMaxSizeReached},
		"subscriptions":    members(func(i int) kmsg.Request { return consumerJoin("g", numbered(i), names...) }),
		"small consumers":  members(func(i int) kmsg.Request { return consumerJoin(numbered(i), "m", "orders") }),
		"dealt partitions": members(func(i int) kmsg.Request { return consumerJoin(numbered(i), "m", "wide") }),
		"patterns": members(func(i int) kmsg.Request {
			r := consumerJoin(numbered(i), "m")
			r.SubscribedTopicRegex = new("[" + long + "]" + numbered(i))
			return r
		}),
		"classic members of a consumer group": members(func(i int) kmsg.Request {
			if i == 0 {
				return consumerJoin("g", "m", "orders")
			}
			return directJoin("g", subscription)
		}),
		"offsets of many groups": offsets(func(i int) kmsg.Request { return commitRequest(numbered(i), 0, 4) }),
		"offset metadata": offsets(func(i int) kmsg.Request {
			r := commitRequest("g", int32(i), int32(i+1))
			r.Topics[0].Topic, r.Topics[0].Partitions[0].Metadata = "wide", &note
			return r
		}),
		"open transactions": offsets(func(i int) kmsg.Request { return txnCommit("g", int64(i), note) }),
	}
}

// run floods until the first refusal.
func (fl flood) run(f *fixture) {
	f.t.Helper()
	for i := range 20_000 {
		if code := fl.send(f, i); code == fl.refusal.Code && i > 10 {
			return
		} else if code != 0 {
			f.t.Fatalf("request %d got %s", i, messages.CodeName(code))
		}
	}
	f.t.Fatal("nothing was refused")
}

func TestFloodsAreRefusedWhileOtherGroupsGoOn(t *testing.T) {
	for name, fl := range floods() {
		t.Run(name, func(t *testing.T) {
			f := limitedFixture(t)
			wantCode(t, "commit", commit(f, "idle", 0, 1), nil)
			old := ask[*kmsg.JoinGroupResponse](f, directJoin("classic", []byte("before")))
			wantCode(t, "sync", f.send("a", syncRequest("classic", old, nil)), nil)
			wantCode(t, "consumer", f.send("a", consumerJoin("modern", "first", "orders")), nil)

			fl.run(f)
			if members, offsets := f.memory.Used(); max(members, offsets) > memoryLimit {
				t.Errorf("%d bytes of members and %d of offsets are counted", members, offsets)
			}

			rejoin := directJoin("classic", blobOf(2000))
			rejoin.MemberID = old.MemberID
			again := ask[*kmsg.JoinGroupResponse](f, rejoin)
			wantCode(t, "a rejoin that says more", again.ErrorCode, nil)
			wantCode(t, "a larger assignment", f.send("a", syncRequest("classic", again, blobOf(4000))), nil)
			wantCode(t, "a second consumer", f.send("a", consumerJoin("modern", "second", "orders")), nil)
			wantCode(t, "a commit for more partitions", commit(f, "idle", 1, 4), nil)
			wantCode(t, "a consumer for an idle group", f.send("a", directJoin("idle", nil)), nil)

			// Groups without members or offsets stay until the next sweep.
			f.kit.Advance(20 * time.Minute)
			if members, _ := f.memory.Used(); members != 0 {
				t.Errorf("%d bytes are counted after every session has ended", members)
			}
		})
	}
}

func blobOf(size int) []byte { return make([]byte, size) }

// What a coordinator really keeps is what the heap loses when it stops.
func TestTheCountCoversTheHeap(t *testing.T) {
	// The slack is for the cache of patterns, and for this test's own parked requests.
	const slack = 3 << 19
	for name, fl := range floods() {
		t.Run(name, func(t *testing.T) {
			f := limitedFixture(t)
			fl.run(f)
			members, offsets := f.memory.Used()
			kept := liveHeap()
			f.ref.Stop(nil)
			f.kit.Settle()
			f.ref = nil
			kept -= liveHeap()
			t.Logf("%d bytes are kept, and %d counted", kept, members+offsets)
			if kept > members+offsets+slack || kept < (members+offsets)/8 {
				t.Error("the count is too far from the heap")
			}
			f.failover()
		})
	}
}

func TestOneGroupCannotTakeTheBrokersMemory(t *testing.T) {
	for _, name := range []string{"joins of one group", "subscriptions", "classic members of a consumer group"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, actortest.New(t))
			f.static["group.max.bytes"] = fmt.Sprint(4 << 20)
			f.publish()
			floods()[name].run(f)
			if members, _ := f.memory.Used(); members > 9<<20 || !strings.Contains(f.logs.String(), "limit=group.max.bytes") {
				t.Errorf("%d bytes are counted\n%s", members, &f.logs)
			}
			wantCode(t, "another group", f.send("a", directJoin("other", blobOf(1<<20))), nil)
		})
	}
}

func TestStoredGroupsLoadAndWorkAboveEveryLimit(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	wantCode(t, "commit", commit(f, "idle", 0, 2), nil)
	joined := ask[*kmsg.JoinGroupResponse](f, directJoin("classic", blobOf(100_000)))
	wantCode(t, "sync", f.send("tool", syncRequest("classic", joined, blobOf(100_000))), nil)
	consumer := ask[*kmsg.ConsumerGroupHeartbeatResponse](f, consumerJoin("modern", "m", "orders"))
	for _, setting := range []string{"group.max.bytes", "broker.max.member.bytes", "broker.max.offset.bytes"} {
		f.static[setting] = "1"
	}
	f.publish()
	f.failover()

	rejoin := directJoin("classic", blobOf(100_000))
	rejoin.MemberID = joined.MemberID
	joined = ask[*kmsg.JoinGroupResponse](f, rejoin)
	wantCode(t, "rejoin", joined.ErrorCode, nil)
	wantCode(t, "sync", f.send("tool", syncRequest("classic", joined, blobOf(100_000))), nil)
	beat := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "modern", MemberID: "m", MemberEpoch: consumer.MemberEpoch, RebalanceTimeoutMillis: -1}
	wantCode(t, "heartbeat", f.send("tool", beat), nil)
	wantCode(t, "transaction", f.send("tool", txnCommit("idle", 7, "")), nil)
	partitions := ask[*kmsg.OffsetCommitResponse](f, commitRequest("idle", 1, 3)).Topics[0].Partitions
	wantCode(t, "an offset that is replaced", partitions[0].ErrorCode, nil)
	wantCode(t, "a new offset", partitions[1].ErrorCode, kerr.InvalidCommitOffsetSize)
	wantCode(t, "a new group", f.send("a", directJoin("new", nil)), kerr.GroupMaxSizeReached)
}

func TestALoadedMemberMayOfferItsOtherProtocolsOnAFullBroker(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	join := directJoin("g", blobOf(2000))
	join.Protocols = append(join.Protocols, kmsg.JoinGroupRequestProtocol{Name: "sticky", Metadata: blobOf(2000)})
	joined := ask[*kmsg.JoinGroupResponse](f, join)
	wantCode(t, "sync", f.send("tool", syncRequest("g", joined, blobOf(2000))), nil)
	f.static["broker.max.member.bytes"] = "1"
	f.publish()
	f.failover()

	join.MemberID = joined.MemberID
	joined = ask[*kmsg.JoinGroupResponse](f, join)
	wantCode(t, "rejoin", joined.ErrorCode, nil)
	wantCode(t, "a somewhat larger assignment", f.send("tool", syncRequest("g", joined, blobOf(3000))), nil)
	join.Protocols[1].Metadata = blobOf(20_000)
	wantCode(t, "a rejoin that says far more", f.send("tool", join), kerr.GroupMaxSizeReached)
}

func TestRequestsThatWaitForAWriteAreCounted(t *testing.T) {
	for name, c := range map[string]struct {
		request func(i int) kmsg.Request
		refusal *kerr.Error
	}{
		"queued":             {func(i int) kmsg.Request { return consumerJoin("g", fmt.Sprint(i), strings.Repeat("x", 30_000)) }, kerr.CoordinatorNotAvailable},
		"in separate groups": {func(i int) kmsg.Request { return consumerJoin(fmt.Sprint(i), "m", strings.Repeat("x", 30_000)) }, kerr.GroupMaxSizeReached},
		"commits":            {func(int) kmsg.Request { return commitRequest("idle", 0, 4) }, kerr.CoordinatorNotAvailable},
	} {
		t.Run(name, func(t *testing.T) {
			f := limitedFixture(t)
			wantCode(t, "commit", commit(f, "idle", 0, 4), nil)
			f.replica.Hold()
			flood{func(f *fixture, i int) messages.Code { return f.send("a", c.request(i)) }, c.refusal}.run(f)
			f.replica.Release()
			f.kit.Advance(time.Hour)
			if members, offsets := f.memory.Used(); members != 0 || offsets > 2000 {
				t.Errorf("%d bytes of members and %d of offsets are left", members, offsets)
			}
		})
	}
}

func TestAReloadCountsNothingTwice(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	wantCode(t, "commit", commit(f, "g", 0, 4), nil)
	_, before := f.memory.Used()
	f.replica.Hold()
	f.send("a", commitRequest("g", 0, 4))
	f.replica.Restart()
	f.replica.Release()
	f.kit.Advance(time.Minute)
	if _, after := f.memory.Used(); after != before || !strings.Contains(f.logs.String(), "reloads") {
		t.Errorf("%d bytes became %d\n%s", before, after, &f.logs)
	}
}
