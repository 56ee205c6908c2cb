package consul

import (
	"context"
	"time"
)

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
