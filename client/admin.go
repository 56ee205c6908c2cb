package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Admin inspects and changes a cluster. It is safe for concurrent use.
//
// A call retries until its context's deadline, or for Config.AdminTimeout if there is none.
// If a connection breaks under a change, the retry may find the change made, and say for
// instance that the topic already exists. A change reaches the other brokers a moment
// after its call returns.
type Admin struct {
	cluster *cluster.Cluster
	client  *Client
}

// Admin gives the client's admin, which needs no closing.
func (c *Client) Admin() *Admin { return &Admin{c.cluster, c} }

func (a *Admin) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, a.client.config.AdminTimeout)
}

// withShare bounds a step that the call can do without, so that a broker which never
// answers leaves time for the other steps. ctx must have a deadline.
func withShare(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, time.Until(deadline)/3)
}

// retry runs try until it succeeds or fails for good. what names the call in its error.
func (a *Admin) retry(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	var unknownSince time.Time
	err := a.cluster.Retry(ctx, func() error {
		err := try(ctx)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			// A topic that has just been made takes a moment to be known everywhere.
			unknownSince = cmp.Or(unknownSince, time.Now())
			if time.Since(unknownSince) > time.Second {
				return cluster.Final(err)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// change sends a request that the controller decides, and has judge read the answer.
// timeout is the request's own field for how long the broker may take.
func change[R kmsg.Response](ctx context.Context, a *Admin, what string, request kmsg.Request, timeout *int32, judge func(R) error) error {
	direct := false
	return a.retry(ctx, what, func(ctx context.Context) error {
		conn, err := a.controllerConn(ctx, direct)
		if err != nil {
			return err
		}
		deadline, _ := ctx.Deadline()
		wait := max(time.Until(deadline), time.Millisecond)
		if timeout != nil {
			*timeout = cluster.Millis(min(wait, a.cluster.RequestTimeout()/10*9))
		}
		answer, err := conn.Do(ctx, request)
		if err != nil {
			return err
		}
		err = judge(answer.(R))
		direct = errors.Is(err, kerr.NotController)
		return err
	})
}

// controllerConn gives any broker, since brokers forward, unless one has just declined to.
func (a *Admin) controllerConn(ctx context.Context, direct bool) (*cluster.Conn, error) {
	if direct {
		m, err := a.cluster.Describe(ctx, []string{})
		if err != nil {
			return nil, err
		}
		if controller, ok := m.Brokers[m.Controller]; ok {
			return a.cluster.Shared().To(ctx, controller)
		}
	}
	return a.cluster.Shared().AnyConn(ctx)
}

func (a *Admin) askBroker(ctx context.Context, m *cluster.Metadata, id int32, request kmsg.Request) (kmsg.Response, error) {
	broker, ok := m.Brokers[id]
	if !ok {
		return nil, fmt.Errorf("broker %d: %w", id, kerr.BrokerNotAvailable)
	}
	conn, err := a.cluster.Shared().To(ctx, broker)
	if err != nil {
		return nil, err
	}
	return conn.Do(ctx, request)
}

// sole judges the one entry that answers a request about one thing.
func sole[T any](entries []T, judge func(T) error) error {
	if len(entries) != 1 {
		return cluster.Corrupt("%d results answer a request about one thing", len(entries))
	}
	return judge(entries[0])
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// ClusterInfo describes a cluster.
type ClusterInfo struct {
	ID string
	// Controller is a broker's ID, or -1. Kafka with KRaft names a broker at random.
	Controller int32
	// Brokers are the live ones, by ID.
	Brokers []Broker
}

// Cluster describes the cluster. It is also the way to check that one can be reached.
func (a *Admin) Cluster(ctx context.Context) (info ClusterInfo, err error) {
	err = a.retry(ctx, "describing the cluster", func(ctx context.Context) error {
		m, err := a.cluster.Describe(ctx, []string{})
		if err == nil {
			info = ClusterInfo{m.ClusterID, m.Controller, brokersOf(m)}
		}
		return err
	})
	return info, err
}

// fanOut asks all the brokers at once, so that a slow one does not use up the time of the
// others. The answers are in the order of the brokers.
func fanOut[T any](brokers []int32, ask func(broker int32) T) []T {
	answers := make([]T, len(brokers))
	var asking sync.WaitGroup
	for i, id := range brokers {
		asking.Go(func() { answers[i] = ask(id) })
	}
	asking.Wait()
	return answers
}
