// Package cluster runs a Troupe broker inside a Go program. The troupe binary is
// a thin call into it.
//
// This package's API is stable. Those of the packages below it are not.
// For brokers in a test, see the testkit package.
package cluster

import (
	"context"
	"log/slog"
	"maps"
	"strconv"

	"github.com/troupe-mq/troupe/cluster/process"
)

// Config describes a broker. Its zero value is a lone broker on 127.0.0.1:9092
// that keeps its data in ./troupe-data.
//
// Any address that is listened on may have port 0, which picks a free port.
type Config struct {
	// DataDir is the data folder, which is made if it is missing. One broker uses
	// it at a time.
	DataDir string
	// Listen is where Kafka clients connect, as [NAME://]HOST:PORT, with commas
	// between several. NAME is a protocol such as SASL_SSL, or is given one in Settings.
	// Whoever can reach a listener with none can read and write every topic.
	Listen string
	// Advertise is where clients are told to connect, in the same form. The default
	// is Listen, with an address of this host in place of a wildcard.
	Advertise string
	// HTTP is the address of the web console, /api/v1/, /metrics, /healthz and /readyz.
	// By default they are not served. Unless ACLs are in force, whoever can reach it
	// can read and write every topic.
	HTTP string

	// NodeID names the broker in its cluster, and is stamped on the data folder.
	// Zero leaves it to node.id in Settings, which is also the way to ask for ID 0.
	// A lone broker is node 1 by default; one with Consul must be given an ID.
	NodeID int32
	// Rack is the broker's failure domain. Replicas are spread over racks.
	Rack string

	// Consul is the address of a Consul agent, or of a load balancer in front of
	// the servers. Without it the broker is a cluster of one, keeps its metadata in
	// DataDir, and opens no peer port. Consul's CONSUL_HTTP_* and TLS environment
	// variables apply.
	Consul string
	// Cluster tells apart clusters that share a Consul. The default is "troupe".
	Cluster string
	// PeerListen is where other brokers connect. The default is 127.0.0.1:9093,
	// which serves only a cluster on one host.
	PeerListen string
	// PeerAdvertise is to PeerListen as Advertise is to Listen.
	PeerAdvertise string

	// Settings holds Kafka's broker settings, as in a server.properties. The fields
	// above override it. An unknown key is an error.
	Settings map[string]string
	// Logger gets the broker's log. The default is [slog.Default].
	Logger *slog.Logger
}

// Listener is one place at which a broker accepts Kafka clients.
type Listener struct {
	// Name is the listener's name in Kafka's settings, such as "PLAINTEXT".
	Name string
	// Addr is the address that is listened on, and Advertised the one that clients
	// are told to use. Both have the real port.
	Addr, Advertised string
}

// Broker is a running broker. Its methods may be called from any goroutine.
type Broker struct {
	server *process.Server
}

// Start starts a broker and returns once it serves Kafka requests. ctx bounds only
// that wait: afterwards the broker runs until [Broker.Close]. After an error
// nothing is left running.
func Start(ctx context.Context, config Config) (*Broker, error) {
	settings := make(map[string]string)
	maps.Copy(settings, config.Settings)
	for key, value := range map[string]string{
		"log.dirs": config.DataDir, "listeners": config.Listen, "advertised.listeners": config.Advertise, "broker.rack": config.Rack,
	} {
		if value != "" {
			settings[key] = value
		}
	}
	if config.NodeID != 0 {
		settings["node.id"] = strconv.Itoa(int(config.NodeID))
	}
	s, err := process.Start(ctx, process.Config{
		Settings: settings, HTTP: config.HTTP, Logger: config.Logger,
		Consul: config.Consul, Cluster: config.Cluster, PeerListen: config.PeerListen, PeerAdvertise: config.PeerAdvertise,
	})
	if err != nil {
		return nil, err
	}
	return &Broker{s}, nil
}

// Addr gives the address with which a Kafka client bootstraps: the one that the
// first listener advertises.
func (b *Broker) Addr() string { return b.server.Info().Listeners[0].Advertised }

// Listeners lists the broker's Kafka listeners, in the order in which they were given.
func (b *Broker) Listeners() []Listener {
	var listeners []Listener
	for _, l := range b.server.Info().Listeners {
		listeners = append(listeners, Listener(l))
	}
	return listeners
}

// HTTPAddr gives the address of the HTTP server, or "" if there is none.
func (b *Broker) HTTPAddr() string { return b.server.Info().HTTP }

// HTTPS reports whether the HTTP server speaks TLS.
func (b *Broker) HTTPS() bool { return b.server.Info().HTTPS }

// PeerAddr gives the address at which other brokers reach this one, or "" for a
// lone broker.
func (b *Broker) PeerAddr() string { return b.server.Info().Peer }

// NodeID gives the broker's ID.
func (b *Broker) NodeID() int32 { return b.server.Info().NodeID }

// DataDir gives the path of the data folder.
func (b *Broker) DataDir() string { return b.server.Info().DataDir }

// Close stops the broker and gives the result of [Broker.Wait]. It first hands
// leadership to other brokers and gives clients a moment to move, then answers the
// requests under way and syncs every log. It may be called more than once.
func (b *Broker) Close() error { return b.server.Stop(process.HandOver) }

// Wait returns once the broker has stopped and freed its ports and its data
// folder. The error is nil after a clean Close. Otherwise it says why the broker
// could not go on, or could not stop cleanly.
func (b *Broker) Wait() error { return b.server.Wait() }
