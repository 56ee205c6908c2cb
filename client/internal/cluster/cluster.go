// Package cluster is how the SDK reaches brokers: pipelined connections, version
// negotiation, the metadata cache, coordinator lookup and retries.
//
// This package is the SDK's own and may change in any release.
package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Config has no defaults: every field must be set, but for TLS and Account.
type Config struct {
	// Seeds gives addresses to try when no known broker answers.
	Seeds    func(context.Context) ([]string, error)
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	ClientID string
	Logger   *slog.Logger
	TLS      *tls.Config
	Account  *Account

	DialTimeout, RequestTimeout time.Duration
	MinBackoff, MaxBackoff      time.Duration
	MetadataMaxAge              time.Duration
	MaxResponseBytes            int
}

// Cluster is a client's knowledge of one cluster. It is safe for concurrent use.
type Cluster struct {
	config Config
	ctx    context.Context
	cancel context.CancelFunc
	// refreshed is closed when the refreshing goroutine has ended.
	refreshed chan struct{}
	nudge     chan struct{}
	shared    *Pool
	metadata  atomic.Pointer[Metadata]

	mu    sync.Mutex
	pools map[*Pool]struct{}
	// tracked holds the topics to keep fresh, and whether the next refresh may create each.
	tracked      map[string]bool
	coordinators map[coordinatorKey]Broker
	// failed holds when each address last failed, unless it has connected since.
	failed map[string]time.Time
}

// New does no I/O. The first request connects.
func New(config Config) *Cluster {
	c := &Cluster{
		config:       config,
		refreshed:    make(chan struct{}),
		nudge:        make(chan struct{}, 1),
		pools:        map[*Pool]struct{}{},
		tracked:      map[string]bool{},
		coordinators: map[coordinatorKey]Broker{},
		failed:       map[string]time.Time{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.metadata.Store(&Metadata{Controller: -1, Stale: make(chan struct{})})
	c.shared = c.NewPool()
	go c.keepFresh(c.NewPool())
	return c
}

// Context ends when the cluster is closed.
func (c *Cluster) Context() context.Context { return c.ctx }

// Shared gives the pool for requests that a broker answers promptly.
func (c *Cluster) Shared() *Pool { return c.shared }

// Close fails all requests, closes all pools and waits for their goroutines.
func (c *Cluster) Close() {
	c.cancel()
	c.mu.Lock()
	pools := c.pools
	c.pools = map[*Pool]struct{}{}
	c.mu.Unlock()
	for pool := range pools {
		pool.Close()
	}
	<-c.refreshed
}

// failureMemory is how long a failure counts against an address.
const failureMemory = 5 * time.Minute

func (c *Cluster) noteFailure(addr string) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	for other, at := range c.failed {
		if now.Sub(at) > failureMemory {
			delete(c.failed, other)
		}
	}
	c.failed[addr] = now
}

func (c *Cluster) noteSuccess(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.failed, addr)
}

func (c *Cluster) lastFailure(addr string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failed[addr]
}

// RequestTimeout is how long a broker may take over a request.
func (c *Cluster) RequestTimeout() time.Duration { return c.config.RequestTimeout }
