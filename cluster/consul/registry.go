// Package consul is the registry of a real cluster. It keeps these keys under
// troupe/<cluster>/, each value but a chunk in the form of [messages.EncodeStored]:
//
//	state/head              the cluster's identity and the end of the metadata log
//	state/lock              the controller, held by its broker's session
//	state/members/<node>    a running broker, held by its session
//	state/restore           the latest restore order
//	log/<sequence>          a snapshot (the first) or a delta
//	chunks/<digest>/<n>     the pieces of an entry that is too large for one value
//
// Brokers watch state/ alone, which is small whatever the size of the metadata.
// Each has one session, bound to two health checks of its service "troupe", and
// Consul deletes the keys that a session held when it ends.
//
// This package is the broker's own and may change in any release.
package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages"
)

// The services that brokers register, each tagged with the cluster's name.
const (
	BrokerService     = "troupe"
	ControllerService = "troupe-controller"
)

const (
	requestTimeout = 5 * time.Second
	retryDelay     = 200 * time.Millisecond
)

var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Config says which Consul to use. The token, TLS and the rest come from Consul's
// own CONSUL_HTTP_* variables.
type Config struct {
	// Address is the agent's HOST:PORT or URL. Empty means CONSUL_HTTP_ADDR, or
	// else Consul's default.
	Address string
	// Cluster tells apart the clusters that share a Consul. Empty means "troupe".
	Cluster string
	// Logger may be nil.
	Logger *slog.Logger
}

// Registry implements [messages.Registry] for one process.
type Registry struct {
	client    *api.Client
	transport *http.Transport
	address   string
	cluster   string
	prefix    string
	log       *slog.Logger

	ctx   context.Context //nolint:containedctx // It is the registry's life, which outlasts any call.
	close context.CancelFunc
	work  sync.WaitGroup

	// notifying keeps notices in order. It is taken before mu.
	notifying sync.Mutex

	mu       sync.Mutex
	closed   bool
	watching bool
	watchers []*watcher
	// seen is the last answer to the watch, and nil before the first.
	seen *sighting
	// membership is nil before Join.
	membership *membership
}

// Connect makes a registry. It does not yet talk to Consul.
func Connect(config Config) (*Registry, error) {
	cluster := cmp.Or(config.Cluster, "troupe")
	if !clusterName.MatchString(cluster) {
		return nil, fmt.Errorf("the cluster name %q must be 1 to 63 letters, digits, dots, dashes or underscores, and begin with a letter or digit", cluster)
	}
	settings := api.DefaultConfig()
	settings.Address = cmp.Or(config.Address, settings.Address)
	address := settings.Address
	settings.Transport.MaxIdleConnsPerHost = 8
	client, err := api.NewClient(settings)
	if err != nil {
		return nil, fmt.Errorf("set up the client for Consul at %s: %w", address, err)
	}
	r := &Registry{
		client: client, transport: settings.Transport, address: address, cluster: cluster,
		prefix: "troupe/" + cluster + "/", log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
	}
	r.ctx, r.close = context.WithCancel(context.Background())
	return r, nil
}

// Close ends the registry's goroutines and connections. It tells Consul nothing,
// so without a Leave the node ID stays claimed until a health check fails.
func (r *Registry) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.close()
	r.work.Wait()
	r.transport.CloseIdleConnections()
}

// background runs f on a goroutine that Close waits for. After Close every
// request fails at once, so f may run on the caller's.
func (r *Registry) background(f func()) {
	r.mu.Lock()
	closed := r.closed
	if !closed {
		r.work.Go(f)
	}
	r.mu.Unlock()
	if closed {
		r.close()
		f()
	}
}

// request runs one exchange with Consul in the background.
func (r *Registry) request(reply func(error), exchange func(ctx context.Context) error) {
	r.background(func() { reply(r.attempt(r.ctx, requestTimeout, exchange)) })
}

func (r *Registry) attempt(ctx context.Context, timeout time.Duration, exchange func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return r.explain(exchange(ctx))
}

// explain turns an error of Consul's client into a line that says what to do.
func (r *Registry) explain(err error) error {
	var (
		transport *url.Error
		status    api.StatusError
	)
	switch {
	case err == nil:
		return nil
	case errors.As(err, &transport):
		return fmt.Errorf("cannot reach Consul at %s (%w): start its agent, or correct --consul", r.address, transport.Err)
	case errors.As(err, &status) && status.Code == http.StatusForbidden:
		return fmt.Errorf("the Consul at %s denies access (%w): set CONSUL_HTTP_TOKEN to a token that may write the keys under %s, sessions, and the services %s and %s",
			r.address, err, r.prefix, BrokerService, ControllerService)
	default:
		return fmt.Errorf("the Consul at %s: %w", r.address, err)
	}
}

// SetRestore implements [messages.Registry].
func (r *Registry) SetRestore(order messages.RestoreOrder, reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
		value, err := messages.EncodeStored(order)
		if err != nil {
			return err
		}
		_, err = r.client.KV().Put(&api.KVPair{Key: r.prefix + restoreKey, Value: value}, writing(ctx))
		return err
	})
}

func reading(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

func writing(ctx context.Context) *api.WriteOptions { return (&api.WriteOptions{}).WithContext(ctx) }

// decode reads a key's value, and names the key if it cannot.
func decode[T any](pair *api.KVPair) (*T, error) {
	value := new(T)
	if err := messages.DecodeStored(pair.Value, value); err != nil {
		return nil, fmt.Errorf("key %s: %w", pair.Key, err)
	}
	return value, nil
}

// pause waits for d or a nudge, and reports whether ctx still lasts.
func pause(ctx context.Context, d time.Duration, nudged <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-nudged:
	}
	return ctx.Err() == nil
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
