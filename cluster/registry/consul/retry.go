package consul

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/troupe-mq/troupe/messages/backoff"
)

const (
	firstDelay = 100 * time.Millisecond
	// longestDelay is short because no broker fails over until it has Consul back.
	longestDelay = time.Second
)

// retryDelay is a delay that doubles up to a limit. The zero value starts afresh.
type retryDelay struct {
	delay time.Duration
}

// next takes off up to a quarter at random, so that brokers do not retry in step.
func (b *retryDelay) next(limit time.Duration) time.Duration {
	b.delay = backoff.Next(b.delay, firstDelay, limit)
	return b.delay - rand.N(b.delay/4)
}

// growingTimeout is a timeout that doubles while attempts run out of it. An agent on a slow
// disk works through its changes one by one, abandoned ones too, so attempts at a fixed
// pace would lengthen its queue until none of them could succeed.
type growingTimeout struct {
	least, most, timeout time.Duration
}

func (p *growingTimeout) attempt(ctx context.Context, r *Registry, exchange func(context.Context) error) error {
	p.timeout = max(p.timeout, p.least)
	return r.attempt(ctx, p.timeout, func(ctx context.Context) error {
		err := exchange(ctx)
		if ctx.Err() == nil {
			p.reset()
		} else {
			p.timeout = min(2*p.timeout, p.most)
		}
		return err
	})
}

func (p *growingTimeout) reset() { p.timeout = p.least }
