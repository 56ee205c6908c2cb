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

// FencedBrokers lists the brokers that the cluster knows of and that are not live, by ID.
// Before Kafka 4 the error is [ErrUnsupported].
func (a *Admin) FencedBrokers(ctx context.Context) (fenced []Broker, err error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	err = a.retry(ctx, "listing the brokers", func(ctx context.Context) error {
		answer, err := a.cluster.Shared().Any(ctx, &cluster.Tuned{Request: request, Min: 2})
		if err != nil {
			return err
		}
		response := answer.(*kmsg.DescribeClusterResponse)
		if err := cluster.Err(response.ErrorCode, response.ErrorMessage); err != nil {
			return err
		}
		for _, b := range response.Brokers {
			if b.IsFenced {
				fenced = append(fenced, Broker{ID: b.NodeID, Addr: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Rack: orEmpty(b.Rack)})
			}
		}
		return nil
	})
	slices.SortFunc(fenced, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	return fenced, err
}
