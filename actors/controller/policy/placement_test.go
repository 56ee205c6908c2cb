package policy_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/actors/controller/admin"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// spread gives how far brokers 0 to n-1 differ in how often pick names them.
func spread(n int, topics metadata.Topics, pick func(replicas []int32) []int32) int {
	counts := make([]int, n)
	for t := range topics.All() {
		for _, p := range t.Partitions {
			for _, node := range pick(p.Replicas) {
				counts[node]++
			}
		}
	}
	return slices.Max(counts) - slices.Min(counts)
}

func every(replicas []int32) []int32 { return replicas }
func first(replicas []int32) []int32 { return replicas[:1] }

func rackedCluster(brokers, racks int) *cluster {
	c := newCluster(nil, metadata.SupportedLevel)
	for node := range brokers {
		c.run(fmt.Sprintf("start %d rack=r%d", node, node%racks))
	}
	return c
}

func TestPlacementIsEvenAndSpansRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.IntRange(1, 12).Draw(t, "brokers")
		racks := rapid.IntRange(1, brokers).Draw(t, "racks")
		c := rackedCluster(brokers, racks)
		for i := range rapid.IntRange(1, 4).Draw(t, "topics") {
			c.run(fmt.Sprintf("create t%d partitions=%d replicas=%d", i, rapid.IntRange(1, 40).Draw(t, "partitions"), rapid.IntRange(1, min(brokers, 5)).Draw(t, "replicas")))
		}
		c.commit()
		// Even replicas come before even leaders, which the balancer can change without a copy.
		free := racks == 1 || racks == brokers
		if s := spread(brokers, c.image.Topics, every); free && s > 1 {
			t.Fatalf("replicas differ by %d over the cluster", s)
		}
		for topic := range c.image.Topics.All() {
			if s := spread(brokers, metadata.NewTopics(topic), first); free && s > 1 || s > 2 {
				t.Fatalf("the leaders of %s differ by %d", topic.Name, s)
			}
			// Spreading over racks comes first, and a leader's rack may leave its follower no choice.
			if s := spread(brokers, metadata.NewTopics(topic), every); free && s > 1 || brokers%racks == 0 && s > 2 {
				t.Fatalf("the replicas of %s differ by %d", topic.Name, s)
			}
			for _, p := range topic.Partitions {
				onNode, inRack := map[int32]bool{}, map[string]bool{}
				for _, node := range p.Replicas {
					onNode[node], inRack[c.image.Broker(node).Rack] = true, true
				}
				if len(onNode) != len(p.Replicas) || len(inRack) != min(racks, len(p.Replicas)) {
					t.Fatalf("%v lies in %d of %d racks", p.Replicas, len(inRack), racks)
				}
			}
		}
	})
}

func TestSmallTopicsEvenOutTheCluster(t *testing.T) {
	c := rackedCluster(5, 1)
	for i := range 50 {
		c.run(fmt.Sprint("create t", i))
		c.commit()
	}
	if leaders, replicas := spread(5, c.image.Topics, first), spread(5, c.image.Topics, every); leaders > 0 || replicas > 2 {
		t.Errorf("leaders differ by %d and replicas by %d", leaders, replicas)
	}
}

func TestADeadBrokersPartitionsFallToAllTheOthers(t *testing.T) {
	for brokers := 3; brokers <= 8; brokers++ {
		for _, factor := range []int{2, 3} {
			c := rackedCluster(brokers, 1)
			c.run(fmt.Sprintf("create t replicas=%d partitions=%d", factor, 6*brokers*(brokers-1)))
			c.run("fence 0")
			c.commit()
			led := make([]int, brokers)
			for _, p := range c.image.Topic("t").Partitions {
				led[p.Leader]++
			}
			if slices.Max(led[1:])-slices.Min(led[1:]) > 3 {
				t.Errorf("%d brokers with %d replicas lead %v", brokers, factor, led)
			}
		}
	}
}

func TestGrowthSpreadsPreferredLeaders(t *testing.T) {
	c := rackedCluster(1, 1)
	c.run("create __consumer_offsets")
	c.run("start 1,2")
	c.commit()
	if leaders, replicas := spread(3, c.image.Topics, first), spread(3, c.image.Topics, every); leaders > 1 || replicas > 0 {
		t.Errorf("preferred leaders differ by %d and replicas by %d", leaders, replicas)
	}
}

func TestTheSameDecisionsGiveTheSameBytes(t *testing.T) {
	decide := func() []byte {
		c := rackedCluster(5, 2)
		for line := range strings.SplitSeq("create a,b,c partitions=9 flush.ms=1 segment.ms=2;set cluster log.roll.ms=1;set broker/2 log.roll.ms=2;delete a,c;fence 1", ";") {
			c.run(line)
			c.commit()
		}
		return c.image.Encode()
	}
	for range 10 {
		if !bytes.Equal(decide(), decide()) {
			t.Fatal("two runs differ")
		}
	}
}

func TestCreateTopicsDescribesWhatItMade(t *testing.T) {
	c := rackedCluster(2, 1)
	request := c.request(parseCommand("create " + strings.Repeat("t", 249) + "," + strings.Repeat("t", 250) + " partitions=3 retention.ms=5"))
	request.SetVersion(7)
	response := admin.Handle(c.draft, request).(*kmsg.CreateTopicsResponse)
	c.commit()
	made := response.Topics[0]
	if response.Version != 7 || made.TopicID != c.image.Topic(made.Topic).ID || made.NumPartitions != 3 || made.ReplicationFactor != 2 {
		t.Errorf("got %+v", response)
	}
	if !slices.ContainsFunc(made.Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool {
		return c.Name == "retention.ms" && *c.Value == "5" && c.Source == int8(kmsg.ConfigSourceDynamicTopicConfig)
	}) {
		t.Error("the response lacks the topic's own setting")
	}
	if got := messages.CodeName(response.Topics[1].ErrorCode); got != "INVALID_TOPIC_EXCEPTION" {
		t.Errorf("a name of 250 characters gave %s", got)
	}
	if admin.Handle(c.draft, kmsg.NewPtrMetadataRequest()) != nil || c.draft.Delta() != nil {
		t.Error("a request that is not the controller's was served")
	}
}
