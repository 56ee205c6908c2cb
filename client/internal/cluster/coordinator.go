package cluster

import (
	"context"
	"errors"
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

// Coordinator sends a request to the coordinator of a group or a transactional ID,
// once. code picks the error code out of the response. If that is not 0, both the
// response and its error are returned.
func (p *Pool) Coordinator(ctx context.Context, kind Kind, name string, request kmsg.Request, code func(kmsg.Response) int16) (kmsg.Response, error) {
	conn, err := p.CoordinatorConn(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	response, err := conn.Do(ctx, request)
	if err == nil {
		err = Err(code(response), nil)
	}
	if response == nil || errors.Is(err, kerr.NotCoordinator) || errors.Is(err, kerr.CoordinatorNotAvailable) {
		p.cluster.ForgetCoordinator(kind, name)
	}
	return response, err
}

// CoordinatorConn gives the connection to a coordinator, which it looks up if need be.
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
