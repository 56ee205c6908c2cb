package metasync

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// maxWaiting bounds the peer requests that wait for the disk. More are aborted.
const maxWaiting = 64

// retained is the state that outlasts a restart of the actor. Two runs of an actor never overlap, so it needs no lock.
type retained struct {
	loaded    bool
	clusterID string
	// image is what is stored, or empty. It may be from an earlier run.
	image *metadata.Image
	// published is the last view that was passed to OnView.
	published *metadata.View
	// cleanIncarnation is the run that stopped cleanly before this one, if known.
	cleanIncarnation messages.UUID
	// storedAtStart is where the stored copy stood, if it was intact.
	storedAtStart *metadata.Position
	// mayClaim is true once this run may join the registry.
	mayClaim bool
}

type actor struct {
	Config
	*retained
	handle *Handle
	ctx    *stage.Context

	// early has the requests that came before the stored copy was read.
	early []*peerRequest
	membership
	authority
	store
	pull
	calls calls
	// drains has the Drain calls that are under way.
	drains []*drainRequest
}

func (a *actor) Start(ctx *stage.Context) {
	a.ctx = ctx
	a.handle.ref.Store(ctx.Self())
	a.file = &copyFile{fs: a.FS, path: filepath.Join(a.Dir, copyName)}
	a.calls.alarm = ctx.NewAlarm(func() {}) // Idle follows, and looks at what is due.
	if a.loaded {
		a.begin()
		return
	}
	var (
		stored storedCopy
		err    error
	)
	ctx.Go(func() { stored, err = a.file.load() }, func() {
		switch {
		case errors.Is(err, registry.ErrStoredNewer), errors.Is(err, metadata.ErrNewerFormat):
			a.handle.fail(err)
		case err != nil:
			ctx.Fail(err)
		default:
			a.adopt(stored)
			a.begin()
		}
	})
}

func (a *actor) adopt(stored storedCopy) {
	if stored.damage != nil {
		a.Logger.Warn("the stored metadata is cut short; the controller will supply the rest", "file", a.file.path, "error", stored.damage)
	}
	a.loaded, a.image = true, metadata.EmptyImage()
	switch {
	case stored.image == nil:
	case a.clusterID != "" && a.clusterID != stored.image.ClusterID:
		a.Logger.Warn("the stored metadata is another cluster's, and will be replaced", "file", a.file.path)
		a.file.forget()
	default:
		a.image, a.clusterID = stored.image, stored.image.ClusterID
		a.handle.secret.Store(&stored.secret)
		if stored.damage == nil {
			a.storedAtStart = new(stored.image.Position)
		}
		if b := a.image.Broker(a.Node); b != nil && b.Epoch == a.CleanEpoch {
			a.cleanIncarnation = b.Incarnation
		}
	}
}

func (a *actor) begin() {
	// The actor may have failed between storing an image and publishing it.
	a.publish(func() {})
	a.watchRegistry()
	for _, r := range a.early {
		a.serve(r)
	}
	a.early = nil
}

func (a *actor) Receive(_ *stage.Context, message any) {
	switch message := message.(type) {
	case *peerRequest:
		a.serve(message)
	case *call:
		a.submit(message)
	case *report:
		a.calls.queueReport(message)
	case *drainRequest:
		a.drain(message)
	}
}

func (a *actor) Idle(*stage.Context) {
	if a.loaded {
		a.serveConfirmed()
		a.storeNext()
		a.considerPull()
		a.sendHello()
	}
	a.advanceCalls()
}

func (a *actor) Stop(*stage.Context) {
	for _, r := range slices.Concat(a.early, a.unconfirmed, a.pushes) {
		r.Abort()
	}
	for _, d := range a.drains {
		d.Abort()
	}
	a.calls.abort()
	if a.unwatch != nil {
		a.unwatch()
	}
}

// joinQueue adds the request to a queue, or aborts it if the queue is full.
func (r *peerRequest) joinQueue(queue *[]*peerRequest) (joined bool) {
	if len(*queue) >= maxWaiting {
		r.Abort()
		return false
	}
	*queue = append(*queue, r)
	return true
}

func (a *actor) serve(r *peerRequest) {
	if !a.loaded {
		r.joinQueue(&a.early)
		return
	}
	if !a.obeys(r.message) {
		a.awaitConfirmation(r)
		return
	}
	switch message := r.message.(type) {
	case *peer.Ping:
		r.reply.Send(a.pong(message))
	case *peer.Push:
		r.joinQueue(&a.pushes)
	case *peer.AskCopy:
		answer := &peer.Copy{Node: a.Node, Secret: a.handle.Secret(), Serving: a.handle.View() != nil}
		if a.image.ClusterID != "" {
			answer.Snapshot = a.image.Encode()
		}
		r.reply.Send(answer)
	}
}

func (a *actor) registered() bool {
	b := a.image.Broker(a.Node)
	return b != nil && b.Incarnation == a.handle.incarnation
}

// publish hands the stored image to the broker, and runs then once the broker has applied it.
func (a *actor) publish(then func()) {
	switch {
	case a.published != nil:
		a.published = a.published.Next(a.image)
	case a.registered():
		a.published = metadata.NewView(a.image, a.Node, a.handle.incarnation, a.Settings)
	default:
		then()
		return
	}
	view := a.published
	a.OnView(view, func() {
		a.handle.view.Store(view)
		a.ctx.Post(then)
	})
}
