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
// A call retries until its context's deadline, or for Config.AdminTimeout if there is none. If a connection
// breaks during a change, the retry may find the change already made, and report for example that the topic
// exists. A change reaches the other brokers shortly after its call returns.
type Admin struct {
	cluster *cluster.Cluster
	client  *Client
}

// Admin returns the client's admin, which needs no closing.
func (c *Client) Admin() *Admin { return &Admin{c.cluster, c} }

func (a *Admin) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, a.client.config.AdminTimeout)
}

// withStepTimeout gives an optional step a third of the time that is left, so that a broker which never
// answers leaves time for the other steps. ctx must have a deadline.
func withStepTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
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
				return cluster.Permanent(err)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// askAny sends a request that any broker answers or forwards to the controller, and has check read each
// response. timeout, if not nil, points to the request's own timeout field.
func askAny[R kmsg.Response](ctx context.Context, a *Admin, what string, request kmsg.Request, timeout *int32, check func(R) error) error {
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
		err = check(answer.(R))
		direct = errors.Is(err, kerr.NotController)
		return err
	})
}

// Do sends a request for which Admin has no method. It must be of a kind that any broker answers or forwards
// to the controller. Do chooses the version, and calls check with each response. If check returns an error
// that package kerr considers retriable, the request is sent again.
func (a *Admin) Do(ctx context.Context, request kmsg.Request, check func(kmsg.Response) error) error {
	return askAny(ctx, a, kmsg.NameForKey(request.Key()), request, nil, check)
}

// controllerConn returns a connection to any broker, since brokers forward. With direct, it prefers the
// controller.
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

// askBroker sends a request to one of m's brokers, once, and has check read the response.
func askBroker[R kmsg.Response](ctx context.Context, a *Admin, m *cluster.Metadata, id int32, request kmsg.Request, check func(R) error) error {
	broker, ok := m.Brokers[id]
	if !ok {
		return fmt.Errorf("broker %d: %w", id, kerr.BrokerNotAvailable)
	}
	conn, err := a.cluster.Shared().To(ctx, broker)
	if err != nil {
		return err
	}
	answer, err := conn.Do(ctx, request)
	if err != nil {
		return err
	}
	return check(answer.(R))
}

// listFromAll gathers what list finds on each live broker. After a retriable failure it starts over.
func listFromAll[T any](ctx context.Context, a *Admin, what string, list func(context.Context, *cluster.Metadata, int32) ([]T, error)) (all []T, err error) {
	err = a.retry(ctx, what, func(ctx context.Context) error {
		m, err := a.describe(ctx, nil)
		if err != nil {
			return err
		}
		var found []T
		for id := range m.Brokers {
			some, err := list(ctx, m, id)
			if err != nil {
				return err
			}
			found = append(found, some...)
		}
		all = found
		return nil
	})
	return all, err
}

// checkOnly checks the single result of a request about one thing.
func checkOnly[T any](entries []T, check func(T) error) error {
	if len(entries) != 1 {
		return cluster.Corrupt("%d results answer a request about one thing", len(entries))
	}
	return check(entries[0])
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
