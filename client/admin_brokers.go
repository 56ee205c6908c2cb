package client

import (
	"cmp"
	"context"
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
