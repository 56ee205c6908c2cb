package console

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
)

type topicAnswer struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Internal   bool   `json:"internal"`
	Partitions int    `json:"partitions"`
	// ReplicationFactor and MinISR are those of the first partition.
	ReplicationFactor int             `json:"replicationFactor"`
	MinISR            int32           `json:"minIsr"`
	Health            partitionCounts `json:"health"`
	// Records and SizeBytes are null unless every leader has answered.
	Records   *int64String `json:"records"`
	SizeBytes *int64       `json:"sizeBytes"`
}

func (c *call) summarizeTopic(t *metadata.Topic, s replicaStates) topicAnswer {
	first := t.Partitions[0]
	answer := topicAnswer{
		Name: t.Name, ID: t.ID.String(), Internal: coordination.IsInternalTopic(t.Name), Partitions: len(t.Partitions),
		ReplicationFactor: len(first.Replicas) - len(first.Removing), MinISR: first.MinISR,
	}
	answer.Health.add(t)
	var records, size int64
	for index := range int32(len(t.Partitions)) {
		leader := s.leader(t, index)
		if leader == nil {
			return answer
		}
		records, size = records+leader.HighWatermark-leader.LogStartOffset, size+leader.SizeBytes
	}
	answer.Records = new(int64String(records))
	if c.seesCluster() {
		answer.SizeBytes = &size
	}
	return answer
}

func listTopics(c *call) (any, error) {
	var all []*metadata.Topic
	for t := range c.View.Topics.All() {
		var h partitionCounts
		h.add(t)
		unhealthy := h.Offline+h.UnderMinISR+h.UnderReplicated > 0
		if (c.flag("internal") || !coordination.IsInternalTopic(t.Name)) && (unhealthy || !c.flag("unhealthy")) && c.matches(t.Name) && c.seesTopic(t.Name) {
			all = append(all, t)
		}
	}
	topics, page := paginate(c, all, func(t *metadata.Topic) string { return t.Name })
	s := c.replicaStates(topics...)
	return list[topicAnswer]{mapped(topics, func(t *metadata.Topic) topicAnswer { return c.summarizeTopic(t, s) }), page, s.unreachable}, nil
}

func describeTopic(c *call, t *metadata.Topic) (any, error) {
	s := c.replicaStates(t)
	return struct {
		topicAnswer
		Unreachable []unreachableBroker `json:"unreachable"`
	}{c.summarizeTopic(t, s), s.unreachable}, nil
}

type partitionAnswer struct {
	Partition   int32             `json:"partition"`
	Leader      *messages.NodeID  `json:"leader"`
	LeaderEpoch int32             `json:"leaderEpoch"`
	ISR         []messages.NodeID `json:"isr"`
	Replicas    []replicaAnswer   `json:"replicas"`
	// Wait is nil unless the partition is offline.
	Wait *health.Wait `json:"wait"`
	// The rest comes from the leader, and is null if that does not answer.
	LogStartOffset   *int64String `json:"logStartOffset"`
	LastStableOffset *int64String `json:"lastStableOffset"`
	HighWatermark    *int64String `json:"highWatermark"`
	LogEndOffset     *int64String `json:"logEndOffset"`
	SizeBytes        *int64       `json:"sizeBytes"`
}

type replicaAnswer struct {
	Broker       messages.NodeID `json:"broker"`
	LogEndOffset *int64String    `json:"logEndOffset"`
	SizeBytes    *int64          `json:"sizeBytes"`
}

func (c *call) describePartition(t *metadata.Topic, index int32, s replicaStates) partitionAnswer {
	p := t.Partitions[index]
	answer := partitionAnswer{Partition: index, Leader: nodeOrNull(p.Leader), LeaderEpoch: p.LeaderEpoch, ISR: sorted(p.ISR)}
	if p.Leader == messages.NoNode {
		answer.Wait = new(health.Explain(c.View.Image, t, index))
	}
	answer.Replicas = mapped(p.Replicas, func(broker messages.NodeID) replicaAnswer {
		if r := s.replica(broker, t, index); r != nil && c.seesCluster() {
			return replicaAnswer{broker, new(int64String(r.LogEndOffset)), &r.SizeBytes}
		}
		return replicaAnswer{Broker: broker}
	})
	if r := s.leader(t, index); r != nil {
		answer.LogStartOffset, answer.LastStableOffset = new(int64String(r.LogStartOffset)), new(int64String(r.LastStableOffset))
		answer.HighWatermark, answer.LogEndOffset = new(int64String(r.HighWatermark)), new(int64String(r.LogEndOffset))
		if c.seesCluster() {
			answer.SizeBytes = &r.SizeBytes
		}
	}
	return answer
}

// sorted gives a copy that is not nil.
func sorted(ids []messages.NodeID) []messages.NodeID {
	out := append([]messages.NodeID{}, ids...)
	slices.Sort(out)
	return out
}

type topicPartition struct {
	topic *metadata.Topic
	index int32
}

// key sorts as the topic's name and then the index do.
func (p topicPartition) key() string { return fmt.Sprintf("%s %010d", p.topic.Name, p.index) }

func partitionsOf(topics ...*metadata.Topic) (all []topicPartition) {
	for _, t := range topics {
		for index := range int32(len(t.Partitions)) {
			all = append(all, topicPartition{t, index})
		}
	}
	return all
}

// topicsIn gives the topics of sorted partitions, once each.
func topicsIn(partitions []topicPartition) []*metadata.Topic {
	return slices.Compact(mapped(partitions, func(p topicPartition) *metadata.Topic { return p.topic }))
}

func listPartitions(c *call, t *metadata.Topic) (any, error) {
	chosen, page := paginate(c, partitionsOf(t), topicPartition.key)
	s := c.replicaStates(t)
	return list[partitionAnswer]{mapped(chosen, func(p topicPartition) partitionAnswer { return c.describePartition(t, p.index, s) }), page, s.unreachable}, nil
}

type settingAnswer struct {
	Name   string  `json:"name"`
	Value  *string `json:"value"`
	Source string  `json:"source"`
}

var sourceNames = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig: "topic", kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster", kmsg.ConfigSourceDefaultConfig: "default",
}

func listSettings(c *call, t *metadata.Topic) (any, error) {
	response, err := ask[*kmsg.DescribeConfigsResponse](c, c.View.Self, &kmsg.DescribeConfigsRequest{
		Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.Name}},
	})
	resource, err := sole(response.Resources, err)
	if err != nil {
		return nil, err
	}
	all := mapped(resource.Configs, func(config kmsg.DescribeConfigsResponseResourceConfig) settingAnswer {
		return settingAnswer{config.Name, config.Value, cmp.Or(sourceNames[config.Source], "broker")}
	})
	slices.SortFunc(all, func(a, b settingAnswer) int { return strings.Compare(a.Name, b.Name) })
	return map[string]any{"items": all}, apierror.FromKafka(resource.ErrorCode, resource.ErrorMessage)
}

func createTopic(c *call) (any, error) {
	// As in Kafka's protocol, -1 asks for the broker's default.
	given := struct {
		Name              string            `json:"name"`
		Partitions        int32             `json:"partitions"`
		ReplicationFactor int16             `json:"replicationFactor"`
		Settings          map[string]string `json:"settings"`
	}{Partitions: -1, ReplicationFactor: -1}
	if err := c.decodeBody(&given); err != nil {
		return nil, err
	}
	if len(c.body) > maxTopicBody {
		return nil, apierror.TooLarge.New("A topic's description may have %d bytes at most.", maxTopicBody)
	}
	topic := kmsg.CreateTopicsRequestTopic{Topic: given.Name, NumPartitions: given.Partitions, ReplicationFactor: given.ReplicationFactor}
	for _, name := range slices.Sorted(maps.Keys(given.Settings)) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(given.Settings[name])})
	}
	response, err := ask[*kmsg.CreateTopicsResponse](c, c.View.Self, &kmsg.CreateTopicsRequest{
		Version: 7, TimeoutMillis: int32((writeTimeout - time.Second).Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic},
	})
	created, err := sole(response.Topics, err)
	if err != nil {
		return nil, err
	}
	c.status = http.StatusCreated
	return map[string]string{"name": created.Topic, "id": messages.UUID(created.TopicID).String()}, apierror.FromKafka(created.ErrorCode, created.ErrorMessage)
}

// maxTopicBody keeps each text within what a Kafka request can carry.
const maxTopicBody = 16 << 10

type moveAnswer struct {
	Topic string `json:"topic"`
	partitionAnswer
	Adding   []messages.NodeID `json:"adding"`
	Removing []messages.NodeID `json:"removing"`
	// ByBalancer is false for a move that an operator asked for.
	ByBalancer bool `json:"byBalancer"`
}

func listMoves(c *call) (any, error) {
	// Kafka asks the same for ListPartitionReassignments.
	if err := c.RequireCluster(kmsg.ACLOperationDescribe); err != nil {
		return nil, err
	}
	var all []topicPartition
	for t := range c.View.Topics.All() {
		for index, p := range t.Partitions {
			if p.Reassigning() {
				all = append(all, topicPartition{t, int32(index)})
			}
		}
	}
	moves, page := paginate(c, all, topicPartition.key)
	s := c.replicaStates(topicsIn(moves)...)
	return list[moveAnswer]{mapped(moves, func(m topicPartition) moveAnswer {
		p := m.topic.Partitions[m.index]
		return moveAnswer{m.topic.Name, c.describePartition(m.topic, m.index, s), sorted(p.Adding), sorted(p.Removing), p.Balancing}
	}), page, s.unreachable}, nil
}
