package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Pool holds at most one connection to each address. A broker serves a connection's
// requests one at a time, so whoever sends slow requests needs a pool of its own.
type Pool struct {
	cluster *Cluster
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	dials map[string]*dial
}

// dial is an attempt to connect and, if it succeeds, the connection.
type dial struct {
	// ready is closed once conn or err is set.
	ready chan struct{}
	conn  *Conn
	err   error
}

func (d *dial) finished() bool {
	select {
	case <-d.ready:
		return true
	default:
		return false
	}
}

// NewPool returns an empty pool, which its owner must close. Closing the cluster fails its requests.
func (c *Cluster) NewPool() *Pool {
	p := &Pool{cluster: c, dials: map[string]*dial{}}
	p.ctx, p.cancel = context.WithCancel(c.ctx)
	return p
}

// Close fails the pool's requests with [ErrClosed] and waits for its goroutines.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
}

// Do sends a request to one broker, once.
func (p *Pool) Do(ctx context.Context, broker int32, request kmsg.Request) (kmsg.Response, error) {
	conn, err := p.Conn(ctx, broker)
	if err != nil {
		return nil, err
	}
	return conn.Do(ctx, request)
}

// Any sends a request to the least loaded broker, once.
func (p *Pool) Any(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	conn, err := p.AnyConn(ctx)
	if err != nil {
		return nil, err
	}
	return conn.Do(ctx, request)
}

// Conn returns the connection to a broker that the cached metadata names.
func (p *Pool) Conn(ctx context.Context, broker int32) (*Conn, error) {
	b, ok := p.cluster.Metadata().Brokers[broker]
	if !ok {
		p.cluster.Refresh()
		return nil, fmt.Errorf("%w: broker %d is not among the live ones: %w", ErrUnreachable, broker, kerr.BrokerNotAvailable)
	}
	return p.To(ctx, b)
}

// To returns the connection to a broker whose address the cluster has advertised.
func (p *Pool) To(ctx context.Context, b Broker) (*Conn, error) {
	conn, err := p.connect(ctx, b.Addr)
	if errors.Is(err, ErrUnreachable) {
		p.cluster.Refresh()
		return nil, fmt.Errorf("broker %d: %w: %w", b.ID, err, ErrAdvertised)
	}
	return conn, err
}

// Disconnect ends the pool's open connections. Later requests make new ones.
func (p *Pool) Disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.dials {
		if d.finished() && d.err == nil {
			d.conn.Disconnect()
		}
	}
}

// AnyConn returns a connection to the least loaded broker that has not just failed.
// When there is none it starts again from the seeds.
func (p *Pool) AnyConn(ctx context.Context) (*Conn, error) {
	var known []string
	for _, b := range p.cluster.Metadata().Brokers {
		if p.cluster.lastFailure(b.Addr).IsZero() {
			known = append(known, b.Addr)
		}
	}
	conn, err := p.connectAny(ctx, known)
	if conn != nil || ctx.Err() != nil || errors.Is(err, ErrClosed) {
		return conn, cmp.Or(err, ctx.Err())
	}
	lookup, cancel := context.WithTimeout(ctx, p.cluster.config.DialTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	seeds, seedErr := p.cluster.config.Seeds(lookup)
	if seedErr == nil && len(seeds) == 0 {
		seedErr = errors.New("it knows no broker")
	}
	// Brokers that failed earlier get another chance, since the seeds may be gone for good.
	all := slices.Clone(seeds)
	for _, b := range p.cluster.Metadata().Brokers {
		if !slices.Contains(known, b.Addr) && !slices.Contains(all, b.Addr) {
			all = append(all, b.Addr)
		}
	}
	conn, err = p.connectAny(ctx, all)
	if conn == nil && seedErr != nil {
		if p.ctx.Err() != nil {
			return nil, ErrClosed
		}
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: discovery: %w", ErrUnreachable, seedErr))
	}
	return conn, err
}

// connectAny tries the addresses, the least loaded of those that have not failed first. With no addresses it
// returns nil, nil.
func (p *Pool) connectAny(ctx context.Context, addrs []string) (conn *Conn, err error) {
	type candidate struct {
		addr   string
		failed time.Time
		cost   int
	}
	candidates := make([]candidate, len(addrs))
	for i, j := range rand.Perm(len(addrs)) {
		// Connecting costs more than an idle connection and less than a busy one.
		candidates[i] = candidate{addrs[j], p.cluster.lastFailure(addrs[j]), 1}
		if open := p.open(addrs[j]); open != nil {
			candidates[i].cost = 2 * open.inFlight()
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(a.failed.Compare(b.failed), a.cost-b.cost) })
	for _, c := range candidates {
		conn, err = p.connect(ctx, c.addr)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrClosed) {
			break
		}
	}
	return conn, err
}

func (p *Pool) open(addr string) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d := p.dials[addr]; d != nil && d.finished() && d.err == nil && d.conn.Err() == nil {
		return d.conn
	}
	return nil
}

// connect waits for the attempt that is under way, or starts one. The attempt does not run under ctx, so one
// caller that gives up does not fail the others.
func (p *Pool) connect(ctx context.Context, addr string) (*Conn, error) {
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return nil, ErrClosed
	}
	d := p.dials[addr]
	if d == nil || d.finished() && (d.err != nil || d.conn.Err() != nil) {
		d = &dial{ready: make(chan struct{})}
		p.dials[addr] = d
		p.running.Go(func() { p.serve(addr, d) })
	}
	p.mu.Unlock()
	select {
	case <-d.ready:
		return d.conn, d.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// serve makes a connection and reads it to its end.
func (p *Pool) serve(addr string, d *dial) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dials[addr] == d {
			delete(p.dials, addr)
		}
	}()
	config := &p.cluster.config
	ctx, cancel := context.WithTimeout(p.ctx, config.DialTimeout)
	defer cancel()
	socket, err := config.dial(ctx, addr)
	if err != nil {
		p.finishDial(addr, d, nil, err)
		return
	}
	conn := &Conn{
		cluster: p.cluster, addr: addr, socket: socket, writeLock: make(chan struct{}, 1), ended: make(chan struct{}),
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(config.ClientID)),
	}
	defer context.AfterFunc(p.ctx, func() { conn.fail(ErrClosed) })()
	var handshaking sync.WaitGroup
	handshaking.Go(func() {
		err := conn.handshake(ctx)
		if err != nil {
			conn.fail(conn.disconnected(err))
		}
		p.finishDial(addr, d, conn, err)
	})
	conn.read()
	handshaking.Wait()
}

func (p *Pool) finishDial(addr string, d *dial, conn *Conn, err error) {
	defer close(d.ready)
	switch {
	case p.ctx.Err() != nil:
		d.err = ErrClosed
		return
	case err == nil:
		d.conn = conn
		p.cluster.noteSuccess(addr)
		return
	case IsAny(err, ErrCorrupt, ErrUnsupported, ErrSignIn, ErrTLS):
		d.err = err
	default:
		// The cause is not wrapped, or errors.Is would take the dial's timeout for the caller's deadline.
		d.err = fmt.Errorf("%w at %s (%s)", ErrUnreachable, addr, err.Error())
	}
	p.cluster.noteFailure(addr)
	p.cluster.config.Logger.Debug("could not connect", "address", addr, "error", err)
}

// ErrTLS means that the client did not trust a broker's certificate, or the
// broker the client's, or that a broker speaks TLS and the client does not.
var ErrTLS = errors.New("no TLS connection")

// dial connects, inside TLS if the config asks for it.
func (c *Config) dial(ctx context.Context, addr string) (net.Conn, error) {
	socket, err := c.Dial(ctx, "tcp", addr)
	if err != nil || c.TLS == nil {
		return socket, err
	}
	config := c.TLS.Clone()
	config.DynamicRecordSizingDisabled = true // a broker needs the whole request anyway
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // it has just been dialed
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = socket.Close() // nothing was sent that could be lost
		if refusal := certificateError(addr, err); refusal != nil {
			return nil, refusal
		}
		return nil, fmt.Errorf("TLS handshake: %w; does that listener speak TLS?", err)
	}
	return tlsSocket{secured}, nil
}

// tlsSocket closes without sending close_notify, which can block for seconds on a broker that does not read.
// Every frame states its length, so truncation is still noticed.
type tlsSocket struct{ *tls.Conn }

func (s tlsSocket) Close() error { return s.NetConn().Close() }

// certificateAlerts are how a server turns down a client's certificate, or the lack of one.
var certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 116}

// certificateError returns nil unless cause is about a certificate.
func certificateError(addr string, cause error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		return fmt.Errorf("%w: the client does not trust %s: %w", ErrTLS, addr, untrusted.Err)
	}
	if op, ok := errors.AsType[*net.OpError](cause); ok && op.Op == "remote error" {
		for _, alert := range certificateAlerts {
			if op.Err.Error() == alert.Error() { // crypto/tls does not export the type of an alert received
				return fmt.Errorf("%w: %s wants a client certificate that it trusts (%w)", ErrTLS, addr, alert)
			}
		}
	}
	return nil
}
