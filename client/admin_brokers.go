package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// ClusterInfo describes a cluster.
type ClusterInfo struct {
	ID string
	// Controller is a broker's ID, or -1. Kafka with KRaft names a broker at random.
	Controller int32
	// Brokers are the live ones, by ID.
	Brokers []Broker
}

// Cluster describes the cluster. It is also the way to check that one can be reached.
func (a *Admin) Cluster(ctx context.Context) (ClusterInfo, error) {
	m, err := a.metadata(ctx, "describing the cluster")
	if err != nil {
		return ClusterInfo{}, err
	}
	return ClusterInfo{m.ClusterID, m.Controller, brokersOf(m)}, nil
}

// FencedBrokers lists the brokers that the cluster knows of and that are not live, by ID.
// Before Kafka 4 the error is [ErrUnsupported].
func (a *Admin) FencedBrokers(ctx context.Context) (fenced []Broker, err error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	err = askAny(ctx, a, "listing the brokers", &cluster.WithOptions{Request: request, Min: 2}, nil, func(response *kmsg.DescribeClusterResponse) error {
		if err := cluster.Err(response.ErrorCode, response.ErrorMessage); err != nil {
			return err
		}
		for _, b := range response.Brokers {
			if b.IsFenced {
				fenced = append(fenced, Broker{ID: b.NodeID, Addr: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Rack: cluster.OrEmpty(b.Rack)})
			}
		}
		return nil
	})
	slices.SortFunc(fenced, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return fenced, err
}

// LogDir is one of a broker's data folders.
type LogDir struct {
	Broker int32
	Path   string
	// TotalBytes and UsableBytes are those of the folder's volume, or -1 if the broker does not say.
	TotalBytes, UsableBytes int64
	Replicas                map[TopicPartition]ReplicaLog
	// Err says why nothing else is known: the folder has failed, or its broker did not answer.
	Err error
}

// ReplicaLog is one broker's copy of a partition.
type ReplicaLog struct {
	Bytes int64
	// Lag is how far the copy's end is behind the high watermark that its broker knows of.
	Lag int64
}

// LogDirs describes the data folders of the live brokers, in order of broker, with their
// replicas of the topics, or of all topics if none is named. Each broker is asked once, so
// that one which is failing does not keep the answers of the others from the caller.
func (a *Admin) LogDirs(ctx context.Context, topics ...string) ([]LogDir, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	m, err := a.metadata(ctx, "describing the data folders", topics...)
	if err != nil {
		return nil, err
	}
	var wanted []kmsg.DescribeLogDirsRequestTopic
	for _, name := range topics {
		topic := kmsg.DescribeLogDirsRequestTopic{Topic: name}
		for i := range m.Topics[name].Partitions {
			topic.Partitions = append(topic.Partitions, int32(i))
		}
		wanted = append(wanted, topic)
	}
	ctx, cancel = withStepTimeout(ctx)
	defer cancel()
	return slices.Concat(fanOut(slices.Sorted(maps.Keys(m.Brokers)), func(id int32) []LogDir { return a.logDirsOf(ctx, m, id, wanted) })...), nil
}

func (a *Admin) logDirsOf(ctx context.Context, m *cluster.Metadata, id int32, topics []kmsg.DescribeLogDirsRequestTopic) (dirs []LogDir) {
	err := askBroker(ctx, a, m, id, &kmsg.DescribeLogDirsRequest{Topics: topics}, func(r *kmsg.DescribeLogDirsResponse) error {
		for _, d := range r.Dirs {
			dir := LogDir{id, d.Dir, d.TotalBytes, d.UsableBytes, map[TopicPartition]ReplicaLog{}, cluster.Err(d.ErrorCode, nil)}
			for _, t := range d.Topics {
				for _, p := range t.Partitions {
					if !p.IsFuture {
						dir.Replicas[TopicPartition{t.Topic, p.Partition}] = ReplicaLog{p.Size, p.OffsetLag}
					}
				}
			}
			dirs = append(dirs, dir)
		}
		return cluster.Err(r.ErrorCode, nil)
	})
	if err != nil {
		return []LogDir{{Broker: id, TotalBytes: -1, UsableBytes: -1, Err: fmt.Errorf("describing the data folders of broker %d: %w", id, err)}}
	}
	return dirs
}
