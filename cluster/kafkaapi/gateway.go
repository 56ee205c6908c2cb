// Package kafkaapi serves the Kafka protocol. It decodes requests, hands them to
// replicas, coordinators or the controller, and answers in the order asked.
//
// It has three layers. Handlers, a file for each API, take a request and never
// block. A connection orders them: consecutive Produce requests overlap, and any
// other request runs alone, so it sees the effects of those before it. A transport
// moves the bytes: [Gateway.ServeConn] over a socket, or [Gateway.Open] over
// function calls. Only the socket transport starts goroutines or reads the
// system's clock, so a simulation runs the same handlers as production does.
//
// This package is the broker's own and may change in any release.
package kafkaapi

import (
	"cmp"
	"log/slog"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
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

// Intercept decides the fate of a client's request before it is handled. It calls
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
	backend   Backend
	runtime   stage.Runtime
	log       *slog.Logger
	intercept Intercept

	producerIDs producerIDs
	creator     topicCreator
	ledger      auth.Ledger
	denials     denials
	passwords   passwordQueue
	meter       meter

	// fetchSessions and fetchPartitions count what clients' fetch sessions hold.
	fetchSessions   atomic.Int32
	fetchPartitions atomic.Int64

	// Followers have their own credit, so producers that wait for replication
	// cannot keep it from happening.
	clientCredit, followerCredit credit
	// workCredit is for clients' decoded requests and large answers.
	workCredit credit
}

// New makes a gateway.
func New(config Config) *Gateway {
	return &Gateway{
		backend:   config.Backend,
		runtime:   config.Runtime,
		log:       cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		intercept: config.Intercept,
	}
}
