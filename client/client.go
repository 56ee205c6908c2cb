// Package client is a Go client for Troupe, and for any other broker that speaks
// Kafka's protocol.
//
// A [Client] holds the connections and the metadata of a cluster. Producers, consumers and the [Admin] are
// created from it and share them:
//
//	c, err := client.New(client.Config{Brokers: []string{"localhost:9092"}})
//	...
//	defer c.Close(context.Background())
//	p, err := client.NewProducer(c, client.ProducerConfig[string, string]{})
//	...
//	result, err := p.Send(ctx, client.Record[string, string]{Topic: "orders", Key: "ada", Value: "tea"})
//
// The zero value of every setting is a safe default. Use field names in struct literals, since later releases
// add fields. An error from a broker wraps the matching error of package [github.com/twmb/franz-go/pkg/kerr],
// so it can be tested with [errors.Is].
//
// This package's API is stable.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/share"
)

// Discovery finds brokers. A client calls it to bootstrap, and again whenever none of the brokers that it
// knows answers. Package discovery has an implementation for Consul.
type Discovery interface {
	// Brokers returns HOST:PORT addresses. It may be called concurrently.
	Brokers(ctx context.Context) ([]string, error)
}

// Config says how to reach a cluster.
type Config struct {
	// Brokers are HOST:PORT addresses, of which one must answer. The client learns the
	// rest of the cluster from it. The default is localhost:9092.
	Brokers []string
	// Discovery takes the place of Brokers, for a cluster whose addresses change.
	Discovery Discovery
	// TLS, if set, encrypts every connection. An empty config trusts the system's certificate authorities,
	// and verifies each broker's certificate against the address that was dialed.
	TLS *tls.Config
	// SASL, if set, authenticates every connection, and does so again before its session expires.
	SASL SASL
	// ClientID names the application in brokers' logs and quotas. The default is "troupe-go".
	ClientID string
	// Rack is where the client runs, so that a consumer can read from a replica nearby.
	Rack string
	// Logger gets the problems that no call returns. The default is [slog.Default].
	Logger *slog.Logger
	// Dial opens connections. TLS, if set, runs on top of them. The default is TCP.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// DialTimeout bounds one attempt to connect, or to ask Discovery. The default is 5 s.
	DialTimeout time.Duration
	// RequestTimeout is how long a broker may take to answer before the client reconnects and retries. The
	// default is 30 s. A shorter one notices a frozen broker sooner, but adds to the load of a slow one.
	RequestTimeout time.Duration
	// AdminTimeout bounds a call of [Admin], with its retries, if its context has no
	// deadline. The default is 1 minute.
	AdminTimeout time.Duration
	// RetryBackoff is the pause before a first retry. It doubles up to MaxRetryBackoff.
	// The defaults are 50 ms and 1 s.
	RetryBackoff, MaxRetryBackoff time.Duration
	// MetadataMaxAge is how long new partitions and topics can go unnoticed. The default
	// is 1 minute. A leader that has moved is noticed at once.
	MetadataMaxAge time.Duration
	// MaxResponseBytes bounds one response, and must exceed what a consumer fetches at
	// once. The default is 128 MiB.
	MaxResponseBytes int
}

func (c Config) withDefaults() (Config, error) {
	if c.Discovery != nil && len(c.Brokers) > 0 {
		return c, errors.New("set Brokers or Discovery, not both")
	}
	c.Brokers = slices.Clone(c.Brokers)
	if len(c.Brokers) == 0 {
		c.Brokers = []string{"localhost:9092"}
	}
	for _, addr := range c.Brokers {
		if _, port, err := net.SplitHostPort(addr); err != nil || port == "" {
			return c, fmt.Errorf("the broker address %q is not one HOST:PORT", addr)
		}
	}
	if len(c.ClientID) > math.MaxInt16 {
		return c, fmt.Errorf("ClientID has %d bytes, and may have %d", len(c.ClientID), math.MaxInt16)
	}
	c.ClientID = cmp.Or(c.ClientID, "troupe-go")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	err := errors.Join(
		orDefault("DialTimeout", &c.DialTimeout, 5*time.Second),
		orDefault("RequestTimeout", &c.RequestTimeout, 30*time.Second),
		orDefault("AdminTimeout", &c.AdminTimeout, time.Minute),
		orDefault("RetryBackoff", &c.RetryBackoff, 50*time.Millisecond),
		orDefault("MaxRetryBackoff", &c.MaxRetryBackoff, max(time.Second, c.RetryBackoff)),
		orDefault("MetadataMaxAge", &c.MetadataMaxAge, time.Minute),
		orDefault("MaxResponseBytes", &c.MaxResponseBytes, 128<<20),
	)
	return c, err
}

// orDefault fills in a setting that is zero, and refuses one that is negative.
func orDefault[T ~int | ~int32 | ~int64](name string, setting *T, fallback T) error {
	if *setting < 0 {
		return fmt.Errorf("%s is %v, and cannot be negative", name, *setting)
	}
	*setting = cmp.Or(*setting, fallback)
	return nil
}

// Client is a handle on one cluster. It is safe for concurrent use.
type Client struct {
	config  Config
	log     *slog.Logger
	cluster *cluster.Cluster

	mu     sync.Mutex
	closed bool
	// children are the open producers and consumers, oldest first.
	children []child
}

type child interface{ Close(context.Context) error }

// New checks config and returns a client. It does not connect: the first call that
// needs a broker does, so a client can be made before its cluster is up.
func New(config Config) (*Client, error) {
	config, err := config.withDefaults()
	credentials, saslErr := config.SASL.credentials()
	if err := cmp.Or(err, saslErr); err != nil {
		return nil, fmt.Errorf("client config: %w", err)
	}
	seeds := func(context.Context) ([]string, error) { return config.Brokers, nil }
	if config.Discovery != nil {
		seeds = config.Discovery.Brokers
	}
	return &Client{config: config, log: config.Logger, cluster: cluster.New(cluster.Config{
		Seeds: seeds, Dial: config.Dial, ClientID: config.ClientID, Logger: config.Logger,
		TLS: config.TLS.Clone(), Credentials: credentials,
		DialTimeout: config.DialTimeout, RequestTimeout: config.RequestTimeout,
		MinBackoff: config.RetryBackoff, MaxBackoff: config.MaxRetryBackoff,
		MetadataMaxAge: config.MetadataMaxAge, MaxResponseBytes: config.MaxResponseBytes,
	})}, nil
}

// Close closes the producers and consumers that are still open, newest first, and then the connections. Work
// that is unfinished when ctx ends is dropped. No goroutine of the client outlives Close. A second call does
// nothing.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	children, again := c.children, c.closed
	c.children, c.closed = nil, true
	c.mu.Unlock()
	if again {
		return nil
	}
	var errs []error
	for _, open := range slices.Backward(children) {
		errs = append(errs, open.Close(ctx))
	}
	c.cluster.Close()
	return errors.Join(errs...)
}

// addChild has the client's Close close a producer or consumer, until removeChild is called.
func (c *Client) addChild(added child) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	c.children = append(c.children, added)
	return nil
}

func (c *Client) removeChild(removed child) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.children = slices.DeleteFunc(c.children, func(other child) bool { return other == removed })
}

func init() {
	share.Inside = func(c any) (*cluster.Cluster, *slog.Logger) { return c.(*Client).cluster, c.(*Client).log }
}

// Mechanism is the name of a SASL authentication mechanism.
type Mechanism string

const (
	// ScramSHA512 and ScramSHA256 never send the password, and make the broker prove
	// that it knows the user too.
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	// Plain sends the password itself, so use it only with TLS.
	Plain Mechanism = "PLAIN"
)

// SASL holds the credentials with which a client authenticates. The zero value turns authentication off. The
// password is left out when a SASL is printed or logged.
type SASL struct {
	User, Password string
	// Mechanism is [ScramSHA512] by default.
	Mechanism Mechanism
}

// String returns the user and the mechanism.
func (s SASL) String() string {
	if s.User == "" {
		return "no sign-in"
	}
	return fmt.Sprintf("%s by %s", s.User, cmp.Or(s.Mechanism, ScramSHA512))
}

// GoString is String, for the %#v verb.
func (s SASL) GoString() string { return s.String() }

// LogValue implements [slog.LogValuer].
func (s SASL) LogValue() slog.Value { return slog.StringValue(s.String()) }

// credentials returns nil for the zero value.
func (s SASL) credentials() (*cluster.Credentials, error) {
	switch {
	case s == SASL{}:
		return nil, nil
	case s.User == "" || s.Password == "":
		return nil, errors.New("SASL needs both a User and a Password")
	case strings.ContainsRune(s.User+s.Password, 0):
		return nil, errors.New("SASL's User and Password cannot hold a zero byte")
	}
	return cluster.NewCredentials(string(cmp.Or(s.Mechanism, ScramSHA512)), s.User, s.Password)
}

// Errors of any call. Test for them with [errors.Is]. A call that retried until its
// context ended wraps both the context's error and its last failure.
var (
	// ErrClosed means that the client, producer or consumer has been closed.
	ErrClosed = cluster.ErrClosed
	// ErrUnreachable means that no connection could be made. The text names the address.
	ErrUnreachable = cluster.ErrUnreachable
	// ErrAdvertisedAddress comes with ErrUnreachable when the address is one that the
	// cluster gave out. If that broker is running, it advertises the wrong address.
	ErrAdvertisedAddress = cluster.ErrAdvertised
	// ErrSignIn means that SASL authentication failed: a broker refused the user, the password or the
	// mechanism.
	ErrSignIn = cluster.ErrSignIn
	// ErrTLS means that the client or a broker did not trust the other's certificate, or that a broker uses
	// TLS and the client does not.
	ErrTLS = cluster.ErrTLS
	// ErrCorruptResponse means that a broker's response could not be decoded, or did not match the request.
	ErrCorruptResponse = cluster.ErrCorrupt
	// ErrUnsupported means that the broker is too old for what was asked.
	ErrUnsupported = cluster.ErrUnsupported
	// ErrNull means that a null key or value was read into a type that cannot hold null.
	ErrNull = errors.New("the field is null: read it with Nullable, as []byte or as None")
)
