package cluster

import (
	"context"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Metadata is the cluster as one broker described it. It is never changed.
type Metadata struct {
	ClusterID  string
	Controller int32
	Brokers    map[int32]Broker
	Topics     map[string]*Topic
	// Err is why the last refresh failed. The other fields are then from an earlier one.
	Err error
	// Stale is closed when the cache has something newer. It is nil outside the cache.
	Stale chan struct{}
}

// Broker is a live broker.
type Broker struct {
	ID         int32
	Addr, Rack string
}

// Topic has either an Err or at least one partition.
type Topic struct {
	Name       string
	ID         [16]byte
	Internal   bool
	Err        error
	Partitions []Partition
}

// Partition is where one partition lives. Leader is -1 while it has none.
type Partition struct {
	Leader, LeaderEpoch    int32
	Replicas, ISR, Offline []int32
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// Describe asks any broker about some topics, or about all for nil, once. It
// neither reads nor fills the cache.
func (c *Cluster) Describe(ctx context.Context, topics []string) (*Metadata, error) {
	conn, err := c.shared.AnyConn(ctx)
	if err != nil {
		return nil, err
	}
	return describe(ctx, conn, topics, false)
}

func describe(ctx context.Context, conn *Conn, topics []string, create bool) (*Metadata, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = create
	if topics != nil {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
		for i := range topics {
			request.Topics[i].Topic = &topics[i]
		}
	}
	answer, err := conn.Do(ctx, request)
	if err != nil {
		return nil, err
	}
	m, err := parseMetadata(answer.(*kmsg.MetadataResponse))
	if err != nil {
		return nil, err
	}
	for _, name := range topics {
		if m.Topics[name] == nil {
			return nil, Corrupt("the metadata leaves out topic %q", name)
		}
	}
	return m, nil
}

func parseMetadata(response *kmsg.MetadataResponse) (*Metadata, error) {
	if err := Err(response.ErrorCode, nil); err != nil {
		return nil, err
	}
	m := &Metadata{ClusterID: OrEmpty(response.ClusterID), Controller: response.ControllerID, Brokers: map[int32]Broker{}, Topics: map[string]*Topic{}}
	for _, b := range response.Brokers {
		m.Brokers[b.NodeID] = Broker{ID: b.NodeID, Addr: address(b.Host, b.Port), Rack: OrEmpty(b.Rack)}
	}
	for _, t := range response.Topics {
		if t.Topic == nil {
			return nil, Corrupt("the metadata has a topic with no name")
		}
		topic := &Topic{Name: *t.Topic, ID: t.TopicID, Internal: t.IsInternal, Err: Err(t.ErrorCode, nil)}
		m.Topics[topic.Name] = topic
		if topic.Err != nil {
			continue
		}
		if len(t.Partitions) == 0 {
			return nil, Corrupt("the metadata gives topic %q no partition", topic.Name)
		}
		topic.Partitions = make([]Partition, len(t.Partitions))
		seen := make([]bool, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(seen) || seen[p.Partition] {
				return nil, Corrupt("the metadata misnumbers the partitions of topic %q", topic.Name)
			}
			seen[p.Partition] = true
			topic.Partitions[p.Partition] = Partition{max(p.Leader, -1), p.LeaderEpoch, p.Replicas, p.ISR, p.OfflineReplicas}
		}
	}
	return m, nil
}
