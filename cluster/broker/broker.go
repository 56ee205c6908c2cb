// Package broker wires the actors, the storage and the request handlers into one
// broker. It opens no socket and reads no clock of its own, so a process and the
// simulator run the same broker.
//
// This package is the broker's own and may change in any release.
package broker

import (
	"log/slog"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/actors/metasync"
	"github.com/troupe-mq/troupe/actors/partitions"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/relay"
	"github.com/troupe-mq/troupe/cluster/status"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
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
	// Level is the highest feature level that the broker offers. Zero means this release's.
	Level metadata.FeatureLevel
	// OnReady is called once, when the broker is registered and may be given connections.
	OnReady func()
	// OnFatal is called once if the broker cannot go on. The caller should stop it.
	OnFatal func(error)
}

// Broker is one running broker. Its embedded parts give the metadata and the routes to
// its actors, its status and health, and the relay to other brokers.
type Broker struct {
	*partitions.Supervisor
	*status.Reporter
	*relay.Service

	config      Config
	stage       *stage.Stage
	store       *volume.Volume
	space       *disk.SpaceBudget
	gateway     *kafkaapi.Gateway
	txnRouter   *txn.Router
	metadata    *metasync.Handle
	groupMemory group.Memory
	// started is closed when Start has set all the fields. Its actors run before that.
	started chan struct{}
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
	b := &Broker{config: config, stage: stage.New(config.Runtime, config.Logger), started: make(chan struct{})}
	b.space = disk.Watch(b.stage, disk.Config{FS: config.FS, Dir: config.Dir.Path(), Reserve: b.diskReserve})
	b.store = volume.New(config.FS, volume.Options{
		MaxOpenFiles:        config.MaxOpenFiles,
		ScrubBytesPerSecond: config.Settings.ScrubBytesPerSecond,
		CleanerBytes:        config.Settings.CleanerBufferBytes,
		Logger:              config.Logger,
		Spend:               b.space.ChargeCompaction,
		ClosedCleanly:       config.Dir.TakeClosedCleanly,
	})
	b.gateway = kafkaapi.New(kafkaapi.Config{Backend: b, Runtime: config.Runtime, Logger: config.Logger, Intercept: config.Intercept})
	b.Supervisor = partitions.Start(b.stage, partitions.Config{
		Dir: config.Dir, FS: config.FS, Store: b.store, Space: b.space, Network: config.Network,
		Controller: b.Controller, NewCoordinator: b.newCoordinator,
		VerifyPartition: func(request *peer.VerifyPartition, reply func(peer.PartitionVerified)) {
			b.txnRouter.VerifyPartition(request, reply)
		},
		OnReady: func() {
			<-b.started
			config.OnReady()
		},
	})
	b.txnRouter = &txn.Router{Broker: b, View: b.ActorView, Network: config.Network, UnixMilli: config.Runtime.UnixMilli}
	b.Reporter = status.New(status.Sources{
		ID: config.ID, Stage: b.stage, Partitions: b.Supervisor, Gateway: b.gateway, Dir: config.Dir, Space: b.space,
		Registry: config.Registry, Network: config.Network, Local: b.ServePeer,
	})
	b.Service = &relay.Service{
		ID: config.ID, Runtime: config.Runtime, Gateway: b.gateway, Listener: config.Endpoints[0].Listener,
		Network: config.Network, ReadyView: b.View,
	}
	b.metadata = metasync.Start(b.stage, metasync.Config{
		Node: config.ID, Rack: config.Rack, Endpoints: config.Endpoints, PeerAddress: config.PeerAddress,
		Registry: config.Registry, Network: config.Network, Settings: config.Settings, Level: config.Level, Logger: config.Logger,
		FS: config.FS, Dir: config.Dir.Path(), Disk: identity.DiskID, SpaceBudget: b.space, ClusterID: identity.ClusterID,
		Stamp: config.Dir.Stamp, Runs: identity.Runs, RecordRun: config.Dir.RecordRun, HasLogs: len(unstamped) > 0,
		CleanEpoch: config.Dir.CleanBrokerEpoch(),
		OnView:     b.Apply,
		Inspect:    b.inspect,
		OnFatal:    config.OnFatal,
	})
	close(b.started)
	return b, nil
}

// Gateway gives the handlers of Kafka's requests.
func (b *Broker) Gateway() *kafkaapi.Gateway { return b.gateway }

// Stage gives the broker's actors.
func (b *Broker) Stage() *stage.Stage { return b.stage }

// Controller gives the way to the active controller.
func (b *Broker) Controller() peer.Controller {
	<-b.started
	return b.metadata
}

// ServePeer is the broker's [peer.Handler].
func (b *Broker) ServePeer(request peer.Message, reply func(peer.Message)) {
	switch request := request.(type) {
	case *stats.Request:
		b.StatusOf(b.config.ID, request, func(status *stats.Broker, _ error) { reply(status) })
	case *peer.Relay:
		b.ServeRelay(request, reply)
	case *peer.VerifyPartition, *peer.WriteMarkers:
		b.txnRouter.ServePeer(request, reply)
	default:
		b.metadata.ServePeer(request, reply)
	}
}

// PeerSecret gives the cluster's secret, or nil until the broker knows it.
func (b *Broker) PeerSecret() []byte { return b.metadata.Secret() }

// DiskSpace gives the data folder and the space on its disk. It waits for the disk.
func (b *Broker) DiskSpace() (dir string, total, usable int64, err error) {
	space, err := b.config.Dir.Space()
	return b.config.Dir.Path(), space.Total, space.Usable, err
}

// DiskState says whether the disk takes writes.
func (b *Broker) DiskState() metadata.DiskState { return b.space.State() }

func (b *Broker) diskReserve() int64 {
	select {
	case <-b.started:
		if view := b.ActorView(); view != nil {
			return view.Settings.Limits.DiskReserve
		}
	default:
	}
	return b.config.Settings.Limits.DiskReserve
}

func (b *Broker) inspect(id messages.PartitionID, reply func(messages.ReplicaState)) {
	request := &messages.Inspect{Reply: reply}
	if replica := b.Replica(id); replica != nil {
		replica.Send(request)
	} else {
		request.Abort()
	}
}

// Drain hands this broker's leaderships to others, as far as it can in a bounded
// time. The broker goes on answering requests.
func (b *Broker) Drain(done func()) { b.metadata.Drain(done) }

// Stop ends the actors, syncs the logs and records the stop. The partitions go first, while the
// metadata actor still serves them. A broker is stopped or killed only once.
func (b *Broker) Stop(done func(error)) {
	b.Supervisor.Stop(func() {
		b.metadata.Stop(func() { b.stage.Stop(func() { done(b.RecordStop()) }) })
	})
}

// Kill ends the actors without syncing anything or leaving the registry, as if the process had died.
func (b *Broker) Kill(done func()) {
	b.stage.Stop(func() {
		_ = b.store.Close() // A process that dies reports no error.
		done()
	})
}
