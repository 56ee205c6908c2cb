// Package controller is the actor that runs a cluster's metadata. Every broker has
// one, and it acts while its broker holds the registry's lock. Package policy makes the
// decisions. This package gathers the facts for them, commits them, and propagates them.
//
// Each period as the controller is a term, which goes through these phases:
//
//	loading ──► probing ──► active
//	   │           │          │
//	   └───────────┴──────────┴──► halting ──► frozen ◄──► restoring
//
// A term reads the log, then pings the brokers before its first write, because
// only they can show that the registry was wiped or rolled back. If one does, the
// term halts and writes nothing but a restore. Whenever a term is unsure of the
// log, it ends, and a new one reads the log again.
//
// This package is the broker's own and may change in any release.
package controller

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Config is what a controller needs of its broker.
type Config struct {
	Node messages.NodeID
	// Registry is joined by the broker, not by the controller.
	Registry registry.Registry
	// Network is nil for a lone broker.
	Network peer.Network
	// Local is the controller's own broker.
	Local    peer.Handler
	Settings *settings.Broker
	Logger   *slog.Logger
	// OnFatal reports that a lone broker's metadata is beyond repair.
	OnFatal func(error)
}

// Handle is the way to a broker's controller actor. It is safe for concurrent use.
type Handle struct {
	ref *stage.Ref
	// resigned is here so that it outlasts a restart of the actor.
	resigned atomic.Bool
}

// Start spawns the actor.
func Start(st *stage.Stage, config Config) *Handle {
	h := &Handle{}
	h.ref = st.Spawn("controller", func() stage.Actor { return &actor{Config: config, resigned: &h.resigned} })
	return h
}

// Serve takes a request for the controller, and answers with a [peer.Decision].
func (h *Handle) Serve(message peer.Message, reply func(peer.Message)) {
	h.ref.Send(&request{message: message, reply: reply})
}

// Resign gives up the lock for good, once the write under way has been propagated.
// done is called when the broker no longer holds it, which takes a registry that works.
func (h *Handle) Resign(done func()) {
	h.resigned.Store(true)
	h.ref.Send(&resignation{done: func(struct{}) { done() }})
}

// Stop ends the actor. The lock goes when the broker leaves the registry.
func (h *Handle) Stop(done func()) { h.ref.Stop(done) }

// request is a broker's request on its way to a decision.
type request struct {
	message peer.Message
	reply   messages.Reply[peer.Message]
	// decision is set when a draft takes the request, and may be sent once it commits.
	decision *peer.Decision
	answered bool
	arrived  time.Time
}

func (r *request) fail(code messages.Code) { r.reply.Send(&peer.Decision{Code: code}) }

func (r *request) Abort() { r.fail(kerr.NotController.Code) }

func (r *request) answer() {
	r.answered = true
	r.reply.Send(r.decision)
}

type resignation struct {
	done messages.Reply[struct{}]
}

func (r *resignation) Abort() { r.done.Send(struct{}{}) }

const (
	// retryDelay is the wait after the registry has failed or refused.
	retryDelay = 100 * time.Millisecond
	// holdOff is the least time for which a broker that cannot be the controller
	// leaves the lock to others.
	holdOff = time.Second
)

// actor campaigns for the lock, and runs a term while it holds it. It acts on the
// registry's state, not on events, so a restarted actor finds its place again.
type actor struct {
	Config
	resigned *atomic.Bool
	ctx      *stage.Context
	unwatch  func()

	state registry.State
	// term is nil unless state shows that this broker holds the lock.
	term *term
	// lockBusy is true while a call on the lock, or the pause after one, lasts.
	lockBusy bool
	// holdOffUntil is when this broker may want the lock again.
	holdOffUntil time.Time
	// betweenTerms is true during the delay before this broker starts another term.
	betweenTerms bool
	resignations []*resignation

	// monitor is nil unless another broker holds the lock, or was the last to hold it.
	monitor *monitor
	// evicted has the lock holders that this broker has evicted and not heard from since.
	evicted map[messages.NodeID]messages.UUID

	// outcome is the last restore order that this actor has dealt with.
	outcome   registry.RestoreOrder
	reporting bool
}

func (a *actor) Start(ctx *stage.Context) {
	a.ctx, a.evicted = ctx, map[messages.NodeID]messages.UUID{}
	a.unwatch = a.Registry.Watch(stage.Callback(ctx, a.observe))
}

func (a *actor) Receive(_ *stage.Context, message any) {
	switch message := message.(type) {
	case *request:
		switch ask, isVote := message.message.(*peer.AskVote); {
		case isVote && a.monitor != nil && a.monitor.holder.Incarnation == ask.Holder:
			message.reply.Send(&peer.Vote{Down: a.monitor.down()})
		case isVote || a.term == nil:
			message.Abort()
		default:
			a.term.receive(message)
		}
	case *resignation:
		a.resignations = append(a.resignations, message)
	}
}

// Idle puts all that has arrived into one commit.
func (a *actor) Idle(*stage.Context) {
	a.campaign()
	if a.term != nil {
		a.term.advance()
		// The term may have stepped down, or finished what a resignation waited for.
		a.campaign()
	}
	a.reportOutcome()
}

func (a *actor) Stop(*stage.Context) {
	a.endTerm()
	a.finishResignations()
	if a.unwatch != nil {
		a.unwatch()
	}
}

func (a *actor) observe(state registry.State) {
	before := a.state
	a.state = state
	a.updateMonitor(before)
	switch {
	case before.Err != nil && state.Err == nil && state.Head == nil:
		// The registry may have come back wiped. Brokers with data get time to say so
		// before one without founds a new cluster.
		a.stepDown(holdOff)
	case a.term == nil:
	case !a.holdsLock():
		if a.term.phase == active {
			a.Logger.Warn("this broker has lost the controller lock")
		}
		a.endTerm()
		if state.Err == nil && state.Head != nil {
			// The others may have evicted this broker, and must then win the next race.
			a.stepDown(holdOff)
		}
	case a.term.outdatedBy(before, state):
		a.endTerm()
	}
}

func (a *actor) holdsLock() bool {
	s := a.state
	return s.Self != nil && s.Controller != nil && s.Controller.Incarnation == s.Self.Incarnation
}

func (a *actor) wantsLock() bool {
	return a.isMember() && !a.resigned.Load() && !a.ctx.Now().Before(a.holdOffUntil)
}

// isMember reports whether this broker holds its node ID, and is of the registry's cluster.
func (a *actor) isMember() bool {
	s := a.state
	return s.Self != nil && (s.Head == nil || s.Self.ClusterID == "" || s.Self.ClusterID == s.Head.ClusterID)
}

func (a *actor) campaign() {
	holds, wants := a.holdsLock(), a.wantsLock()
	switch {
	case holds && wants:
		if a.term == nil && !a.betweenTerms {
			a.term = newTerm(a)
			a.term.load()
		}
	case holds:
		if a.term != nil && a.resigned.Load() && a.term.unfinished() {
			return
		}
		a.endTerm()
		a.callLock(a.Registry.Unlock)
	case wants && a.state.Controller == nil:
		a.callLock(a.Registry.Lock)
	default:
		a.finishResignations()
	}
}

// callLock pauses after a success too, as the state may lag behind the reply.
func (a *actor) callLock(call func(reply func(error))) {
	if a.lockBusy {
		return
	}
	a.lockBusy = true
	call(stage.Callback(a.ctx, func(err error) {
		delay := retryDelay / 5
		if err != nil {
			a.Logger.Debug("could not take or free the controller lock", "error", err)
			delay = retryDelay
		}
		a.ctx.After(delay, func() { a.lockBusy = false })
	}))
}

func (a *actor) finishResignations() {
	for _, r := range a.resignations {
		r.done.Send(struct{}{})
	}
	a.resignations = nil
}

func (a *actor) endTerm() {
	if t := a.term; t != nil {
		a.term = nil
		t.end()
	}
}

// startOver ends the term, and begins another after delay if the lock is still held.
func (a *actor) startOver(delay time.Duration) {
	a.endTerm()
	a.betweenTerms = true
	a.ctx.After(delay, func() { a.betweenTerms = false })
}

// stepDown ends the term, and leaves the lock to others for at least that long.
func (a *actor) stepDown(least time.Duration) {
	a.endTerm()
	wait := least + time.Duration(a.ctx.Runtime().Uint64()%uint64(holdOff))
	a.holdOffUntil = a.ctx.Now().Add(wait)
	a.ctx.After(wait, func() {}) // Idle follows, and campaigns.
}

// order gives the restore order that waits for this actor, if there is one.
func (a *actor) order() (registry.RestoreOrder, bool) {
	order := a.state.Restore
	return order, order.Pending() && order.ID != a.outcome.ID
}

func (a *actor) reportOutcome() {
	if a.reporting || !a.state.Restore.Pending() || a.state.Restore.ID != a.outcome.ID {
		return
	}
	a.reporting = true
	a.Registry.SetRestore(a.outcome, stage.Callback(a.ctx, func(err error) {
		if err != nil {
			a.Logger.Debug("could not write the outcome of a restore", "error", err)
		}
		a.ctx.After(retryDelay, func() { a.reporting = false })
	}))
}
