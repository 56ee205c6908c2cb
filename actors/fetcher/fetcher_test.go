package fetcher_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/fetcher"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

var topic = messages.UUID{7}

// rig runs a fetcher, and plays its leader and its replicas.
type rig struct {
	*actortest.Kit
	peer.Network
	t        *testing.T
	fetcher  *stage.Ref
	replicas *actortest.Probe
	request  *kmsg.FetchRequest
	reply    func(*kmsg.FetchResponse, messages.Releaser, error)
	held     int
}

func start(t *testing.T) *rig {
	t.Helper()
	r := &rig{Kit: actortest.New(t), t: t}
	r.replicas = r.Probe()
	image := metadata.NewImage(metadata.Image{Brokers: []*metadata.Broker{{ID: 1, Epoch: 4}, {ID: 2, PeerAddress: "leader"}}})
	view := metadata.NewView(image, 1, messages.UUID{}, settings.Default())
	r.fetcher = stage.New(r.Runtime(), r.Logger()).Spawn("fetcher", func() stage.Actor {
		return fetcher.New(fetcher.Config{Leader: 2, Network: r, View: func() *metadata.View { return view }, Started: func() {}})
	})
	return r
}

func (r *rig) Follow(string) peer.FetchLink { return r }
func (r *rig) Release()                     { r.held-- }
func (r *rig) Close()                       { r.fail() }

func (r *rig) Fetch(request *kmsg.FetchRequest, _ time.Duration, reply func(*kmsg.FetchResponse, messages.Releaser, error)) {
	r.request, r.reply = request, reply
}

func (r *rig) fail() {
	if reply := r.reply; reply != nil {
		r.request, r.reply = nil, nil
		reply(nil, nil, errors.New("broken"))
	}
}

func (r *rig) follow(partition int32, offset int64) {
	r.fetcher.Send(&messages.Follow{Partition: messages.PartitionID{Topic: topic, Index: partition}, Replica: r.replicas, Offset: offset})
}

// answer has the leader speak of some partitions, in session 9.
func (r *rig) answer(partitions ...int32) {
	response := &kmsg.FetchResponse{SessionID: 9, Topics: []kmsg.FetchResponseTopic{{TopicID: topic}}}
	for _, index := range partitions {
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition = index
		response.Topics[0].Partitions = append(response.Topics[0].Partitions, p)
	}
	reply := r.reply
	r.request, r.reply = nil, nil
	r.held++
	reply(response, r, nil)
	r.Settle()
}

// expect checks the fetch under way, written as "session/epoch partition@offset -forgotten".
func (r *rig) expect(want string) {
	r.t.Helper()
	r.Settle()
	var got strings.Builder
	if q := r.request; q != nil {
		fmt.Fprintf(&got, "%d/%d", q.SessionID, q.SessionEpoch)
		for _, t := range q.Topics {
			for _, p := range t.Partitions {
				fmt.Fprintf(&got, " %d@%d", p.Partition, p.FetchOffset)
			}
		}
		for _, t := range q.ForgottenTopics {
			for _, p := range t.Partitions {
				fmt.Fprintf(&got, " -%d", p)
			}
		}
	}
	if got.String() != want {
		r.t.Fatalf("fetching %q, want %q", got.String(), want)
	}
}

func (r *rig) followTwo() {
	r.follow(0, 0)
	r.follow(1, 0)
	r.expect("0/0 0@0 1@0")
}

func TestIdlePartitionsStayOffTheWire(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer()
	r.expect("9/1")
	r.answer(1)
	r.expect("")
	actortest.Expect[*messages.Fetched](r.replicas).Release()
	r.follow(1, 5)
	r.expect("9/2 1@5")
	if r.held != 0 {
		t.Fatalf("%d buffers were not released", r.held)
	}
}

func TestASlowReplicaFallsBehindAlone(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer(0, 1)
	r.follow(1, 5)
	r.Advance(50 * time.Millisecond)
	r.expect("9/1 1@5 -0")
}

func TestANewPartitionDoesNotWaitForAParkedFetch(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer()
	r.follow(2, 7)
	r.Advance(2 * time.Millisecond)
	r.expect("0/0 0@0 1@0 2@7")
}

func TestAnAnswerToAnOldPositionIsDroppedAndAskedForAgain(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.follow(1, 3)
	r.Settle()
	r.answer(1)
	r.replicas.ExpectNone(0)
	r.expect("9/0 0@0 1@3")
}

// A replica drops an answer that reaches it after a change of leader epoch.
func TestAnAnswerThatAReplicaMayHaveDroppedIsAskedForAgain(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer(0, 1)
	r.fetcher.Send(messages.Unfollow{Partition: messages.PartitionID{Topic: topic, Index: 1}, Replica: r.replicas})
	r.follow(1, 0)
	r.follow(0, 5)
	r.expect("9/0 0@5 1@0")
}

func TestAFailedFetchBacksOffAndStartsANewSession(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer()
	r.fail()
	r.expect("")
	r.Advance(10 * time.Millisecond)
	r.expect("0/0 0@0 1@0")
}

func TestWithNoPartitionsItStopsFetching(t *testing.T) {
	r := start(t)
	r.follow(0, 0)
	r.expect("0/0 0@0")
	r.fetcher.Send(messages.Unfollow{Partition: messages.PartitionID{Topic: topic}, Replica: r.replicas})
	r.answer(0)
	r.Advance(time.Minute)
	r.expect("")
}

func TestAStreamOfNewPartitionsLetsFetchesFinish(t *testing.T) {
	r := start(t)
	r.followTwo()
	r.answer()
	r.follow(2, 0)
	r.Advance(2 * time.Millisecond)
	for next, want := range []string{"0/0 0@0 1@0 2@0", "9/1 3@0", "9/2 4@0"} {
		r.follow(int32(3+next), 0)
		r.Advance(100 * time.Millisecond)
		r.expect(want)
		if r.request.MaxWaitMillis != 0 {
			t.Fatalf("%s may park, while a new partition waits for it", want)
		}
		r.answer()
	}
	r.answer()
	r.expect("9/4")
	if r.request.MaxWaitMillis == 0 {
		t.Fatal("fetches do not park again")
	}
}
