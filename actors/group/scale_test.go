package group_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/actortest"
)

// allocated gives the bytes that work allocates. They stand for its cost, since every pass
// over a group's members or a coordinator's groups makes a sorted list of them.
func allocated(work func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

// crowd is a group on the consumer protocol whose members at once do as they are told.
type crowd struct {
	*fixture
	members []*kmsg.ConsumerGroupHeartbeatRequest
}

func newCrowd(t *testing.T, partitions int) *crowd {
	c := &crowd{fixture: newFixture(t, actortest.New(t))}
	c.setTopic("orders", partitions)
	return c
}

func (c *crowd) join(topics ...string) *kmsg.ConsumerGroupHeartbeatRequest {
	member := consumerJoin("g", fmt.Sprint("m", len(c.members)), topics...)
	c.members = append(c.members, member)
	c.heartbeat(member)
	return member
}

func (c *crowd) heartbeat(member *kmsg.ConsumerGroupHeartbeatRequest) {
	response := ask[*kmsg.ConsumerGroupHeartbeatResponse](c.fixture, member)
	if response.ErrorCode != 0 {
		c.t.Fatalf("%s got %v", member.MemberID, kerr.ErrorForCode(response.ErrorCode))
	}
	member.MemberEpoch, member.Topics = response.MemberEpoch, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	if response.Assignment != nil {
		for _, topic := range response.Assignment.Topics {
			member.Topics = append(member.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
}

// stabilize gives each member the three heartbeats that it takes to hear of a revocation,
// to confirm it, and to get what others have given up.
func (c *crowd) stabilize() {
	for range 3 {
		c.kit.Advance(5 * time.Second)
		for _, member := range c.members {
			c.heartbeat(member)
		}
	}
}

func partitionsOf(member *kmsg.ConsumerGroupHeartbeatRequest) (count int) {
	for _, topic := range member.Topics {
		count += len(topic.Partitions)
	}
	return count
}

func TestTenTimesTheMembersCostAtMostTwelveTimesAsMuch(t *testing.T) {
	// The measured members follow this many, so that the group is past the size up to
	// which each change is assigned at once. That work would flatter the smaller run.
	const first = 101
	costs := func(members int) map[string]float64 {
		costs, c := map[string]float64{}, newCrowd(t, first+members)
		oneAtATime := func(what string, step func(i int)) {
			costs[what] = allocated(func() {
				for i := range members {
					step(first + i)
					c.kit.Advance(time.Millisecond)
				}
			})
		}
		for range first {
			c.join("orders")
		}
		oneAtATime("joins", func(int) { c.join("orders") })
		c.stabilize()
		if i := slices.IndexFunc(c.members, func(m *kmsg.ConsumerGroupHeartbeatRequest) bool { return partitionsOf(m) != 1 }); i >= 0 {
			t.Fatalf("member %d of %d has %v, want one partition", i, len(c.members), c.members[i].Topics)
		}
		oneAtATime("heartbeats", func(i int) { c.heartbeat(c.members[i]) })
		oneAtATime("joins of classic members", func(i int) {
			request := directJoin("g", (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}}).AppendTo(nil))
			request.SessionTimeoutMillis, request.RebalanceTimeoutMillis = 10_000, 60_000
			wantCode(t, "a classic member's join", c.send("classic", request), nil)
		})
		costs["expiries"] = allocated(func() { c.kit.Advance(11 * time.Second) })
		oneAtATime("leaves", func(i int) {
			c.members[i].MemberEpoch = -1
			c.heartbeat(c.members[i])
			c.heartbeat(c.members[0])
		})

		// Each join of a classic group is first given an ID, which lapses if it is not used.
		request := joinRequest()
		request.Group = "classic"
		for range first {
			c.send("classic", request)
		}
		oneAtATime("classic joins", func(int) {
			c.send("classic", request)
			c.send("classic", directJoin("classic", nil))
		})
		costs["classic expiries"] = allocated(func() { c.kit.Advance(time.Minute) })
		return costs
	}
	small, large := costs(300), costs(3000)
	for what, cost := range large {
		t.Logf("%s: %.1f times", what, cost/small[what])
		if cost > 12*small[what] {
			t.Errorf("3,000 %s allocate %.0f bytes, and 300 allocate %.0f", what, cost, small[what])
		}
	}
}

func TestALargeGroupRevokesADroppedTopicBeforeTheNextAssignment(t *testing.T) {
	c := newCrowd(t, 200)
	c.setTopic("payments", 1)
	for range 200 {
		c.join("orders")
	}
	c.stabilize()
	c.join("orders") // This starts a new interval.
	member, epoch := c.members[0], c.members[0].MemberEpoch
	member.SubscribedTopicNames = []string{"payments"}
	c.heartbeat(member)
	if len(member.Topics) != 0 || member.MemberEpoch != epoch {
		t.Errorf("in epoch %d, which was %d, the member has %v", member.MemberEpoch, epoch, member.Topics)
	}

	c.failover()
	c.stabilize()
	if len(member.Topics) != 1 || c.names[member.Topics[0].TopicID] != "payments" {
		t.Errorf("under a new coordinator the member has %v, want the partition of payments", member.Topics)
	}
	for _, m := range c.members {
		if partitionsOf(m) != 1 {
			t.Fatalf("%s has %v, want one partition", m.MemberID, m.Topics)
		}
	}
}

func TestPartitionsCountAsMemoryBeforeTheyAreAssigned(t *testing.T) {
	c := newCrowd(t, 4)
	c.static["broker.max.member.bytes"] = "2000000"
	c.setTopic("wide", 5000)
	c.setTopic("wider", 6000)
	for range 110 {
		c.join("orders")
	}
	c.join("wide")
	c.join("wide")
	wantCode(t, "a join that brings too many partitions", c.send("a", consumerJoin("g", "late", "wider")), kerr.GroupMaxSizeReached)
}

func TestDeletingATopicVisitsOnlyTheGroupsThatReadIt(t *testing.T) {
	cost := func(groups int) float64 {
		f := newFixture(t, actortest.New(t))
		f.setTopic("payments", 1)
		for i := range groups {
			commit(f, fmt.Sprint("g", i), 0, 1)
		}
		request := commitRequest("reader", 0, 1)
		request.Topics[0].Topic = "payments"
		wantCode(t, "commit", f.send("a", request), nil)
		writes := len(f.replica.Batches)
		f.setTopic("payments", 0)
		bytes := allocated(f.kit.Settle)
		if got := len(f.replica.Batches) - writes; got != 1 {
			t.Errorf("the deletion took %d writes, want the one tombstone", got)
		}
		return bytes
	}
	if few, many := cost(10), cost(3000); many > few+8<<10 {
		t.Errorf("a deletion allocates %.0f bytes beside 3,000 other groups, and %.0f beside 10", many, few)
	}
}

func TestAnIdleCoordinatorKeepsNoOldMetadata(t *testing.T) {
	c := newCrowd(t, 4)
	wantCode(t, "commit", commit(c.fixture, "g", 0, 1), nil)
	c.join("orders")
	c.kit.Advance(time.Minute) // The member's session ends.
	old := weak.Make(c.view.Image)
	c.setTopic("payments", 1)
	runtime.GC()
	if old.Value() != nil {
		t.Error("the image from before the change is still in memory")
	}
}

func TestRefusedJoinsDoNotPutOffALargeGroupsAssignment(t *testing.T) {
	c := newCrowd(t, 200)
	c.static["broker.max.member.bytes"] = "2000000"
	c.setTopic("wide", 20_000)
	for range 200 {
		c.join("orders")
	}
	c.stabilize()
	c.members[0].MemberEpoch = -1
	c.heartbeat(c.members[0])
	// The refused join is the first request of the interval, so it is the one that computes the assignment.
	c.kit.Advance(5 * time.Second)
	wantCode(t, "a join that brings too many partitions", c.send("a", consumerJoin("g", "late", "wide")), kerr.GroupMaxSizeReached)
	owned := 0
	for _, member := range c.members[1:] {
		c.heartbeat(member)
		owned += partitionsOf(member)
	}
	if owned != 200 {
		t.Errorf("the members own %d of 200 partitions", owned)
	}
}
