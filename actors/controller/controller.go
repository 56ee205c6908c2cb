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

// Abort implements [messages.Aborter].
func (r *request) Abort() { r.fail(kerr.NotController.Code) }

func (r *request) answer() {
	r.answered = true
	r.reply.Send(r.decision)
}

type resignation struct {
	done messages.Reply[struct{}]
}

// Abort implements [messages.Aborter].
func (r *resignation) Abort() { r.done.Send(struct{}{}) }
