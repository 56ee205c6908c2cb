package group_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/actortest"
)

// largeGroup is a classic group of static members that each name 30 topics under two protocols.
type largeGroup struct {
	*fixture
	joined []*kmsg.JoinGroupResponse
}

func (g *largeGroup) joinAll() {
	var subscription kmsg.ConsumerMemberMetadata
	for i := range 30 {
		subscription.Topics = append(subscription.Topics, fmt.Sprintf("company.department.orders.events.v%02d", i))
	}
	metadata := subscription.AppendTo(nil)
	for i := range g.joined {
		r := joinRequest()
		r.InstanceID = new(fmt.Sprint("instance-", i))
		r.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: metadata}, {Name: "cooperative-sticky", Metadata: metadata}}
		g.joined[i] = nil
		g.call("consumer", r, func(r kmsg.Response) { g.joined[i] = r.(*kmsg.JoinGroupResponse) })
	}
	g.kit.Advance(3 * time.Second)
	for i, r := range g.joined {
		if r == nil || r.ErrorCode != 0 || r.Generation != 1 {
			g.t.Fatalf("member %d got %+v", i, r)
		}
	}
}

func assignmentOf(i int) []byte {
	return (&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "orders", Partitions: []int32{int32(i)}}}}).AppendTo(nil)
}

// syncAll checks that every member gets its own assignment.
func (g *largeGroup) syncAll() {
	synced := 0
	for i, joined := range g.joined {
		r := &kmsg.SyncGroupRequest{Version: 4, Group: "g", Generation: 1, MemberID: joined.MemberID}
		if joined.MemberID == joined.LeaderID {
			for k, other := range g.joined {
				r.GroupAssignment = append(r.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: assignmentOf(k)})
			}
		}
		g.call("consumer", r, func(r kmsg.Response) {
			if bytes.Equal(r.(*kmsg.SyncGroupResponse).MemberAssignment, assignmentOf(i)) {
				synced++
			}
		})
	}
	g.kit.Settle()
	if synced != len(g.joined) {
		g.t.Fatalf("%d of %d members got their assignments", synced, len(g.joined))
	}
}

func TestAGroupOfTheStatedSizeFormsReloadsRestartsAndEnds(t *testing.T) {
	g := &largeGroup{newFixture(t, actortest.New(t)), make([]*kmsg.JoinGroupResponse, 10_000)}
	g.static["group.initial.rebalance.delay.ms"] = "1000"
	g.publish()
	g.joinAll()
	g.syncAll()
	wantCode(t, "one more", g.send("a", directJoin("g", nil)), kerr.GroupMaxSizeReached)
	g.failover()
	g.syncAll()

	before := len(g.replica.Batches)
	g.joinAll()
	if writes := len(g.replica.Batches) - before; writes > 10 {
		t.Errorf("the members' restarts took %d writes of the whole group", writes)
	}
	g.failover()
	g.syncAll()

	// Both the move to the consumer protocol and the removal of all members are one batch.
	g.static["group.consumer.max.size"] = "10001"
	g.publish()
	wantCode(t, "a member on the consumer protocol", g.send("a", consumerJoin("g", "m", "orders")), nil)
	g.kit.Advance(time.Hour)
	if members, _ := g.memory.Used(); members != 0 {
		t.Errorf("%d bytes are counted after every session has ended", members)
	}
}
