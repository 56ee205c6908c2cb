// Package broker wires the actors, the storage and the request handlers into one
// broker. It opens no socket and reads no clock of its own, so a process and the
// simulator run the same broker.
//
// This package is the broker's own and may change in any release.
package broker

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/actors/metasync"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Config is a broker's identity and its ways to the world.
type Config struct {
	ID        messages.NodeID
	Rack      string
	Endpoints []metadata.Endpoint
	// PeerAddress is empty, and Network nil, for a lone broker.
	PeerAddress string
	Network     peer.Network
	Registry    registry.Registry
	Runtime     stage.Runtime
	// Dir is the open data folder on FS. The caller closes it after Stop or Kill.
	Dir *datadir.Dir
	FS  vfs.FS
	// MaxOpenFiles caps the open files of all logs. Zero takes the storage's default.
	MaxOpenFiles int
	Settings     *settings.Broker
	Intercept    kafkaapi.Intercept
	Logger       *slog.Logger
	// OnReady is called once, when the broker is registered and may be given connections.
	OnReady func()
	// OnFatal is called once if the broker cannot go on. The caller should stop it.
	OnFatal func(error)
}

// Broker is one running broker.
type Broker struct {
	config    Config
	stage     *stage.Stage
	store     *storage.Store
	room      *disk.SpaceBudget
	gateway   *kafkaapi.Gateway
	txnRouter *txn.Router
	recorder  *stage.Ref
	// metadata is set once the channel is closed, which Start does before it returns.
	metadata *metasync.Handle
	started  chan struct{}

	// The actors see a view before it is acted on, and the gateway after, so that a
	// partition which clients can see already has its replica.
	acting, shown atomic.Pointer[metadata.View]
	routes        routes
	fetchers      fetchers

	startedAt   int64
	ledger      ledger
	groupMemory group.Memory
	disk        diskProbe
	proofs      proofs

	// mu guards the fields below. It is never held while waiting.
	mu       sync.Mutex
	folders  map[string]*folder
	removals removals
	stopping *stopping
	// tainted is true if a replica has closed with less than it once claimed to have.
	tainted bool
}

// Start spawns a broker's actors. It waits for the disk, but for no other broker.
func Start(config Config) (*Broker, error) {
	if err := config.Dir.Bind(config.ID); err != nil {
		return nil, err
	}
	identity := config.Dir.Identity()
	var unstamped []datadir.Folder
	if identity.ClusterID == "" {
		var err error
		if unstamped, err = config.Dir.Partitions(); err != nil {
			return nil, err
		}
	}
	config.Logger = loglimit.New(config.Logger, config.Runtime.Now)
	n := &Broker{
		config:    config,
		startedAt: config.Runtime.UnixMilli(),
		stage:     stage.New(config.Runtime, config.Logger),
		started:   make(chan struct{}),
		folders:   make(map[string]*folder),
	}
	n.room = disk.Watch(n.stage, disk.Config{FS: config.FS, Dir: config.Dir.Path(), Reserve: n.diskReserve})
	n.store = storage.NewStore(config.FS, storage.StoreOptions{
		MaxOpenFiles:        config.MaxOpenFiles,
		ScrubBytesPerSecond: config.Settings.ScrubBytesPerSecond,
		CleanerBytes:        config.Settings.CleanerBufferBytes,
		Logger:              config.Logger,
		Spend:               n.room.ChargeCompaction,
	})
	n.gateway = kafkaapi.New(kafkaapi.Config{Backend: n, Runtime: config.Runtime, Logger: config.Logger, Intercept: config.Intercept})
	n.txnRouter = &txn.Router{Broker: n, View: n.acting.Load, Network: config.Network, UnixMilli: config.Runtime.UnixMilli}
	n.recorder = n.stage.Spawn("extents", func() stage.Actor { return &extentRecorder{node: n} })
	n.metadata = metasync.Start(n.stage, metasync.Config{
		Node: config.ID, Rack: config.Rack, Endpoints: config.Endpoints, PeerAddress: config.PeerAddress,
		Registry: config.Registry, Network: config.Network, Settings: config.Settings, Logger: config.Logger,
		FS: config.FS, Dir: config.Dir.Path(), Disk: identity.DiskID, SpaceBudget: n.room, ClusterID: identity.ClusterID,
		Stamp: config.Dir.Stamp, Runs: identity.Runs, RecordRun: config.Dir.RecordRun, HasLogs: len(unstamped) > 0,
		CleanEpoch: config.Dir.CleanBrokerEpoch(),
		OnView:     func(view *metadata.View, applied func()) { n.takeView(view); applied() },
		Inspect:    n.inspect,
		OnFatal:    config.OnFatal,
	})
	close(n.started)
	return n, nil
}

// Gateway gives the handlers of Kafka's requests.
func (n *Broker) Gateway() *kafkaapi.Gateway { return n.gateway }

// Stage gives the broker's actors.
func (n *Broker) Stage() *stage.Stage { return n.stage }

// View gives the broker's metadata, or nil until it is ready.
func (n *Broker) View() *metadata.View { return n.shown.Load() }

// Controller gives the way to the active controller.
func (n *Broker) Controller() peer.Controller {
	<-n.started
	return n.metadata
}

// ServePeer is the broker's [peer.Handler].
func (n *Broker) ServePeer(request peer.Message, reply func(peer.Message)) {
	switch request := request.(type) {
	case *stats.Request:
		n.status(request, func(status *stats.Broker) { reply(status) })
	case *peer.Relay:
		n.serveRelay(request, reply)
	case *peer.VerifyPartition, *peer.WriteMarkers:
		n.txnRouter.ServePeer(request, reply)
	default:
		n.metadata.ServePeer(request, reply)
	}
}

// PeerSecret gives the cluster's secret, or nil until the broker knows it.
func (n *Broker) PeerSecret() []byte { return n.metadata.Secret() }

// DiskSpace gives the data folder and the room on its disk. It waits for the disk.
func (n *Broker) DiskSpace() (dir string, total, usable int64, err error) {
	space, err := n.config.Dir.Space()
	return n.config.Dir.Path(), space.Total, space.Usable, err
}

// DiskState says whether the disk takes writes.
func (n *Broker) DiskState() metadata.DiskState { return n.room.State() }

func (n *Broker) diskReserve() int64 {
	if view := n.acting.Load(); view != nil {
		return view.Settings.Limits.DiskReserve
	}
	return n.config.Settings.Limits.DiskReserve
}

func (n *Broker) inspect(id messages.PartitionID, reply func(messages.ReplicaState)) {
	request := &messages.Inspect{Reply: reply}
	if replica := n.Replica(id); replica != nil {
		replica.Send(request)
	} else {
		request.Abort()
	}
}
