package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// TopicSpec is a topic to create.
type TopicSpec struct {
	Name string
	// Partitions and Replicas default to the broker's num.partitions and default.replication.factor.
	Partitions int32
	Replicas   int16
	// Assignment takes the place of both. It lists each partition's brokers, preferred leader first.
	Assignment [][]int32
	// Configs are topic settings, such as "cleanup.policy".
	Configs map[string]string
}

// Topic describes a topic.
type Topic struct {
	Name string
	// ID tells a topic from an earlier one of the same name.
	ID         [16]byte
	Internal   bool
	Partitions []PartitionInfo
}

// PartitionInfo says where a partition lives.
type PartitionInfo struct {
	Partition int32
	// Leader is -1 while there is none.
	Leader, LeaderEpoch    int32
	Replicas, ISR, Offline []int32
}

// CreateTopic makes a topic. If it is there already, the error is kerr.TopicAlreadyExists.
func (a *Admin) CreateTopic(ctx context.Context, spec TopicSpec) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: spec.Name, NumPartitions: cmp.Or(spec.Partitions, -1), ReplicationFactor: cmp.Or(spec.Replicas, -1)}
	for i, replicas := range spec.Assignment {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	for name, value := range spec.Configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	return askAny(ctx, a, fmt.Sprintf("creating topic %q", spec.Name), request, &request.TimeoutMillis, func(r *kmsg.CreateTopicsResponse) error {
		return checkOnly(r.Topics, func(t kmsg.CreateTopicsResponseTopic) error { return cluster.Err(t.ErrorCode, t.ErrorMessage) })
	})
}

// DeleteTopic removes a topic and its records.
func (a *Admin) DeleteTopic(ctx context.Context, name string) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = []string{name}
	return askAny(ctx, a, fmt.Sprintf("deleting topic %q", name), request, &request.TimeoutMillis, func(r *kmsg.DeleteTopicsResponse) error {
		return checkOnly(r.Topics, func(t kmsg.DeleteTopicsResponseTopic) error { return cluster.Err(t.ErrorCode, t.ErrorMessage) })
	})
}

// GrowTopic raises the number of a topic's partitions to total. Most keys then map to another partition.
func (a *Admin) GrowTopic(ctx context.Context, name string, total int32) error {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: total}}
	defer a.cluster.Refresh()
	return askAny(ctx, a, fmt.Sprintf("adding partitions to topic %q", name), request, &request.TimeoutMillis, func(r *kmsg.CreatePartitionsResponse) error {
		return checkOnly(r.Topics, func(t kmsg.CreatePartitionsResponseTopic) error { return cluster.Err(t.ErrorCode, t.ErrorMessage) })
	})
}

// Topics describes every topic, internal ones included, in order of name.
func (a *Admin) Topics(ctx context.Context) (topics []Topic, err error) {
	err = a.retry(ctx, "listing topics", func(ctx context.Context) error {
		m, err := a.cluster.Describe(ctx, nil)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(m.Topics)) {
			topics = append(topics, topicOf(m.Topics[name]))
		}
		return nil
	})
	return topics, err
}

// Topic describes one topic. If there is none, the error is kerr.UnknownTopicOrPartition.
func (a *Admin) Topic(ctx context.Context, name string) (Topic, error) {
	m, err := a.metadata(ctx, "describing a topic", name)
	if err != nil {
		return Topic{}, err
	}
	return topicOf(m.Topics[name]), nil
}

// metadata is describe with retries. what names the call in its error.
func (a *Admin) metadata(ctx context.Context, what string, topics ...string) (m *cluster.Metadata, err error) {
	err = a.retry(ctx, what, func(ctx context.Context) (err error) {
		m, err = a.describe(ctx, topics)
		return err
	})
	return m, err
}

// describe fails unless all the topics exist.
func (a *Admin) describe(ctx context.Context, names []string) (*cluster.Metadata, error) {
	m, err := a.cluster.Describe(ctx, append([]string{}, names...))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := m.Topics[name].Err; err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
	}
	return m, nil
}

func topicOf(t *cluster.Topic) Topic {
	topic := Topic{Name: t.Name, ID: t.ID, Internal: t.Internal}
	for i, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, PartitionInfo{int32(i), p.Leader, p.LeaderEpoch, p.Replicas, p.ISR, p.Offline})
	}
	return topic
}
