package group_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// TestChurn lets well-behaved consumers of both protocols come, go, crash and
// restart, while answers are lost, writes stall, the topic grows and coordinators
// fail. No partition may ever be read by two, and when all is calm again each
// must be read by one.
func TestChurn(t *testing.T) {
	actortest.Explore(t, 150, func(t *testing.T, kit *actortest.Kit) {
		w := &world{fixture: newFixture(t, kit), random: rand.New(kit.Runtime()), lossy: true}
		w.modernShare, w.cooperative = []float64{0, 0.3, 0.7, 1}[w.random.IntN(4)], w.chance(0.5)
		for range 400 {
			w.disturb()
			w.round()
		}
		w.heal()
		w.lossy = false
		w.arrive(nil)
		for range 400 {
			w.round()
		}
		if got, want := len(w.readers()), len(w.topics["orders"].Partitions); got != want {
			t.Fatalf("%d of %d partitions are read\n%s", got, want, &w.logs)
		}

		before, reading := w.describe(), w.readers()
		w.compact()
		w.failover()
		if after := w.describe(); !reflect.DeepEqual(before, after) {
			t.Fatalf("live:   %+v\nloaded: %+v", before, after)
		}
		for range 50 {
			w.round()
			if !maps.Equal(reading, w.readers()) {
				t.Fatalf("a failover moved partitions: %v became %v", reading, w.readers())
			}
		}
	})
}

// TestChurnLeavesNoMemoryCounted ends the same churn by letting every session lapse.
func TestChurnLeavesNoMemoryCounted(t *testing.T) {
	actortest.Explore(t, 50, func(t *testing.T, kit *actortest.Kit) {
		w := &world{fixture: newFixture(t, kit), random: rand.New(kit.Runtime()), lossy: true}
		w.modernShare, w.cooperative = []float64{0, 0.3, 0.7, 1}[w.random.IntN(4)], w.chance(0.5)
		// The offset keeps the group, and with it any sum that has drifted.
		wantCode(t, "commit", commit(w.fixture, "g", 0, 1), nil)
		for range 300 {
			w.disturb()
			w.round()
		}
		w.heal()
		for _, r := range w.consumers {
			r.stopped = true
		}
		kit.Advance(time.Hour)
		if members, _ := w.memory.Used(); members != 0 {
			t.Fatalf("%d bytes are counted for members that have gone\n%s", members, &w.logs)
		}
	})
}

type world struct {
	*fixture
	random      *rand.Rand
	modernShare float64
	cooperative bool
	lossy       bool
	consumers   []*reader
	arrived     int
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func (w *world) heal() {
	w.replica.Refuse = 0
	w.replica.Release()
}

func (w *world) compact() {
	if err := w.replica.Compact(); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) disturb() {
	switch n := w.random.IntN(200); {
	case n < 6 && len(w.consumers) < 5:
		var instance *string
		if w.chance(0.4) {
			instance = new(fmt.Sprint("instance-", w.arrived))
		}
		w.arrive(instance)
	case n < 12 && len(w.consumers) > 0:
		i := w.random.IntN(len(w.consumers))
		r := w.consumers[i]
		w.consumers = slices.Delete(w.consumers, i, i+1)
		r.stopped = true
		if w.chance(0.8) {
			r.leave()
		}
		if r.instance != nil && w.chance(0.7) {
			w.arrive(r.instance)
		}
	case n == 12:
		w.setTopic("orders", len(w.topics["orders"].Partitions)+1)
	case n < 16:
		w.replica.Hold()
	case n < 18:
		if w.chance(0.5) {
			w.replica.LoseUncommitted()
		}
		w.heal()
		w.compact()
		w.failover()
	case n == 18:
		w.replica.Restart()
		w.heal()
	case n < 40:
		w.heal()
	}
}

func (w *world) arrive(instance *string) {
	w.arrived++
	w.consumers = append(w.consumers, &reader{world: w, name: fmt.Sprint("c", w.arrived), instance: instance, modern: w.chance(w.modernShare), rejoin: true})
}

func (w *world) round() {
	for _, r := range w.consumers {
		if !r.busy && w.chance(0.7) {
			r.act()
		}
	}
	w.kit.Advance(300 * time.Millisecond)
}

// readers gives the consumer that reads each partition.
func (w *world) readers() map[int32]string {
	readers := map[int32]string{}
	for _, r := range w.consumers {
		for _, index := range r.reading {
			if other, taken := readers[index]; taken {
				w.t.Fatalf("%s and %s both read partition %d\n%s", other, r.name, index, &w.logs)
			}
			readers[index] = r.name
		}
	}
	return readers
}

func (w *world) describe() []kmsg.Response {
	return []kmsg.Response{
		ask[kmsg.Response](w.fixture, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{"g"}}),
		ask[kmsg.Response](w.fixture, &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{"g"}}),
	}
}

// reader is a consumer of the topic orders. It starts to read a partition as soon
// as it is told to, and takes its time to stop.
type reader struct {
	*world
	name, id      string
	instance      *string
	modern        bool
	epoch         int32
	busy, stopped bool
	// reading includes assigned.
	reading, assigned []int32

	// These are for the classic protocol. assignedCount is the partition count at which
	// the member, as leader, last assigned.
	rejoin        bool
	sync          *kmsg.SyncGroupRequest
	assignedCount int
}

// send makes a request. then gets nil if the answer was lost.
func send[R kmsg.Response](r *reader, request kmsg.Request, then func(R)) {
	request.SetVersion(request.MaxVersion())
	r.busy = true
	r.call(r.name, request, func(response kmsg.Response) {
		var received R
		if response != nil && (!r.lossy || r.chance(0.95)) {
			received = response.(R)
		}
		r.busy = false
		if !r.stopped {
			then(received)
		}
	})
}

func (r *reader) assign(indexes []int32) {
	r.assigned = indexes
	r.reading = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.reading, indexes))))
	r.readers()
}

func (r *reader) act() {
	if len(r.reading) > len(r.assigned) && r.chance(0.3) {
		r.reading, r.rejoin = r.assigned, true
	}
	switch {
	case r.modern:
		r.consumerHeartbeat()
	case r.sync != nil:
		r.finishJoin()
	case r.rejoin || r.assignedCount != 0 && r.assignedCount != len(r.topics["orders"].Partitions):
		r.join()
	default:
		send(r, &kmsg.HeartbeatRequest{Group: "g", MemberID: r.id, InstanceID: r.instance, Generation: r.epoch}, func(response *kmsg.HeartbeatResponse) {
			if response != nil {
				r.failed(response.ErrorCode)
			}
		})
	}
}

// failed reports whether the code is an error, and does what it calls for.
func (r *reader) failed(code messages.Code) bool {
	switch code {
	case 0:
		return false
	case kerr.CoordinatorNotAvailable.Code, kerr.CoordinatorLoadInProgress.Code, kerr.UnreleasedInstanceID.Code:
	case kerr.RebalanceInProgress.Code:
		r.rejoin = true
	case kerr.UnknownMemberID.Code, kerr.FencedInstanceID.Code:
		r.id = ""
		fallthrough
	case kerr.IllegalGeneration.Code, kerr.FencedMemberEpoch.Code, kerr.GroupIDNotFound.Code:
		r.reading, r.assigned, r.epoch, r.rejoin = nil, nil, 0, true
	default:
		r.t.Fatalf("%s got %s", r.name, messages.CodeName(code))
	}
	return true
}

func (r *reader) consumerHeartbeat() {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "g", MemberID: r.name, InstanceID: r.instance, MemberEpoch: r.epoch, RebalanceTimeoutMillis: 30_000,
		SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(r.reading) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: r.topics["orders"].ID, Partitions: r.reading})
	}
	send(r, request, func(response *kmsg.ConsumerGroupHeartbeatResponse) {
		if response == nil || r.failed(response.ErrorCode) {
			return
		}
		var indexes []int32
		for _, t := range response.Assignment.Topics {
			indexes = t.Partitions
		}
		r.epoch = response.MemberEpoch
		r.assign(indexes)
	})
}

func (r *reader) join() {
	if !r.cooperative {
		r.reading, r.assigned = nil, nil
	}
	r.rejoin, r.reading = true, r.assigned
	subscription := kmsg.ConsumerMemberMetadata{
		Version: 2, Topics: []string{"orders"}, Generation: r.epoch,
		OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "orders", Partitions: r.reading}},
	}
	send(r, &kmsg.JoinGroupRequest{
		Group: "g", MemberID: r.id, InstanceID: r.instance, SessionTimeoutMillis: 20_000, RebalanceTimeoutMillis: 30_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "modulo", Metadata: subscription.AppendTo(nil)}},
	}, func(response *kmsg.JoinGroupResponse) {
		if response != nil && response.ErrorCode == kerr.MemberIDRequired.Code {
			r.id = response.MemberID
		} else if response != nil && !r.failed(response.ErrorCode) {
			r.id, r.epoch, r.assignedCount = response.MemberID, response.Generation, 0
			r.sync = &kmsg.SyncGroupRequest{Group: "g", MemberID: r.id, InstanceID: r.instance, Generation: r.epoch, ProtocolType: response.ProtocolType, Protocol: response.Protocol}
			if response.LeaderID == r.id {
				r.computeAssignment(response.Members)
			}
		}
	})
}

// computeAssignment holds back a partition that has to move until its owner has let go.
func (r *reader) computeAssignment(members []kmsg.JoinGroupResponseMember) {
	owner := map[int32]int{}
	for i, m := range members {
		var subscription kmsg.ConsumerMemberMetadata
		if err := subscription.ReadFrom(m.ProtocolMetadata); err != nil {
			r.t.Fatal(err)
		}
		for _, index := range subscription.OwnedPartitions[0].Partitions {
			owner[index] = i
		}
	}
	r.assignedCount = len(r.topics["orders"].Partitions)
	for i, m := range members {
		topic := kmsg.ConsumerMemberAssignmentTopic{Topic: "orders"}
		for index := int32(i); int(index) < r.assignedCount; index += int32(len(members)) {
			if other, owned := owner[index]; !owned || other == i {
				topic.Partitions = append(topic.Partitions, index)
			}
		}
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{topic}}
		r.sync.GroupAssignment = append(r.sync.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: assignment.AppendTo(nil)})
	}
}

func (r *reader) finishJoin() {
	request := r.sync
	r.sync = nil
	send(r, request, func(response *kmsg.SyncGroupResponse) {
		if response == nil || r.failed(response.ErrorCode) {
			return
		}
		var assignment kmsg.ConsumerMemberAssignment
		if err := assignment.ReadFrom(response.MemberAssignment); err != nil {
			r.t.Fatal(err)
		}
		var indexes []int32
		for _, t := range assignment.Topics {
			indexes = t.Partitions
		}
		r.rejoin = false
		r.assign(indexes)
	})
}

func (r *reader) leave() {
	switch {
	case r.modern && r.instance != nil:
		send(r, &kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: r.name, InstanceID: r.instance, MemberEpoch: -2}, func(kmsg.Response) {})
	case r.modern:
		send(r, &kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: r.name, MemberEpoch: -1}, func(kmsg.Response) {})
	case r.instance == nil:
		send(r, &kmsg.LeaveGroupRequest{Group: "g", Members: []kmsg.LeaveGroupRequestMember{{MemberID: r.id}}}, func(kmsg.Response) {})
	}
}
