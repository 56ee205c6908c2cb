// Package partitions is the actor that supervises a broker's replicas, and the fetchers and
// coordinators that serve them. It starts and stops these children as the metadata says,
// and it alone decides when a partition's folder is opened or deleted.
//
// Requests do not pass through its mailbox. They find their actor in a table that it keeps.
//
// This package is the broker's own and may change in any release.
package partitions

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/fetcher"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// Config is what the supervisor and its children need from the broker.
type Config struct {
	// Dir is the open data folder on FS, and Store opens the logs in it.
	Dir   *datadir.Dir
	FS    vfs.FS
	Store *volume.Volume
	Space *disk.SpaceBudget
	// Network is nil for a lone broker.
	Network peer.Network
	// Controller is not called before the first view.
	Controller func() peer.Controller
	// VerifyPartition is [replica.Host.VerifyPartition].
	VerifyPartition func(request *peer.VerifyPartition, reply func(peer.PartitionVerified))
	NewCoordinator  func(coordination.Placement) stage.Actor
	// OnReady is called once, when [Supervisor.View] has its first view.
	OnReady func()
}

// Supervisor is the way to the actor, and holds what outlasts its restarts. It is safe
// for concurrent use.
type Supervisor struct {
	config   Config
	runtime  stage.Runtime
	ref      *stage.Ref
	throttle fetcher.Throttle

	// A view passes through these three in order. Clients see it last, so a partition
	// that they can see already has its replica.
	receivedView, actorView, clientView atomic.Pointer[metadata.View]

	// closing is set by Stop, and logsClosed when the actor has then closed every replica.
	// incomplete is set if a replica has closed with less than it once claimed to have.
	closing, logsClosed, incomplete atomic.Bool

	// mu guards the fields below. Only the actor writes them, so it reads them without the lock.
	mu           sync.RWMutex
	replicas     map[messages.PartitionID]*route
	coordinators map[coordinatorKey]coordinator
	fetchers     map[fetcherKey]*stage.Ref
	counters     counters
}

// Start spawns the actor, which has no children until it is given a view.
func Start(st *stage.Stage, config Config) *Supervisor {
	s := &Supervisor{
		config: config, runtime: st.Runtime(),
		replicas:     make(map[messages.PartitionID]*route),
		coordinators: make(map[coordinatorKey]coordinator),
		fetchers:     make(map[fetcherKey]*stage.Ref),
		counters:     counters{byTopic: make(map[messages.UUID]stats.Topic)},
	}
	s.ref = st.Spawn("partitions", func() stage.Actor { return &actor{Supervisor: s, folders: make(map[string][]func())} })
	return s
}

// viewChanged tells the actor that there is a new view.
type viewChanged struct {
	applied messages.Reply[struct{}]
}

func (v *viewChanged) Abort() { v.applied.Send(struct{}{}) }

// Apply has the actor bring its children into line with a view, and then calls applied. If the
// actor is down it has no children, so applied is called at once, and the view waits for the restart.
func (s *Supervisor) Apply(view *metadata.View, applied func()) {
	s.receivedView.Store(view)
	s.ref.Send(&viewChanged{func(struct{}) { applied() }})
}

// View gives the metadata that clients are served from, or nil until the broker is ready.
func (s *Supervisor) View() *metadata.View { return s.clientView.Load() }

// ActorView gives the metadata that the children act on. It is never behind [Supervisor.View].
func (s *Supervisor) ActorView() *metadata.View { return s.actorView.Load() }

// Stop syncs and closes every log, and calls done when the actor and all its children have ended.
func (s *Supervisor) Stop(done func()) {
	s.closing.Store(true)
	s.ref.Stop(done)
}

// RecordStop closes the store after a Stop, and writes down where each log ended. If all
// are complete it marks the stop as clean, which lets the replicas stay candidates for
// leadership. It waits for the disk.
func (s *Supervisor) RecordStop() error {
	closeErr := s.config.Store.Close()
	dir, view := s.config.Dir, s.ActorView()
	if view != nil && (!s.logsClosed.Load() || s.incomplete.Load()) {
		closeErr = errors.Join(closeErr, errors.New("not every log closed cleanly, so the next start will check them all"))
	}
	logs, _ := s.logRecords()
	sortRecords(logs)
	var err error
	switch {
	case view == nil:
		// A broker that never became ready has touched no log, and is as clean as it was.
		err = dir.KeepClean()
	case closeErr == nil && view.Registered():
		err = dir.MarkClean(view.BrokerEpoch, view.Level, logs)
	default:
		err = dir.RecordLogs(logs)
	}
	if err != nil {
		err = fmt.Errorf("record the stop: %w", err)
	}
	return errors.Join(closeErr, err)
}
