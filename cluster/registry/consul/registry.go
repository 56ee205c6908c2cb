// Package consul is the registry of a real cluster. It keeps these keys under
// troupe/<cluster>/, each value but a chunk in the form of [registry.EncodeStored]:
//
//	state/head              the cluster's identity and the end of the metadata log
//	state/lock              the controller, held by its broker's session
//	state/members/<node>    a running broker, held by its session
//	state/restore           the latest restore order
//	log/<sequence>          a snapshot (the first) or a delta
//	chunks/<digest>/<n>     the pieces of an entry that is too large for one value
//
// Brokers watch state/ alone, which is small whatever the size of the metadata.
// Each has one session, which has a TTL and no health check, and Consul deletes the
// keys that a session held when it ends.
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
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/textfile"
)

// The services that brokers register, each tagged with the cluster's name.
const (
	BrokerService     = "troupe"
	ControllerService = "troupe-controller"
)

const requestTimeout = 5 * time.Second

var clusterName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Config says which Consul to use. The token, TLS and the rest come from Consul's
// own CONSUL_HTTP_* variables.
type Config struct {
	// Address is the HOST:PORT or URL of an agent, or of a load balancer in front of
	// the servers. Empty means CONSUL_HTTP_ADDR, or else Consul's default.
	Address string
	// Cluster tells apart the clusters that share a Consul. Empty means "troupe".
	Cluster string
	// Logger may be nil.
	Logger *slog.Logger
}

// Registry implements [registry.Registry] for one process.
type Registry struct {
	client    *api.Client
	http      *http.Client
	transport *transport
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
	seen *stateKeys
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
	// Consul's client has read the file too, but takes a byte-order mark for a part of the token.
	if settings.TokenFile != "" {
		text, err := textfile.ReadFile(settings.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("read Consul's token: %w", err)
		}
		settings.Token = cmp.Or(strings.TrimSpace(text), settings.Token)
	}
	r := &Registry{
		client: client, http: settings.HttpClient, address: address, cluster: cluster,
		prefix: "troupe/" + cluster + "/", log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
	}
	r.transport = &transport{next: r.http.Transport, tokenFile: settings.TokenFile, token: settings.Token, log: r.log}
	r.http.Transport = r.transport
	r.ctx, r.close = context.WithCancel(context.Background())
	return r, nil
}

// Close ends the registry's goroutines and connections. It tells Consul nothing,
// so without a Leave the node ID stays claimed until its session runs out.
func (r *Registry) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.close()
	r.work.Wait()
	r.http.CloseIdleConnections()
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
	if err == nil {
		return nil
	}
	failure, inTransit := errors.AsType[*url.Error](err)
	if inTransit {
		err = failure.Err // The rest is the request's URL.
	}
	const quorumAdvice = "its servers may have lost their quorum, or this agent may be cut off from them; see 'consul operator raft list-peers'"
	switch {
	case denied(err):
		return fmt.Errorf("the Consul at %s denies access (%w): set CONSUL_HTTP_TOKEN or CONSUL_HTTP_TOKEN_FILE to a token that may write the keys under %s, sessions, and the services %s and %s",
			r.address, err, r.prefix, BrokerService, ControllerService)
	case limited(err):
		return fmt.Errorf("the Consul at %s turns requests away (%w): check its rate limits, and any load balancer in front of it", r.address, err)
	case statusOf(err) >= http.StatusInternalServerError:
		return fmt.Errorf("the Consul at %s fails (%w): %s", r.address, err, quorumAdvice)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the Consul at %s does not answer (%w): %s", r.address, err, quorumAdvice)
	case inTransit:
		return fmt.Errorf("cannot reach Consul at %s (%w): start its agent, or correct --consul", r.address, err)
	default:
		return fmt.Errorf("the Consul at %s: %w", r.address, err)
	}
}

// list reads the keys under a folder that includes the head. Consul silently leaves out of
// a list what the token may not read. So if the head is missing, list asks for it by name,
// which tells a missing right from an empty registry.
func (r *Registry) list(folder string, options *api.QueryOptions) (api.KVPairs, uint64, error) {
	for {
		pairs, meta, err := r.client.KV().List(r.prefix+folder, options)
		if err != nil {
			return nil, 0, err
		}
		if slices.ContainsFunc(pairs, func(pair *api.KVPair) bool { return pair.Key == r.prefix+headKey }) {
			return pairs, meta.LastIndex, nil
		}
		options = reading(options.Context())
		head, _, err := r.client.KV().Get(r.prefix+headKey, options)
		if head == nil {
			return pairs, meta.LastIndex, err
		}
	}
}

func (r *Registry) SetRestore(order registry.RestoreOrder, reply func(error)) {
	r.request(reply, func(ctx context.Context) error {
		value, err := registry.EncodeStored(order)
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
	if err := registry.DecodeStored(pair.Value, value); err != nil {
		return nil, fmt.Errorf("key %s: %w", pair.Key, err)
	}
	return value, nil
}

// pause waits for d or a wake-up, and reports whether ctx still lasts.
func pause(ctx context.Context, d time.Duration, woken <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-woken:
	}
	return ctx.Err() == nil
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
