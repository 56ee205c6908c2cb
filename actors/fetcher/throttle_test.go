package fetcher_test

import (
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

// source is a leader with no end of data, and the replica that pays for all of it.
type source struct {
	peer.Network
	kit     *actortest.Kit
	fetcher *stage.Ref
	bytes   int64
}

func (s *source) Follow(string) peer.FetchLink { return s }
func (s *source) Close()                       {}

func (s *source) Fetch(request *kmsg.FetchRequest, _ time.Duration, reply func(*kmsg.FetchResponse, messages.Releaser, error)) {
	p := kmsg.NewFetchResponseTopicPartition()
	p.RecordBatches = make([]byte, request.MaxBytes)
	s.kit.AfterFunc(5*time.Millisecond, func() {
		reply(&kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{TopicID: topic, Partitions: []kmsg.FetchResponseTopicPartition{p}}}}, nil, nil)
	})
}

func (s *source) Send(message any) {
	if fetched, ok := message.(*messages.Fetched); ok {
		s.bytes += int64(len(fetched.Batches))
		s.fetcher.Send(messages.ChargeThrottle{Bytes: int64(len(fetched.Batches))})
	}
	s.fetcher.Send(&messages.Follow{Partition: messages.PartitionID{Topic: topic}, Replica: s, Offset: s.bytes})
}

func TestThrottledFetchersShareTheRatesInForce(t *testing.T) {
	kit := actortest.New(t)
	st := stage.New(kit.Runtime(), kit.Logger())
	var view *metadata.View
	var position metadata.Position
	configure := func(configs map[messages.NodeID]map[string]string) {
		position.Sequence++
		// Broker 4 copies from broker 2 as well.
		moving := &metadata.Partition{Leader: 2, Replicas: []int32{2, 4}, ISR: []int32{2}, Adding: []int32{4}}
		view = metadata.NewView(metadata.NewImage(metadata.Image{
			Brokers: []*metadata.Broker{{ID: 1}, {ID: 2, PeerAddress: "two"}, {ID: 3, PeerAddress: "three"}},
			Topics:  metadata.NewTopics(&metadata.Topic{ID: topic, Name: "t", Partitions: []*metadata.Partition{moving}}), Configs: configs, Position: position,
		}), 1, messages.UUID{}, settings.Must(map[string]string{"balancer.throttle.bytes.per.second": "20000"}))
	}
	configure(nil)
	var throttle fetcher.Throttle
	sources := []*source{{kit: kit}, {kit: kit}}
	for i, s := range sources {
		s.fetcher = st.Spawn("fetcher", func() stage.Actor {
			return fetcher.New(fetcher.Config{Leader: int32(i + 2), Network: s, View: func() *metadata.View { return view }, Started: func() {}, Throttle: &throttle})
		})
		s.Send(nil)
	}
	expect := func(rates ...int64) {
		t.Helper()
		kit.Advance(2 * time.Second)
		before := []int64{sources[0].bytes, sources[1].bytes}
		kit.Advance(20 * time.Second)
		for i, want := range rates {
			if got := (sources[i].bytes - before[i]) / 20; got < want*85/100 || got > want*102/100 {
				t.Fatalf("broker %d sent %d bytes a second, want %d", i+2, got, want)
			}
		}
	}
	expect(10_000, 10_000)

	configure(map[messages.NodeID]map[string]string{1: {"follower.replication.throttled.rate": "1"}})
	kit.Advance(time.Minute)
	configure(map[messages.NodeID]map[string]string{1: {"follower.replication.throttled.rate": "50000"}, 2: {"leader.replication.throttled.rate": "10000"}})
	expect(5000, 45_000)
}
