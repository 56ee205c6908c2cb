package cluster

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kind is what a coordinator coordinates.
type Kind int8

// The kinds, by their numbers in FindCoordinator.
const (
	Group Kind = iota
	Transaction
)

// maxCoordinators bounds the cache, which a tool that walks all groups would grow.
const maxCoordinators = 4096

type coordinatorKey struct {
	kind Kind
	name string
}

// AskCoordinator sends a request to the coordinator of a group or a transactional ID, once. If a response
// comes, it is returned together with the error that check finds in it.
func AskCoordinator[R kmsg.Response](ctx context.Context, p *Pool, kind Kind, name string, request kmsg.Request, check func(R) error) (R, error) {
	var response R
	conn, err := p.CoordinatorConn(ctx, kind, name)
	if err != nil {
		return response, err
	}
	answer, err := conn.Do(ctx, request)
	if err == nil {
		response = answer.(R)
		err = check(response)
	}
	if answer == nil || IsAny(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
		p.cluster.ForgetCoordinator(kind, name)
	}
	return response, err
}

// CoordinatorConn returns the connection to a coordinator, which it looks up if need be.
func (p *Pool) CoordinatorConn(ctx context.Context, kind Kind, name string) (*Conn, error) {
	broker, err := p.cluster.findCoordinator(ctx, coordinatorKey{kind, name})
	if err != nil {
		return nil, err
	}
	conn, err := p.To(ctx, broker)
	if err != nil {
		p.cluster.ForgetCoordinator(kind, name)
	}
	return conn, err
}

// ForgetCoordinator makes the next request look the coordinator up again.
func (c *Cluster) ForgetCoordinator(kind Kind, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.coordinators, coordinatorKey{kind, name})
}

func (c *Cluster) findCoordinator(ctx context.Context, key coordinatorKey) (Broker, error) {
	c.mu.Lock()
	broker, ok := c.coordinators[key]
	c.mu.Unlock()
	if ok {
		return broker, nil
	}
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKey = int8(key.kind), key.name
	answer, err := c.shared.Any(ctx, request)
	if err != nil {
		return Broker{}, err
	}
	response := answer.(*kmsg.FindCoordinatorResponse)
	if err := Err(response.ErrorCode, response.ErrorMessage); err != nil {
		return Broker{}, fmt.Errorf("finding the coordinator of %q: %w", key.name, err)
	}
	broker = Broker{ID: response.NodeID, Addr: address(response.Host, response.Port)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.coordinators) >= maxCoordinators {
		clear(c.coordinators)
	}
	c.coordinators[key] = broker
	return broker, nil
}

// FlattenOffsetFetch copies the one group of a response of version 8 or later into the fields that earlier
// versions use, so that callers read a single layout.
func FlattenOffsetFetch(r *kmsg.OffsetFetchResponse) error {
	if r.Version >= 8 && len(r.Groups) != 1 {
		return Corrupt("%d groups answer a request for the offsets of one", len(r.Groups))
	}
	for _, group := range r.Groups {
		r.ErrorCode = group.ErrorCode
		for _, t := range group.Topics {
			topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
			}
			r.Topics = append(r.Topics, topic)
		}
	}
	return Err(r.ErrorCode, nil)
}
