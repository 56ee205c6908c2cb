package metasync

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

const (
	// drainTimeout covers a change of controller. Without the registry there is
	// little hope, and briefDrainTimeout applies.
	drainTimeout      = 5 * time.Second
	briefDrainTimeout = time.Second
	resignTimeout     = 2 * time.Second
)

var _ peer.Controller = (*Handle)(nil)

func (h *Handle) call(message peer.Message, timeout time.Duration, reply func(*peer.Decision)) {
	h.ref.Load().Send(&call{message: message, timeout: timeout, reply: reply})
}

// Admin implements [peer.Controller]. A timeout that is not positive stands for a default.
func (h *Handle) Admin(request kmsg.Request, timeout time.Duration, reply func(kmsg.Response, messages.Code)) {
	if timeout <= 0 {
		timeout = callTimeout
	}
	message := &peer.AdminRequest{Key: request.Key(), Version: request.GetVersion(), Body: request.AppendTo(nil)}
	response := request.ResponseKind()
	response.SetVersion(message.Version)
	h.call(message, timeout, func(d *peer.Decision) {
		switch {
		case d.Code != 0:
			reply(nil, d.Code)
		case response.ReadFrom(d.Body) != nil:
			reply(nil, kerr.UnknownServerError.Code)
		default:
			reply(response, 0)
		}
	})
}

// Report implements [peer.Controller].
func (h *Handle) Report(r peer.ReplicaReport, reply func(messages.Code)) {
	h.ref.Load().Send(&report{report: r, reply: reply})
}

// AllocateProducerIDs implements [peer.Controller].
func (h *Handle) AllocateProducerIDs(reply func(first int64, count int32, code messages.Code)) {
	h.call(&peer.AskProducerIDs{}, callTimeout, func(d *peer.Decision) { reply(d.FirstID, d.Count, d.Code) })
}

// ConfirmRemovals implements [peer.Controller].
func (h *Handle) ConfirmRemovals(removals []metadata.Removal, reply func(messages.Code)) {
	h.call(&peer.RemovalsDone{Removals: slices.Clone(removals)}, callTimeout, func(d *peer.Decision) { reply(d.Code) })
}

type drainRequest struct {
	done messages.Reply[struct{}]
}

// Abort implements [messages.Aborter].
func (d *drainRequest) Abort() { d.done.Send(struct{}{}) }

func (a *actor) drain(d *drainRequest) {
	view := a.handle.View()
	successor := func(b *metadata.Broker) bool { return b.ID != a.Node && b.Active() }
	if view == nil || !view.Registered() || !view.Settings.ControlledShutdown || !slices.ContainsFunc(view.Brokers, successor) {
		d.done.Send(struct{}{})
		return
	}
	a.drains = append(a.drains, d)
	timeout := drainTimeout
	if trouble, _ := a.registryTrouble(); trouble != "" {
		timeout = briefDrainTimeout
	}
	message := &peer.Drain{From: messages.Follower{Node: a.Node, BrokerEpoch: view.BrokerEpoch}}
	a.submit(&call{message: message, timeout: timeout, reply: func(decision *peer.Decision) {
		if d.done == nil {
			return
		}
		if decision.Code != 0 {
			a.Logger.Warn("stopping without handing leadership over", "cause", messages.CodeName(decision.Code))
		}
		a.ctx.After(resignTimeout, d.Abort)
		a.handle.controller.Resign(func() { a.ctx.Post(d.Abort) })
	}})
}
