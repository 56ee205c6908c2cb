// Package testkit runs real Troupe brokers inside a test, on loopback, for any
// Kafka client:
//
//	cluster := testkit.NewCluster(t, testkit.Brokers(3))
//	cluster.CreateTopic("orders", 6)
//	client := connect(cluster.Addrs())
//	cluster.Leader("orders", 0).Kill()
//
// They are the production brokers, with two things swapped for speed: an in-memory
// registry stands in for Consul, and files are not synced to the disk.
//
// A method returns once the running brokers show its effect, and fails the test if they never do. So, like
// t.Fatal, methods must be called from the test's own goroutine, unless their comment says otherwise.
//
// This package's API is stable.
package testkit

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// waitTimeout bounds each wait. Only a test that fails waits that long.
const waitTimeout = 30 * time.Second

// TB is the part of [testing.TB] that a cluster uses. A TestMain that wants one
// cluster for all its tests can implement it.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Option configures [NewCluster].
type Option func(*options)

type options struct {
	brokers   int
	settings  map[string]string
	logger    *slog.Logger
	tls, sasl bool
	// http is the address of the HTTP ports, or empty.
	http string
}

// Brokers sets the number of brokers, which get the IDs 1 to n. The default is one.
func Brokers(n int) Option { return func(o *options) { o.brokers = n } }

// Setting gives every broker one of Kafka's broker settings. The defaults are those
// of "troupe serve", except that the two internal topics get 3 partitions, not 50.
func Setting(key, value string) Option { return func(o *options) { o.settings[key] = value } }

// Logger sends the brokers' logs to logger. By default they go to the test's log.
func Logger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// Cluster is a set of brokers that lives as long as a test.
type Cluster struct {
	t         TB
	options   options
	registry  *local.Store
	brokers   []*Broker
	links     links
	traps     traps
	authority *securetest.Authority // nil without TLS
}

// NewCluster starts brokers and returns once they are ready. When the test ends they
// are stopped, their folders are removed, and no goroutine of theirs is left.
func NewCluster(t TB, opts ...Option) *Cluster {
	t.Helper()
	c := &Cluster{t: t, registry: local.NewMemory(), links: links{isolated: map[int32]string{}, open: map[*link]struct{}{}}, options: options{
		brokers:  1,
		settings: map[string]string{"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3"},
		logger:   slog.New(slog.NewTextHandler(testLog{t}, nil)),
	}}
	for _, apply := range opts {
		apply(&c.options)
	}
	if c.options.brokers < 1 {
		t.Fatalf("testkit: a cluster needs at least one broker, not %d", c.options.brokers)
	}
	c.issueCertificate()
	dir := t.TempDir()
	var configs []process.Config
	for i := range c.options.brokers {
		addr, release, err := reservePort()
		if err != nil {
			t.Fatalf("testkit: reserve a port: %v", err)
		}
		t.Cleanup(func() { _ = release() }) // Nothing was ever sent on it.
		b := &Broker{cluster: c, id: int32(i + 1), addr: addr, dir: filepath.Join(dir, "broker-"+strconv.Itoa(i+1))}
		c.brokers = append(c.brokers, b)
		configs = append(configs, b.config())
	}
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	servers, err := process.StartGroup(ctx, configs)
	if err != nil {
		t.Fatalf("testkit: start the cluster: %v", err)
	}
	for i, s := range servers {
		c.brokers[i].server, c.brokers[i].addr = s, s.Info().Listeners[0].Addr
	}
	t.Cleanup(c.close)
	return c
}

const anyPort = "127.0.0.1:0"

func (b *Broker) config() process.Config {
	settings := maps.Clone(b.cluster.options.settings)
	maps.Copy(settings, map[string]string{"node.id": strconv.Itoa(int(b.id)), "log.dirs": b.dir, "listeners": b.cluster.options.protocol() + "://" + b.addr})
	return process.Config{
		Settings: settings, PeerListen: anyPort, HTTP: b.cluster.options.http, Logger: b.cluster.options.logger.With("node", b.id),
		Shared: b.cluster.registry, FS: unsyncedFS{vfs.OS}, Dial: b.cluster.links.dialer(b.id), Intercept: b.cluster.traps.intercept,
	}
}

// close kills the brokers, since nobody will read what a clean stop would write.
func (c *Cluster) close() {
	err := process.StopGroup(c.servers(func(*Broker) bool { return true }), process.Kill)
	c.traps.releaseAll()
	if err = errors.Join(err, c.registry.Close()); err != nil {
		c.t.Fatalf("testkit: a broker failed: %v", err)
	}
}

// Addrs returns every broker's HOST:PORT, in order of ID, to bootstrap a client with.
// They stay the same across restarts. It may be called from any goroutine.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, b := range c.brokers {
		addrs = append(addrs, b.addr)
	}
	return addrs
}

// Bootstrap returns Addrs as a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }

// Broker returns the broker with that ID, running or not.
func (c *Cluster) Broker(id int32) *Broker {
	c.t.Helper()
	if id < 1 || int(id) > len(c.brokers) {
		c.t.Fatalf("testkit: there is no broker %d: IDs are 1 to %d", id, len(c.brokers))
	}
	return c.brokers[id-1]
}

// servers returns the running brokers that match.
func (c *Cluster) servers(match func(*Broker) bool) []*process.Server {
	var servers []*process.Server
	for _, b := range c.brokers {
		if b.server != nil && match(b) {
			servers = append(servers, b.server)
		}
	}
	return servers
}

// await fails the test unless try succeeds in time.
func (c *Cluster) await(what string, try func() error) {
	c.t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for attempt := 0; ; attempt++ {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("testkit: %s: gave up after %v: %v", what, waitTimeout, err)
		}
		time.Sleep(backoff.Nth(attempt, time.Millisecond, 20*time.Millisecond))
	}
}

// testLog writes lines to a test's log.
type testLog struct{ t TB }

func (l testLog) Write(line []byte) (int, error) {
	l.t.Logf("%s", strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

// TLS makes the brokers speak only TLS, to clients and to each other, with a
// certificate made for the test. [Cluster.TLSConfig] trusts it.
func TLS() Option { return func(o *options) { o.tls = true } }

// SASL makes clients authenticate, by SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN, and enforces ACLs. The cluster
// starts with this one user, who is a superuser.
func SASL(user, password string) Option {
	return func(o *options) { o.sasl, o.settings["bootstrap.user"] = true, user+":"+password }
}

// TLSConfig returns a new config with which a client trusts the brokers, or nil for a
// cluster without [TLS]. It may be called from any goroutine.
func (c *Cluster) TLSConfig() *tls.Config {
	if c.authority == nil {
		return nil
	}
	return c.authority.Client()
}

// issueCertificate adds the settings that the TLS option needs, unless the test has set them.
func (c *Cluster) issueCertificate() {
	c.t.Helper()
	if !c.options.tls {
		return
	}
	c.authority = securetest.NewAuthority(c.t)
	for key, value := range map[string]string{
		"ssl.keystore.location":        c.authority.Issue(c.t, "broker").File,
		"peer.ssl.truststore.location": c.authority.File,
		"peer.tls":                     "required",
	} {
		if _, set := c.options.settings[key]; !set {
			c.options.settings[key] = value
		}
	}
}

// protocol names the brokers' one listener.
func (o *options) protocol() string {
	protocol := "PLAINTEXT"
	if o.tls {
		protocol = "SSL"
	}
	if o.sasl {
		protocol = "SASL_" + protocol
	}
	return protocol
}

// unsyncedFS is a disk without fsync. Only a power cut could show the difference.
type unsyncedFS struct{ vfs.FS }

func (unsyncedFS) SyncDir(string) error { return nil }

func (fs unsyncedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := fs.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{f}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }
