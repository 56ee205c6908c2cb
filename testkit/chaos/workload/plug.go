package workload

import (
	"context"
	"errors"
	"net"
)

var errUnplugged = errors.New("this client is playing dead")

// plug lets a client in this process die as another process would: its connections
// close, and it says no goodbye.
type plug struct {
	next  DialFunc
	power context.Context
	pull  context.CancelFunc
}

func newPlug(dial DialFunc) *plug {
	p := &plug{next: dial}
	p.power, p.pull = context.WithCancel(context.Background())
	return p
}

func (p *plug) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if p.power.Err() != nil {
		return nil, errUnplugged
	}
	conn, err := p.next(ctx, network, address)
	if err == nil {
		context.AfterFunc(p.power, func() { _ = conn.Close() })
	}
	return conn, err
}
