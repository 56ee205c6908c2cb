// Package status answers questions about a running broker and its cluster: each broker's
// counters, and whether a failover could happen now. It reads counters and asks no replica,
// so it answers even while a broker's actors or its disk are stuck.
//
// This package is the broker's own and may change in any release.
package status

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/partitions"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	// statusTimeout is how long another broker has to give its status.
	statusTimeout = 2 * time.Second
	// diskTimeout is how long a status waits for the size of the disk.
	diskTimeout = time.Second
)

// Sources is the parts of a broker that a [Reporter] reads.
type Sources struct {
	ID         messages.NodeID
	Stage      *stage.Stage
	Partitions *partitions.Supervisor
	Gateway    *kafkaapi.Gateway
	Dir        *datadir.Dir
	Space      *disk.SpaceBudget
	Registry   registry.Registry
	// Network is nil for a lone broker. Local takes the peer requests that are for this one.
	Network peer.Network
	Local   peer.Handler
}

// Reporter is safe for concurrent use. Its methods do not block, and call their reply
// function once, on any goroutine.
type Reporter struct {
	sources   Sources
	runtime   stage.Runtime
	startedAt int64

	// diskProbes has one measurement under way at most, so a disk that hangs holds one
	// goroutine. probingSince is when that measurement began, or nil.
	diskProbes   coalescer[stats.Disk]
	probingSince atomic.Pointer[time.Time]

	freshChecks, cachedChecks coalescer[*stats.RegistryCheck]
	lastCheck                 atomic.Pointer[cachedCheck]
}

// New makes the reporter of a broker that has just started.
func New(sources Sources) *Reporter {
	runtime := sources.Stage.Runtime()
	r := &Reporter{sources: sources, runtime: runtime, startedAt: runtime.UnixMilli()}
	r.lastCheck.Store(&cachedCheck{})
	return r
}

// StatusOf asks any broker of the cluster, this one included, for its status. The
// reply comes within a few seconds.
func (r *Reporter) StatusOf(id messages.NodeID, ask *stats.Request, reply func(*stats.Broker, error)) {
	if id == r.sources.ID {
		r.measureDisk(r.sources.Dir.Path(), r.sources.Dir.Space, func(disk stats.Disk) { r.ownStatus(ask, disk, reply) })
		return
	}
	view := r.sources.Partitions.View()
	if view == nil || view.Broker(id) == nil || r.sources.Network == nil {
		reply(nil, fmt.Errorf("the cluster has no broker %d", id))
		return
	}
	timeout := statusTimeout
	if ask.CheckRegistry {
		timeout = registryTimeout + diskTimeout
	}
	r.sources.Network.Call(view.Broker(id).PeerAddress, ask, timeout, func(answer peer.Message, err error) {
		status, _ := answer.(*stats.Broker)
		if err == nil && (status == nil || status.Node != id) {
			err = errors.New("something else answers at its peer address")
		}
		if err != nil {
			reply(nil, fmt.Errorf("ask broker %d for its status: %w", id, err))
			return
		}
		reply(status, nil)
	})
}

func (r *Reporter) ownStatus(ask *stats.Request, disk stats.Disk, reply func(*stats.Broker, error)) {
	from := &r.sources
	s := &stats.Broker{Node: from.ID, UnixMilli: r.runtime.UnixMilli(), StartedAt: r.startedAt, Disk: disk}
	s.Disk.State = from.Space.State()
	if view := from.Partitions.ActorView(); view != nil {
		s.Incarnation = view.Incarnation
	}
	from.Partitions.Describe(ask, s)
	for _, api := range from.Gateway.Stats() {
		if api.Name == kafkaapi.FollowerFetch {
			continue
		}
		s.Requests += api.Requests
		for _, e := range api.Errors {
			s.Errors += e.Count
		}
	}
	for _, restarts := range from.Stage.Restarts() {
		s.Restarts += restarts
	}
	if ask.Actors {
		for _, ref := range from.Stage.Actors() {
			s.Actors = append(s.Actors, ref.Status())
		}
	}
	if !ask.CheckRegistry {
		reply(s, nil)
		return
	}
	s.Unusable = from.Partitions.Unusable()
	r.checkRegistry(ask.Fresh, func(check *stats.RegistryCheck) {
		s.RegistryCheck = check
		reply(s, nil)
	})
}

// measureDisk replies in the background, and at once if an earlier measurement is overdue.
func (r *Reporter) measureDisk(dir string, measure func() (vfs.Space, error), reply func(stats.Disk)) {
	silent := stats.Disk{Dir: dir, Error: "the disk does not answer"}
	if since := r.probingSince.Load(); since != nil && r.runtime.Now().Sub(*since) >= diskTimeout {
		r.runtime.Go(func() { reply(silent) })
		return
	}
	r.diskProbes.ask(func(done func(stats.Disk)) {
		r.probingSince.Store(new(r.runtime.Now()))
		r.runtime.Go(func() {
			space, err := measure()
			r.probingSince.Store(nil)
			if err != nil {
				done(stats.Disk{Dir: dir, Error: err.Error()})
				return
			}
			done(stats.Disk{Dir: dir, TotalBytes: space.Total, UsableBytes: space.Usable})
		})
	}, withTimeout(r.runtime, diskTimeout, silent, reply))
}
