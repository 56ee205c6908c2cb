package process

import (
	"context"
	"errors"
	"sync"
	"time"
)

// settlePoll is how often a start looks whether brokers have heard of each other.
const settlePoll = time.Millisecond

// StartGroup starts brokers that share a registry, all at once, and returns when
// each knows all the others. After an error none is left running.
func StartGroup(ctx context.Context, configs []Config) ([]*Server, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	group := make([]*Server, len(configs))
	var starting sync.WaitGroup
	for i, config := range configs {
		starting.Go(func() {
			var err error
			if group[i], err = Start(ctx, config); err != nil {
				fail(err)
			}
		})
	}
	starting.Wait()
	for ctx.Err() == nil {
		if Acquainted(group) {
			return group, nil
		}
		time.Sleep(settlePoll)
	}
	return nil, errors.Join(context.Cause(ctx), StopGroup(group, Halt))
}

// Acquainted reports whether each broker sees every one of them, in its present
// life, as active. Until then a new topic might get too few replicas.
func Acquainted(group []*Server) bool {
	for _, s := range group {
		view := s.node.View()
		for _, other := range group {
			b := view.Broker(other.info.NodeID)
			if !b.Active() || b.Incarnation != other.node.View().Incarnation {
				return false
			}
		}
	}
	return true
}

// StopGroup stops brokers together. It passes over nil ones.
func StopGroup(group []*Server, manner Manner) error {
	for _, s := range group {
		if s != nil {
			s.decide(manner, nil)
		}
	}
	var errs []error
	for _, s := range group {
		if s != nil {
			errs = append(errs, s.Wait())
		}
	}
	return errors.Join(errs...)
}
