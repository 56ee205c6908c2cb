package process

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// startPoll is how often StartGroup checks whether the brokers see each other.
const startPoll = time.Millisecond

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
		if AllActive(group) {
			return group, nil
		}
		time.Sleep(startPoll)
	}
	return nil, errors.Join(context.Cause(ctx), StopGroup(group, Halt))
}

// AllActive reports whether each broker sees the current incarnation of
// every one of them as active. Until then a new topic might get too few replicas.
func AllActive(group []*Server) bool {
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

// StopGroup stops brokers together. It skips nil ones.
func StopGroup(group []*Server, mode StopMode) error {
	group = slices.DeleteFunc(slices.Clone(group), func(s *Server) bool { return s == nil })
	for _, s := range group {
		s.beginStop(mode, nil)
	}
	var errs []error
	for _, s := range group {
		errs = append(errs, s.Wait())
	}
	return errors.Join(errs...)
}
