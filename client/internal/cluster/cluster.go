// Package cluster is how the SDK reaches brokers: pipelined connections, version
// negotiation, the metadata cache, coordinator lookup and retries.
//
// This package is the SDK's own and may change in any release.
package cluster

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/client/internal/wakeup"
)

// Config has no defaults: every field must be set, except TLS and Credentials.
type Config struct {
	// Seeds returns addresses to try when no known broker answers.
	Seeds       func(context.Context) ([]string, error)
	Dial        func(ctx context.Context, network, address string) (net.Conn, error)
	ClientID    string
	Logger      *slog.Logger
	TLS         *tls.Config
	Credentials *Credentials

	DialTimeout, RequestTimeout time.Duration
	MinBackoff, MaxBackoff      time.Duration
	MetadataMaxAge              time.Duration
	MaxResponseBytes            int
}

// Cluster holds what a client knows about one cluster. It is safe for concurrent use.
type Cluster struct {
	config        Config
	ctx           context.Context
	cancel        context.CancelFunc
	refresher     sync.WaitGroup
	refreshNeeded wakeup.Signal
	shared        *Pool
	metadata      atomic.Pointer[Metadata]

	mu sync.Mutex
	// tracked holds the topics to keep fresh, and whether the next refresh may create each.
	tracked      map[string]bool
	coordinators map[coordinatorKey]Broker
	// failed holds when each address last failed, unless it has connected since.
	failed map[string]time.Time
}

// New does no I/O. The first request connects.
func New(config Config) *Cluster {
	c := &Cluster{
		config:        config,
		refreshNeeded: wakeup.New(),
		tracked:       map[string]bool{},
		coordinators:  map[coordinatorKey]Broker{},
		failed:        map[string]time.Time{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.metadata.Store(&Metadata{Controller: -1, Stale: make(chan struct{})})
	c.shared = c.NewPool()
	c.refresher.Go(c.refreshLoop)
	return c
}

// Context ends when the cluster is closed.
func (c *Cluster) Context() context.Context { return c.ctx }

// Shared returns the pool for requests that a broker answers promptly.
func (c *Cluster) Shared() *Pool { return c.shared }

// Close fails all requests and waits for the cluster's own goroutines.
func (c *Cluster) Close() {
	c.cancel()
	c.shared.Close()
	c.refresher.Wait()
}

// failureMemory is how long an address is avoided after it has failed.
const failureMemory = 5 * time.Minute

func (c *Cluster) noteFailure(addr string) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.failed, func(_ string, at time.Time) bool { return now.Sub(at) > failureMemory })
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
