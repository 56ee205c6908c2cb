package partitions

import (
	"slices"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// actor is one life of the supervisor. Its children end with it, and the next life
// spawns them again.
type actor struct {
	*Supervisor
	ctx *stage.Context
	// view is the last that this life has acted on, or nil.
	view *metadata.View
	// folders has an entry for each folder that is in use, with those who wait for it.
	folders map[string][]func()
	// removed has the orders that were carried out, until the controller withdraws them.
	// confirming is true while it is being told of them.
	removed    []metadata.Removal
	confirming bool
	logList    logList
}

func (a *actor) Start(ctx *stage.Context) {
	a.ctx, a.logList.alarm = ctx, ctx.NewAlarm(a.writeLogList)
	ctx.Self().Send(&viewChanged{})
}

func (a *actor) Receive(_ *stage.Context, message any) {
	changed, ok := message.(*viewChanged)
	if !ok {
		return
	}
	wasReady := a.View() != nil
	if view := a.receivedView.Load(); view != a.view && !a.closing.Load() {
		a.reconcile(view)
	}
	changed.applied.Send(struct{}{})
	if !wasReady && a.View() != nil {
		a.config.OnReady()
	}
}

// Stop runs just before the stage stops the children. Unless the broker is
// stopping in good order, the replicas leave their logs unsynced, as after a panic of their own.
func (a *actor) Stop(*stage.Context) {
	a.locked(func() { clear(a.coordinators) })
	if a.closing.Load() {
		for _, r := range a.sortedRoutes() {
			a.closeReplica(r, func() {})
		}
		// A life that failed half way through a view may not have spawned every replica.
		a.logsClosed.Store(a.view == a.View())
	}
}

// locked changes the fields that other goroutines read.
func (a *actor) locked(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// reconcile starts, stops and wakes children. It visits only the topics that have changed.
func (a *actor) reconcile(view *metadata.View) {
	before, first := a.view, a.view == nil
	if first {
		before = metadata.NewView(nil, view.Self, messages.UUID{}, view.Settings)
		a.locked(func() { clear(a.fetchers) })
	}
	// A replica may read the view at any moment, and then needs the fetcher for its leader.
	for _, topic := range view.ChangedTopics(before.Image) {
		a.spawnFetchers(topic, view.Self)
	}
	a.view = view
	a.actorView.Store(view)

	// A folder's users take turns in the order of these three steps, so a topic that
	// is made again under its old name finds the folder gone.
	if first {
		for _, r := range a.sortedRoutes() {
			a.stopUnlessHosted(r.id)
		}
	}
	for old := range view.ChangedTopics(before.Image) {
		for id := range partitionsOf(old) {
			a.stopUnlessHosted(id)
		}
	}
	a.startRemovals(before)
	var deleted []string
	for old, topic := range view.ChangedTopics(before.Image) {
		a.updateReplicas(old, topic, before)
		if topic == nil {
			deleted = append(deleted, old.Name)
		}
	}

	if !first && (view.Settings != before.Settings || !slices.Equal(view.Brokers, before.Brokers)) {
		a.tellReplicas(view)
		a.wakeFetchers(before)
	}
	a.updateCoordinators(deleted)
	a.logListChanged()
	if shown := a.View(); shown != nil {
		for old, topic := range view.ChangedTopics(shown.Image) {
			a.locked(func() { a.counters.topicChanged(old, topic, view.Self) })
		}
	}
	a.clientView.Store(view)
}
