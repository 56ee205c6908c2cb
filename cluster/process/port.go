package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"
)

// acceptPause is the pause after a failed accept, which mostly means that the
// process is out of file descriptors.
const acceptPause = 100 * time.Millisecond

// port is a listening socket and the connections that it has accepted.
type port struct {
	listener net.Listener
	// bound has the host as it was given, and the real port.
	bound address
	// closing tells connections to finish what they have begun.
	closing context.Context
	finish  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	conns map[net.Conn]struct{} // nil once the port is aborted.
}

// listen opens a port. Its error names what the port is for, and the flag that sets it.
func listen(ctx context.Context, at address, use, flag string) (*port, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", at.String())
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, fmt.Errorf("cannot listen for %s on %s (%w): choose another address with %s", use, at, err, flag)
	}
	p := &port{listener: listener, bound: address{at.host, int32(listener.Addr().(*net.TCPAddr).Port)}, conns: make(map[net.Conn]struct{})}
	p.closing, p.finish = context.WithCancel(context.Background())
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
			p.start(conn, handle)
		}
	})
}

func (p *port) start(conn net.Conn, handle func(context.Context, net.Conn)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		closeSocket(conn)
		return
	}
	p.conns[conn] = struct{}{}
	p.running.Go(func() {
		handle(p.closing, conn)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	})
}

// shutdown stops accepting, and asks the connections to finish. Like abort and wait, it
// may be called twice, and on a nil port.
func (p *port) shutdown() {
	if p != nil {
		closeSocket(p.listener)
		p.finish()
	}
}

// abort is shutdown that also closes the connections, so no byte is sent once it has returned.
func (p *port) abort() {
	if p == nil {
		return
	}
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	for conn := range conns {
		closeSocket(conn)
	}
	p.shutdown()
}

func (p *port) wait() {
	if p != nil {
		p.running.Wait()
	}
}

// closeSocket ignores the error, since the socket is gone whatever Close reports.
func closeSocket(socket io.Closer) { _ = socket.Close() }
