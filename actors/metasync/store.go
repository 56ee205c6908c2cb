package metasync

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// After maxFailures in a row to store a push, the broker asks to be fenced.
const maxFailures = 3

var errDiverged = errors.New("the push does not continue this broker's history")

// store takes pushes one at a time: pushes[0] is on its way to the disk while storing.
type store struct {
	file     *copyFile
	pushes   []*peerRequest
	storing  bool
	stamped  bool
	failures int
}

func (a *actor) storeNext() {
	// The first push of a new cluster may overtake the registry's news of its secret.
	secret := a.handle.Secret()
	if a.storing || len(a.pushes) == 0 || secret == nil {
		return
	}
	a.storing = true
	var (
		push, _           = a.pushes[0].message.(*peer.Push)
		base, next        = a.image, a.image
		clusterID         = a.clusterID
		generation        = max(a.generation, a.image.Position.Generation)
		stamp             = a.ClusterID != clusterID && !a.stamped
		refusal, writeErr error
	)
	a.ctx.Go(func() {
		var deltas [][]byte
		next, deltas, refusal = follow(base, push, clusterID, generation)
		if refusal != nil || next == base {
			return
		}
		if stamp {
			writeErr = a.Stamp(clusterID)
		}
		if writeErr == nil {
			writeErr = a.file.save(next, deltas, secret)
		}
	}, func() {
		acknowledge := func() {
			a.pushes[0].reply.Send(&peer.Pushed{Position: a.image.Position, Diverged: errors.Is(refusal, errDiverged)})
			a.pushes, a.storing = a.pushes[1:], false
		}
		switch {
		case refusal != nil:
			a.Logger.Warn("refused the controller's metadata", "error", refusal)
		case writeErr != nil:
			a.SpaceBudget.RequestProbe()
			a.failures++
			if a.failures == 1 || a.failures == maxFailures {
				a.Logger.Error("cannot store the metadata, and so cannot act on it", "error", writeErr)
			}
		case next != base:
			a.image, a.stamped, a.failures = next, true, 0
			a.publish(acknowledge)
			if a.registered() == (a.warning != nil) {
				a.scheduleWarning(warningDelay)
			}
			return
		}
		acknowledge()
	})
}

// follow gives the image that a push leads to, which is base if it brings nothing
// new, and the deltas between the two, which are nil after a snapshot. It refuses a
// generation after the one given, which is the last that this broker's registry has shown.
func follow(base *metadata.Image, push *peer.Push, clusterID string, generation int64) (*metadata.Image, [][]byte, error) {
	if push.ClusterID != clusterID {
		return nil, nil, fmt.Errorf("it is of cluster %s, and this broker of %s", push.ClusterID, clusterID)
	}
	if len(push.Snapshot) > 0 {
		image, err := metadata.DecodeImage(push.Snapshot)
		switch {
		case err != nil:
			return nil, nil, err
		case image.Position.Generation > generation:
			return nil, nil, fmt.Errorf("it is of generation %d, which this broker's registry does not show", image.Position.Generation)
		case !base.Position.Before(image.Position):
			return base, nil, nil
		case image.Position.Generation == base.Position.Generation && regresses(base, image):
			return nil, nil, errDiverged
		}
		return image, nil, nil
	}
	image := base
	var applied [][]byte
	for _, data := range push.Deltas {
		delta, err := metadata.DecodeDelta(data)
		switch at := image.Position; {
		case err != nil:
			return nil, nil, err
		case delta.Generation != at.Generation || delta.Sequence != at.Sequence+1:
			continue
		case !delta.Follows(at):
			return nil, nil, errDiverged
		}
		if image, err = image.Apply(delta); err != nil {
			return nil, nil, err
		}
		applied = append(applied, data)
	}
	return image, applied, nil
}

// regresses catches a snapshot from a log that was rolled back and has grown past
// this broker's copy since. No hash links a snapshot to the past, but within one
// history these numbers never fall.
func regresses(before, after *metadata.Image) bool {
	if after.NextProducerID < before.NextProducerID {
		return true
	}
	for _, old := range before.Brokers {
		if b := after.Broker(old.ID); b != nil && b.Epoch < old.Epoch {
			return true
		}
	}
	for old := range before.Topics.All() {
		topic := after.TopicByID(old.ID)
		if topic == nil {
			continue
		}
		for i, was := range old.Partitions {
			if is := topic.Partition(int32(i)); is == nil || is.Epoch < was.Epoch || is.LeaderEpoch < was.LeaderEpoch {
				return true
			}
		}
	}
	return false
}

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
		a.Registry.Read(func(log registry.MetadataLog, err error) {
			a.ctx.Post(func() { a.pulled(head.Position, log, err) })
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
