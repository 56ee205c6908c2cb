// Package process runs a broker, which has no sockets of its own, in a real process. It
// opens the ports, the data folder and the registry, and closes them in the right order.
//
// This package is the broker's own and may change in any release.
package process

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/peerlink"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// The defaults of the fields of [Config] that have these names.
const (
	DefaultCluster    = "troupe"
	DefaultPeerListen = "127.0.0.1:9093"
)

// Config describes a broker. The first group of fields is that of the public
// cluster.Config, with everything that has a Kafka key folded into Settings.
type Config struct {
	Settings                  map[string]string
	HTTP                      string
	Consul, Cluster           string
	PeerListen, PeerAdvertise string
	Logger                    *slog.Logger

	// Shared stands in for Consul among brokers of one process. Its owner closes it.
	Shared *local.Store
	// FS is the disk. The default is the real one.
	FS vfs.FS
	// Dial connects to peers. The default is TCP.
	Dial peerlink.DialFunc
	// Intercept, if set, sees each client request before the broker does.
	Intercept kafkaapi.Intercept

	// resolve parses these from HTTP, PeerListen and PeerAdvertise. One that is not set is zero.
	httpAt, peerAt, peerAdvertised address
}

// clustered reports whether the broker may have peers.
func (c *Config) clustered() bool { return c.Consul != "" || c.Shared != nil }

// resolve fills in the defaults, and checks all that can be checked without I/O.
func (c *Config) resolve() (*settings.Broker, error) {
	parsed, warnings, err := settings.Parse(c.Settings)
	switch {
	case err != nil:
		return nil, err
	case c.Consul != "" && !parsed.IsSet("node.id"):
		return nil, errors.New("a broker with --consul needs a --node-id that no other broker of its cluster has")
	case !c.clustered() && (c.PeerListen != "" || c.PeerAdvertise != "" || cmp.Or(c.Cluster, DefaultCluster) != DefaultCluster):
		// Ignoring them would start a lone broker where a cluster's was meant.
		return nil, errors.New("--peer-listen, --peer-advertise and --cluster need --consul: without it a broker has no peers")
	}
	c.Cluster = cmp.Or(c.Cluster, DefaultCluster)
	if c.clustered() {
		c.PeerListen = cmp.Or(c.PeerListen, DefaultPeerListen)
	}
	parse := func(flag, value string) address {
		host, port, invalid := settings.ParseAddress(value)
		if value != "" && invalid != nil && err == nil {
			err = fmt.Errorf("invalid value %q for %s: %w", value, flag, invalid)
		}
		return address{host, port}
	}
	c.httpAt, c.peerAt, c.peerAdvertised = parse("--http", c.HTTP), parse("--peer-listen", c.PeerListen), parse("--peer-advertise", c.PeerAdvertise)
	if err != nil {
		return nil, err
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.FS == nil {
		c.FS = vfs.OS
	}
	if c.Dial == nil {
		c.Dial = peerlink.DialTCP
	}
	for _, warning := range warnings {
		c.Logger.Warn("ignoring a setting", "reason", warning)
	}
	return parsed, nil
}
