package rig

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CreateTopic makes a topic with KEY=VALUE settings, and waits until every running
// broker names a leader for each of its partitions.
func (c *Cluster) CreateTopic(name string, partitions int32, replicas int16, settings ...string) {
	t := c.Brokers[0].t
	t.Helper()
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, partitions, replicas
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Version, request.Topics = 5, []kmsg.CreateTopicsRequestTopic{topic}

	running := c.Responsive()
	if len(running) == 0 {
		t.Fatalf("create topic %s: no broker is running", name)
	}
	response, err := Request(running[0].Addr, request)
	if err == nil {
		err = kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
	}
	if err != nil {
		t.Fatalf("create topic %s: %v", name, err)
	}
	for _, b := range running {
		b.awaitPartitions(name, "the leaders of "+name, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader >= 0 })
	}
}

// awaitPartitions waits until this broker's view of every partition of a topic is ready.
func (b *Broker) awaitPartitions(topic, what string, ready func(kmsg.MetadataResponseTopicPartition) bool) {
	b.t.Helper()
	b.Await(what, func() error {
		state, err := b.Topic(topic)
		for _, p := range state.Partitions {
			if !ready(p) {
				return fmt.Errorf("partition %d has leader %d and ISR %v", p.Partition, p.Leader, p.ISR)
			}
		}
		return err
	})
}

// Metadata gives this broker's own view of the cluster and of the topics named.
func (b *Broker) Metadata(topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Version, request.Topics = 12, []kmsg.MetadataRequestTopic{}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := Request(b.Addr, request)
	if err != nil {
		return nil, err
	}
	return response.(*kmsg.MetadataResponse), nil
}

// Topic gives this broker's own view of a topic.
func (b *Broker) Topic(name string) (kmsg.MetadataResponseTopic, error) {
	metadata, err := b.Metadata(name)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	if len(metadata.Topics) != 1 {
		return kmsg.MetadataResponseTopic{}, errors.New("the answer lacks the topic")
	}
	return metadata.Topics[0], kerr.ErrorForCode(metadata.Topics[0].ErrorCode)
}

// Sees returns nil if the broker knows of at least that many live brokers.
func (b *Broker) Sees(brokers int) error {
	metadata, err := b.Metadata()
	if err == nil && len(metadata.Brokers) < brokers {
		err = fmt.Errorf("it knows %d of %d brokers", len(metadata.Brokers), brokers)
	}
	return err
}

// AwaitInSync waits until every broker says that all replicas of the topic are in sync.
func (c *Cluster) AwaitInSync(topic string) {
	for _, b := range c.Brokers {
		b.t.Helper()
		b.awaitPartitions(topic, "full ISRs for "+topic, func(p kmsg.MetadataResponseTopicPartition) bool {
			return p.Leader >= 0 && len(p.ISR) >= len(p.Replicas)
		})
	}
}

// EndOffset asks the leader at addr for a partition's high watermark.
func EndOffset(addr, topic string, partition int32) (int64, error) {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version, request.ReplicaID = 6, -1
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	response, err := Request(addr, request)
	if err != nil {
		return 0, err
	}
	topics := response.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return 0, errors.New("the answer lacks the partition")
	}
	return topics[0].Partitions[0].Offset, kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
}

// PollError gives the first error of a group member's poll. It skips one that no broker can prevent: when the
// coordinator's process exits during a join, franz-go reports the broken connection and then joins again by
// itself.
func PollError(fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, inSession := errors.AsType[*kgo.ErrGroupSession](e.Err)
		_, unreachable := errors.AsType[*net.OpError](e.Err)
		if !inSession || !unreachable && !errors.Is(e.Err, io.EOF) {
			return e.Err
		}
	}
	return nil
}
