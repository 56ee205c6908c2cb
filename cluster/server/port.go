package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"
)

// acceptPause is the rest after a failed accept, which mostly means that the
// process is out of file descriptors.
const acceptPause = 100 * time.Millisecond

// port is a listening socket and the connections that it has accepted.
type port struct {
	listener net.Listener
	// bound has the host as it was given, and the real port.
	bound address
	// closing tells connections to finish what they have begun; severed cuts them off.
	closing, severed context.Context
	finish, sever    context.CancelFunc
	running          sync.WaitGroup
}

// listen opens a port for a use that flag configures.
func listen(ctx context.Context, at address, use, flag string) (*port, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", at.String())
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, fmt.Errorf("cannot listen for %s on %s (%w): choose another address with %s", use, at, err, flag)
	}
	p := &port{listener: listener, bound: address{at.host, int32(listener.Addr().(*net.TCPAddr).Port)}}
	p.severed, p.sever = context.WithCancel(context.Background())
	p.closing, p.finish = context.WithCancel(p.severed)
	return p, nil
}

func (p *port) loopback() bool { return p.listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

// serve hands each connection to handle, which must close it soon after ctx ends.
func (p *port) serve(log *slog.Logger, handle func(ctx context.Context, conn net.Conn)) {
	p.running.Go(func() {
		for failing := false; ; {
			conn, err := p.listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				if !failing {
					log.Warn("cannot accept connections for now", "address", p.bound.String(), "error", err)
				}
				failing = true
				time.Sleep(acceptPause)
				continue
			}
			failing = false
			p.running.Go(func() {
				defer context.AfterFunc(p.severed, func() { _ = conn.Close() })()
				handle(p.closing, conn)
			})
		}
	})
}

// shut stops accepting and ends the connections, without waiting for them.
func (p *port) shut(abruptly bool) {
	// The socket is gone whatever Close reports, and it may have been closed before.
	_ = p.listener.Close()
	if abruptly {
		p.sever()
	}
	p.finish()
}
