// Package metasync is a broker's end of the control plane. Its actor holds the
// broker's place in the registry, has the broker registered, stores what the
// controller pushes before anything acts on it, and publishes it as a
// [metadata.View]. It also carries the broker's requests to the controller,
// wherever that is.
//
// This package is the broker's own and may change in any release.
package metasync

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Config describes one run of a broker.
type Config struct {
	Node        messages.NodeID
	Rack        string
	Endpoints   []metadata.Endpoint
	PeerAddress string
	Settings    *settings.Broker
	// Level is the highest feature level that the broker offers. Zero means this release's.
	Level metadata.FeatureLevel
	// Logger may be nil.
	Logger *slog.Logger

	Registry registry.Registry
	// Network is nil for a lone broker.
	Network peer.Network

	// Dir is the data folder, which is locked, and Disk its ID.
	FS   vfs.FS
	Dir  string
	Disk messages.UUID
	// SpaceBudget may be nil for a disk that is taken to be sound.
	SpaceBudget *disk.SpaceBudget
	// ClusterID is what the folder is stamped with, or empty.
	ClusterID string
	// Stamp stamps the folder. It runs in the background, before anything is stored.
	Stamp func(clusterID string) error
	// HasLogs says that the folder has partitions though it is not stamped.
	HasLogs bool
	// Runs has the last incarnations that ran on the folder. RecordRun adds one, in the background.
	Runs      []messages.UUID
	RecordRun func(incarnation messages.UUID) error
	// CleanEpoch is the broker epoch in the folder's clean-stop marker, or -1.
	CleanEpoch int64

	// OnView gets each view in order, and must not block. The first shows this
	// run registered: an image from an earlier run is never published. A later one
	// may not, if the registration was removed; the broker then applies again.
	// It calls applied, on any goroutine, when the broker acts on the view. Only then is the
	// push acknowledged, and a request that waits for the change answered.
	OnView func(view *metadata.View, applied func())
	// Inspect asks for the state of a replica. Any goroutine may call it.
	Inspect func(messages.PartitionID, func(messages.ReplicaState))
	// OnFatal is called at most once, with the reason why the broker must stop.
	OnFatal func(error)
}

// Handle is the way to a broker's control plane. It implements
// [peer.Controller], and is safe for concurrent use.
type Handle struct {
	config      Config
	incarnation messages.UUID
	bootstrap   *rights.User
	// ref is set by Start and by the actor itself, which may run before Spawn returns.
	ref        atomic.Pointer[stage.Ref]
	controller *controller.Handle

	view   atomic.Pointer[metadata.View]
	secret atomic.Pointer[[]byte]
	fatal  sync.Once
}

// Start spawns the broker's metadata actor and its controller actor.
func Start(st *stage.Stage, config Config) *Handle {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.SpaceBudget = cmp.Or(config.SpaceBudget, disk.NewSpaceBudget())
	h := &Handle{config: config, incarnation: messages.NewUUID(st.Runtime().Uint64)}
	if user, err := bootstrapUser(config.Settings, st.Runtime().Uint64); err != nil {
		h.fail(err)
	} else {
		h.bootstrap = user
	}
	// The controller does nothing until the metadata actor has joined the registry.
	h.controller = controller.Start(st, controller.Config{
		Node: config.Node, Registry: config.Registry, Network: config.Network, Local: h.ServePeer,
		Settings: config.Settings, Logger: config.Logger, OnFatal: h.fail,
	})
	kept := &retained{clusterID: config.ClusterID}
	h.ref.Store(st.Spawn("metadata", func() stage.Actor { return &actor{Config: config, handle: h, retained: kept} }))
	return h
}

func (h *Handle) fail(err error) { h.fatal.Do(func() { h.config.OnFatal(err) }) }

// View gives the latest view that the broker has applied, or nil before the broker is registered.
func (h *Handle) View() *metadata.View { return h.view.Load() }

// Secret gives what the cluster's brokers prove to each other that they know, or
// nil while this one does not.
func (h *Handle) Secret() []byte {
	if secret := h.secret.Load(); secret != nil {
		return *secret
	}
	return nil
}

// ServePeer is the broker's [peer.Handler].
func (h *Handle) ServePeer(request peer.Message, reply func(peer.Message)) {
	switch request := request.(type) {
	case *peer.Ping, *peer.Push, *peer.AskCopy:
		h.ref.Load().Send(&peerRequest{message: request, reply: reply})
	case *peer.AskLogEnds:
		h.logEnds(request.Partitions, reply)
	default:
		h.controller.Serve(request, reply)
	}
}

func (h *Handle) logEnds(partitions []messages.PartitionID, reply func(peer.Message)) {
	ends := &peer.LogEnds{States: make([]messages.ReplicaState, len(partitions))}
	view := h.View()
	if view == nil || !view.Registered() || len(partitions) == 0 {
		for i := range ends.States {
			ends.States[i].Code = kerr.ReplicaNotAvailable.Code
		}
		ends.From = messages.Follower{Node: h.config.Node, BrokerEpoch: metadata.NoBrokerEpoch}
		reply(ends)
		return
	}
	ends.From = messages.Follower{Node: view.Self, BrokerEpoch: view.BrokerEpoch}
	var answered atomic.Int64
	for i, id := range partitions {
		h.config.Inspect(id, func(state messages.ReplicaState) {
			ends.States[i] = state
			if answered.Add(1) == int64(len(partitions)) {
				reply(ends)
			}
		})
	}
}

// Drain has the broker's leaderships handed to others, and then gives up the
// controller lock. It calls done within a few seconds, whether or not that worked.
func (h *Handle) Drain(done func()) {
	h.ref.Load().Send(&drainRequest{done: func(struct{}) { done() }})
}

// Stop ends both actors and leaves the registry. When done is called, nothing is
// writing to the data folder.
func (h *Handle) Stop(done func()) {
	h.controller.Stop(func() {
		h.ref.Load().Stop(func() { h.config.Registry.Leave(done) })
	})
}

type peerRequest struct {
	message peer.Message
	reply   messages.Reply[peer.Message]
}

func (r *peerRequest) Abort() { r.reply.Send(nil) }

// bootstrapUser salts the password of bootstrap.user, so that the password itself
// never leaves this process. It gives nil if there is no such setting.
func bootstrapUser(static *settings.Broker, random func() uint64) (*rights.User, error) {
	name, password, set := static.Access.Bootstrap()
	if !set {
		return nil, nil
	}
	salt := messages.NewUUID(random)
	user, err := rights.NewUser(name, password, salt[:])
	return &user, err
}
