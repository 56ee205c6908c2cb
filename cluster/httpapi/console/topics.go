package console

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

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
	Records   *wide  `json:"records"`
	SizeBytes *int64 `json:"sizeBytes"`
}

func (c *call) summarize(t *metadata.Topic, s survey) topicAnswer {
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
	answer.Records = new(wide(records))
	if c.seesCluster() {
		answer.SizeBytes = &size
	}
	return answer
}

func listTopics(c *call) (any, error) {
	var all []*metadata.Topic
	for t := range c.view.Topics.All() {
		var h partitionCounts
		h.add(t)
		unhealthy := h.Offline+h.UnderMinISR+h.UnderReplicated > 0
		if (c.flag("internal") || !coordination.IsInternalTopic(t.Name)) && (unhealthy || !c.flag("unhealthy")) && c.matches(t.Name) && c.seesTopic(t.Name) {
			all = append(all, t)
		}
	}
	topics, page, err := paginate(c, all, func(t *metadata.Topic) string { return t.Name })
	if err != nil {
		return nil, err
	}
	s := c.survey(topics...)
	return list[topicAnswer]{mapped(topics, func(t *metadata.Topic) topicAnswer { return c.summarize(t, s) }), page, s.absent}, nil
}

func describeTopic(c *call) (any, error) {
	t, err := c.topic()
	if err != nil {
		return nil, err
	}
	s := c.survey(t)
	return struct {
		topicAnswer
		Unreachable []absence `json:"unreachable"`
	}{c.summarize(t, s), s.absent}, nil
}

type partitionAnswer struct {
	Partition   int32             `json:"partition"`
	Leader      *messages.NodeID  `json:"leader"`
	LeaderEpoch int32             `json:"leaderEpoch"`
	ISR         []messages.NodeID `json:"isr"`
	Replicas    []replicaAnswer   `json:"replicas"`
	// Wait is nil unless the partition is offline.
	Wait *health.Wait `json:"wait"`
	// The rest is the leader's word.
	LogStartOffset   *wide  `json:"logStartOffset"`
	LastStableOffset *wide  `json:"lastStableOffset"`
	HighWatermark    *wide  `json:"highWatermark"`
	LogEndOffset     *wide  `json:"logEndOffset"`
	SizeBytes        *int64 `json:"sizeBytes"`
}

type replicaAnswer struct {
	Broker       messages.NodeID `json:"broker"`
	LogEndOffset *wide           `json:"logEndOffset"`
	SizeBytes    *int64          `json:"sizeBytes"`
}

func (c *call) describePartition(t *metadata.Topic, index int32, s survey) partitionAnswer {
	p := t.Partitions[index]
	answer := partitionAnswer{Partition: index, Leader: nodeOrNull(p.Leader), LeaderEpoch: p.LeaderEpoch, ISR: sorted(p.ISR)}
	if p.Leader == messages.NoNode {
		answer.Wait = new(health.Explain(c.view.Image, t, index))
	}
	answer.Replicas = mapped(p.Replicas, func(broker messages.NodeID) replicaAnswer {
		if r := s.replica(broker, t, index); r != nil && c.seesCluster() {
			return replicaAnswer{broker, new(wide(r.LogEndOffset)), &r.SizeBytes}
		}
		return replicaAnswer{Broker: broker}
	})
	if r := s.leader(t, index); r != nil {
		answer.LogStartOffset, answer.LastStableOffset = new(wide(r.LogStartOffset)), new(wide(r.LastStableOffset))
		answer.HighWatermark, answer.LogEndOffset = new(wide(r.HighWatermark)), new(wide(r.LogEndOffset))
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

func indexes(t *metadata.Topic) []int32 {
	all := make([]int32, len(t.Partitions))
	for i := range all {
		all[i] = int32(i)
	}
	return all
}

// partitionKey sorts as the topic's name and then the index do.
func partitionKey(topic string, index int32) string { return fmt.Sprintf("%s %010d", topic, index) }

func listPartitions(c *call) (any, error) {
	t, err := c.topic()
	if err != nil {
		return nil, err
	}
	chosen, page, err := paginate(c, indexes(t), func(index int32) string { return partitionKey("", index) })
	if err != nil {
		return nil, err
	}
	s := c.survey(t)
	return list[partitionAnswer]{mapped(chosen, func(index int32) partitionAnswer { return c.describePartition(t, index, s) }), page, s.absent}, nil
}

type settingAnswer struct {
	Name   string  `json:"name"`
	Value  *string `json:"value"`
	Source string  `json:"source"`
}

func listSettings(c *call) (any, error) {
	t, err := c.topic()
	if err != nil {
		return nil, err
	}
	response, err := ask[*kmsg.DescribeConfigsResponse](c, c.view.Self, &kmsg.DescribeConfigsRequest{
		Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.Name}},
	})
	if err != nil {
		return nil, err
	}
	resource, err := sole(response.Resources)
	if err != nil {
		return nil, err
	}
	all := mapped(resource.Configs, func(config kmsg.DescribeConfigsResponseResourceConfig) settingAnswer {
		source := "broker"
		switch config.Source {
		case kmsg.ConfigSourceDynamicTopicConfig:
			source = "topic"
		case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
			source = "cluster"
		case kmsg.ConfigSourceDefaultConfig:
			source = "default"
		}
		return settingAnswer{config.Name, config.Value, source}
	})
	slices.SortFunc(all, func(a, b settingAnswer) int { return strings.Compare(a.Name, b.Name) })
	return map[string]any{"items": all}, kafkaProblem(resource.ErrorCode, resource.ErrorMessage)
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
		return nil, problemf(http.StatusRequestEntityTooLarge, "too_large", "A topic's description may have %d bytes at most.", maxTopicBody)
	}
	topic := kmsg.CreateTopicsRequestTopic{Topic: given.Name, NumPartitions: given.Partitions, ReplicationFactor: given.ReplicationFactor}
	for _, name := range slices.Sorted(maps.Keys(given.Settings)) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(given.Settings[name])})
	}
	response, err := ask[*kmsg.CreateTopicsResponse](c, c.view.Self, &kmsg.CreateTopicsRequest{
		Version: 7, TimeoutMillis: int32((writeTimeout - time.Second).Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic},
	})
	if err != nil {
		return nil, err
	}
	created, err := sole(response.Topics)
	if err != nil {
		return nil, err
	}
	c.status = http.StatusCreated
	return map[string]string{"name": created.Topic, "id": messages.UUID(created.TopicID).String()}, kafkaProblem(created.ErrorCode, created.ErrorMessage)
}

// maxTopicBody keeps each text within what a Kafka request can carry.
const maxTopicBody = 16 << 10
