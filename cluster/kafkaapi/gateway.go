// Package kafkaapi answers Kafka requests: from the metadata, or by passing them to replicas,
// coordinators or the controller.
//
// Each API has one descriptor, an [API], which stands in one file with its handler and with the
// other APIs of its family. Handlers never block, start no goroutine and read no clock but the
// runtime's, so a simulation runs them as they are.
//
// This package is the broker's own and may change in any release.
package kafkaapi

import (
	"cmp"
	"context"
	"log/slog"
	"net"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/fetchsession"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Backend is the broker behind a gateway. Its methods are called from any
// goroutine, and only DiskSpace may block.
type Backend interface {
	// View gives the current metadata. It is never nil once connections are served.
	View() *metadata.View
	// Replica gives the mailbox of a partition's local replica, or nil.
	Replica(partition messages.PartitionID) messages.Mailbox
	// Coordinator gives the mailbox of the coordinator for a partition of a kind's
	// topic, or nil if this broker does not lead it.
	Coordinator(kind *coordination.Kind, index int32) messages.Mailbox
	Controller() peer.Controller
	// DiskSpace gives the data folder's absolute path and its file system's size.
	DiskSpace() (dir string, total, usable int64, err error)
	// DiskState says whether the disk takes writes.
	DiskState() metadata.DiskState
	// Health tests the cluster. Unless fresh is set, recent results may be used again.
	Health(fresh bool, reply func(health.Report))
}

// Intercept decides whether a client's request is handled or fails. It calls
// one of the two functions, at once or later and on any goroutine; until then the
// connection stalls. fail answers with that code for all that the request names.
type Intercept func(key int16, proceed func(), fail func(messages.Code))

// Config is what a gateway is made of.
type Config struct {
	Backend Backend
	Runtime stage.Runtime
	// Logger may be nil.
	Logger *slog.Logger
	// Intercept is for tests, and nil otherwise.
	Intercept Intercept
}

// Origin says where a connection comes from.
type Origin struct {
	// Listener names the listener, whose addresses the client is given.
	Listener string
	// Host is the client's address as Kafka shows it, such as "/127.0.0.1".
	// [Gateway.ServeConn] fills it in.
	Host string
	// Principal is who the client has proved to be, such as "User:billing". It is
	// empty for a client that is anonymous.
	Principal string
	// SASL, if set, makes the client sign in before anything else, which sets Principal.
	SASL *settings.SASL
	// Follower is true once the other end has proved that it is a broker of this
	// cluster. No other connection may fetch as a replica.
	Follower bool
}

// Gateway serves one broker's connections. Without any, it holds no goroutine.
type Gateway struct {
	// Authenticator also checks passwords for those who sign in by other ways than SASL.
	Authenticator sasl.Authenticator

	config     Config
	transport  transport.Server
	decompress *batch.DecompressLimiter

	producerIDs producerIDs
	creator     topicCreator
	usage       auth.Usage
	meters      meters
	fetchCache  fetchsession.Cache
}

// New makes a gateway.
func New(config Config) *Gateway {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	g := &Gateway{config: config, decompress: batch.NewDecompressLimiter(), creator: topicCreator{creating: make(map[string]*creation)}}
	g.Authenticator.Runtime, g.Authenticator.View = config.Runtime, config.Backend.View
	g.transport.Runtime, g.transport.Logger = config.Runtime, config.Logger
	g.transport.Settings = func() *settings.Broker { return g.config.Backend.View().Settings }
	return g
}

// ServeConn serves a client's socket until it ends, as [transport.Server.ServeConn] describes.
func (g *Gateway) ServeConn(ctx context.Context, conn net.Conn, origin Origin) error {
	if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok && origin.Host == "" {
		origin.Host = "/" + address.IP.String()
	}
	return g.transport.ServeConn(ctx, conn, &connection{gateway: g, origin: origin}, origin.Follower)
}

// Open makes a connection that has no socket.
func (g *Gateway) Open(origin Origin, sink transport.Sink) *transport.Conn {
	return g.transport.Open(&connection{gateway: g, origin: origin}, sink)
}
