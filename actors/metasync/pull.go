package metasync

import (
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// pullDelay is how long the controller gets to push a change that the registry shows.
const pullDelay = 500 * time.Millisecond

// pull reads the log from the registry when no push comes. Otherwise a broker that is
// cut off from its peers would never hear that it was fenced, and would tell the
// clients that reach it, for as long as the cut lasts, that it still leads.
type pull struct {
	// pulling is true during the delay and the read.
	pulling bool
	// pulledFor is the head that led to the last read, so that a log which this
	// broker refuses is not read again until it grows.
	pulledFor metadata.Position
}

func (a *actor) considerPull() {
	head := a.state.Head
	if a.pulling || head == nil || head.Position == a.pulledFor || !a.lacks(head.Position) {
		return
	}
	a.pulling = true
	a.ctx.After(pullDelay, func() {
		if !a.lacks(head.Position) {
			a.pulling = false
			return
		}
		ctx := a.ctx
		a.Registry.Read(func(log registry.MetadataLog, err error) {
			ctx.Post(func() { a.pulled(head.Position, log, err) })
		})
	})
}

// lacks reports whether a broker that serves clients is behind a position, with nothing on its way to the disk.
func (a *actor) lacks(at metadata.Position) bool {
	return a.Network != nil && a.handle.View() != nil && !a.isOtherCluster() && len(a.pushes) == 0 && a.image.Position.Before(at)
}

// pulled treats the log as two pushes, so that it passes the same checks.
func (a *actor) pulled(cause metadata.Position, log registry.MetadataLog, err error) {
	a.pulling = false
	if err != nil || log.Head == nil {
		return
	}
	a.pulledFor = cause
	if !a.lacks(log.Head.Position) {
		return
	}
	a.Logger.Info("the controller's changes have not come, so this broker reads them from the registry", "sequence", log.Head.Position.Sequence)
	a.pushes = append(a.pushes,
		&peerRequest{message: &peer.Push{ClusterID: log.Head.ClusterID, Snapshot: log.Snapshot}},
		&peerRequest{message: &peer.Push{ClusterID: log.Head.ClusterID, Deltas: log.Deltas}})
}
