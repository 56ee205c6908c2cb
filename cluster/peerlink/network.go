// Package peerlink carries messages between brokers over TCP.
//
// Every connection starts with a handshake in which the two ends agree on a
// protocol version and prove to each other that they know the cluster's secret.
// The secret itself is never sent. After that a connection is one of two things:
// a stream of multiplexed msgpack calls, or a Kafka connection on which a follower
// fetches. Pings get a call connection of their own, so that a large message
// cannot make a healthy broker look silent.
//
// The handshake decides who may connect. What follows is encrypted and signed only
// inside [TLS], to whose session the proofs are then bound.
//
// This package is the broker's own and may change in any release.
package peerlink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/troupe-mq/troupe/messages/peer"
)

// connectTimeout bounds a dial and its handshake. It is short because a fresh
// attempt finds a healed link sooner than TCP's own backoff would.
const connectTimeout = 3 * time.Second

// refusedOnWindows is WSAECONNREFUSED, which Windows gives in place of ECONNREFUSED.
const refusedOnWindows = syscall.Errno(10061)

var errClosed = errors.New("the peer link is closed")

// DialFunc opens a connection to a peer's address.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the [DialFunc] of a real broker.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Network is the dialing side of the peer link. It implements [peer.Network].
type Network struct {
	secret func() []byte
	dial   DialFunc
	ctx    context.Context // Ends at Close, and every connection with it.
	cancel context.CancelFunc

	mu      sync.Mutex
	callers map[route]*caller
	running sync.WaitGroup // Goroutines are added under mu, and only until ctx ends.
}

// route names one call connection.
type route struct {
	address string
	pings   bool
}

// NewNetwork makes a network that connects when it is first used. secret gives
// the cluster's secret, or nil while that is not known.
func NewNetwork(secret func() []byte, dial DialFunc) *Network {
	n := &Network{secret: secret, dial: dial, callers: make(map[route]*caller)}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

func (n *Network) Call(address string, request peer.Message, timeout time.Duration, reply func(peer.Message, error)) {
	f, err := messageFrame(frameRequest, 0, request)
	if err == nil {
		_, pings := request.(*peer.Ping)
		err = n.start(route{address, pings}, f, timeout, reply)
	}
	if err != nil {
		reply(nil, peerError(address, err))
	}
}

// start puts a call on the route's connection. A caller leaves the map before it
// fails its calls, so holding mu here means that this call cannot be missed.
func (n *Network) start(r route, f frame, timeout time.Duration, reply func(peer.Message, error)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return errClosed
	}
	c := n.callers[r]
	if c == nil {
		c = &caller{address: r.address, out: newSendQueue(), pending: make(map[uint64]pendingCall)}
		c.ctx, c.end = context.WithCancelCause(n.ctx)
		n.callers[r] = c
		n.running.Go(func() {
			err := c.run(n)
			n.mu.Lock()
			delete(n.callers, r)
			n.mu.Unlock()
			c.failAll(err)
		})
	}
	return c.start(f, timeout, reply)
}

func (n *Network) Follow(address string) peer.FetchLink {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &fetchLink{address: address, network: n, next: make(chan fetch, 1)}
	l.ctx, l.cancel = context.WithCancel(n.ctx)
	if n.ctx.Err() == nil {
		n.running.Go(l.run)
	}
	return l
}

// Close fails everything that is under way, and waits for the connections to end.
func (n *Network) Close() {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.running.Wait()
}

// connect gives a connection that has passed the handshake.
func (n *Network) connect(ctx context.Context, address string, p purpose) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := n.dial(ctx, address)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, refusedOnWindows) {
		return nil, peer.ErrRefused
	} else if err != nil {
		return nil, err
	}
	stop := closeWith(ctx, conn)
	secret, err := bindToSession(n.secret(), conn)
	if err == nil {
		err = dialHandshake(conn, supported, secret, p)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		hangUp(conn)
		return nil, fmt.Errorf("handshake: %w", err)
	}
	return conn, nil
}

// closeWith closes conn when ctx ends, unless stop is called first and reports true.
func closeWith(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { hangUp(conn) })
}

// hangUp closes a connection that has nothing more to deliver, so an error from Close is of no interest.
func hangUp(conn net.Conn) { _ = conn.Close() }

func peerError(address string, err error) error { return fmt.Errorf("peer %s: %w", address, err) }
