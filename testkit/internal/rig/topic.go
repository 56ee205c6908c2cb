package rig

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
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

	var running []*Broker
	for _, b := range c.Brokers {
		if b.Running() {
			running = append(running, b)
		}
	}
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
		b.Await("the leaders of "+name, func() error {
			state, err := b.Topic(name)
			for _, p := range state.Partitions {
				if p.Leader < 0 {
					return fmt.Errorf("partition %d has none", p.Partition)
				}
			}
			return err
		})
	}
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
