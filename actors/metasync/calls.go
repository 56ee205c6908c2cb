package metasync

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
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

// Admin uses a default timeout if the given one is not positive.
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

func (h *Handle) Report(r peer.ReplicaReport, reply func(messages.Code)) {
	h.ref.Load().Send(&report{report: r, reply: reply})
}

func (h *Handle) AllocateProducerIDs(reply func(first int64, count int32, code messages.Code)) {
	h.call(&peer.AskProducerIDs{}, callTimeout, func(d *peer.Decision) { reply(d.FirstID, d.Count, d.Code) })
}

func (h *Handle) ConfirmRemovals(removals []metadata.Removal, reply func(messages.Code)) {
	h.call(&peer.RemovalsDone{Removals: slices.Clone(removals)}, callTimeout, func(d *peer.Decision) { reply(d.Code) })
}

type drainRequest struct {
	done messages.Reply[struct{}]
}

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

const (
	// callTimeout bounds the requests whose caller states no timeout.
	callTimeout = 10 * time.Second
	// attemptTimeout leaves the controller time to wait for slow brokers.
	attemptTimeout = 3 * time.Second
	// A refused request is repeated with a backoff, but at once if the controller changes.
	firstRetryDelay   = 5 * time.Millisecond
	longestRetryDelay = 200 * time.Millisecond

	// Beyond these bounds a request times out at once.
	maxCalls   = 4096
	maxReports = 1 << 18
	// reportsPerCall keeps a batch at a few hundred kilobytes.
	reportsPerCall = 4096
)

// call is a request to the controller, from its first attempt to its answer.
type call struct {
	message peer.Message
	timeout time.Duration
	reply   messages.Reply[*peer.Decision]

	deadline time.Time
	// to is where the latest attempt went. If that has failed, the next is due at retryAt.
	to       target
	attempts int
	retryAt  time.Time
	// decision waits for the view to reach its position.
	decision *peer.Decision
}

func (c *call) Abort() { c.reply.Send(&peer.Decision{Code: kerr.RequestTimedOut.Code}) }

type report struct {
	report peer.ReplicaReport
	reply  messages.Reply[messages.Code]
}

func (r *report) Abort() { r.reply.Send(kerr.RequestTimedOut.Code) }

type calls struct {
	open  []*call
	alarm *stage.Alarm
	// reports wait while a batch is under way, so a large failover takes few commits.
	reports   []*report
	reporting bool
}

func (c *calls) abort() {
	for _, call := range c.open {
		call.Abort()
	}
	for _, r := range c.reports {
		r.Abort()
	}
}

func (c *calls) queueReport(r *report) {
	if len(c.reports) >= maxReports {
		r.Abort()
		return
	}
	c.reports = append(c.reports, r)
}

func (a *actor) submit(c *call) {
	if len(a.calls.open) >= maxCalls {
		c.Abort()
		return
	}
	if admin, ok := c.message.(*peer.AdminRequest); ok {
		admin.ID = messages.NewUUID(a.ctx.Runtime().Uint64)
	}
	c.deadline = a.ctx.Now().Add(c.timeout)
	a.calls.open = append(a.calls.open, c)
}

func (a *actor) batchReports() {
	c := &a.calls
	if c.reporting || len(c.reports) == 0 {
		return
	}
	n := min(len(c.reports), reportsPerCall)
	batch, message := c.reports[:n:n], &peer.Reports{}
	c.reports, c.reporting = c.reports[n:], true
	for _, r := range batch {
		message.Reports = append(message.Reports, r.report)
	}
	a.submit(&call{message: message, timeout: callTimeout, reply: func(d *peer.Decision) {
		c.reporting = false
		for i, r := range batch {
			if d.Code == 0 && i < len(d.Codes) {
				r.reply.Send(d.Codes[i])
			}
			r.Abort()
		}
	}})
}

// advanceCalls answers the calls that are over, and makes the attempts that are due.
func (a *actor) advanceCalls() {
	c, now, to := &a.calls, a.ctx.Now(), a.controllerAt()
	view := a.handle.View()
	for _, call := range c.open {
		switch d := call.decision; {
		case d != nil && (d.Code != 0 || view != nil && !view.Position.Before(d.Position)):
			call.reply.Send(d)
		case !now.Before(call.deadline):
			call.Abort()
		}
	}
	c.open = slices.DeleteFunc(c.open, func(call *call) bool { return call.reply == nil })
	a.batchReports()
	if len(c.open) == 0 {
		c.alarm.Stop()
	}
	for _, call := range c.open {
		c.alarm.By(call.deadline)
		switch {
		case call.decision != nil || !to.known:
		case call.to != to || !call.retryAt.IsZero() && !now.Before(call.retryAt):
			a.attempt(call, to)
		case !call.retryAt.IsZero():
			c.alarm.By(call.retryAt)
		}
	}
}

func (a *actor) attempt(c *call, to target) {
	if c.to != to {
		c.attempts = 0
	}
	c.attempts++
	c.to, c.retryAt = to, time.Time{}
	attempt := c.attempts
	a.send(to, c.message, attemptTimeout, func(d *peer.Decision) {
		switch {
		case c.decision != nil:
		case d != nil && d.Code != kerr.NotController.Code:
			c.decision = d
		case c.to == to && c.attempts == attempt:
			c.retryAt = a.ctx.Now().Add(backoff.Nth(attempt-1, firstRetryDelay, longestRetryDelay))
		}
	})
}

// send makes one attempt. f runs in the actor, and gets nil if there was no answer.
func (a *actor) send(to target, message peer.Message, timeout time.Duration, f func(*peer.Decision)) {
	deliver := stage.Callback(a.ctx, f)
	reply := func(answer peer.Message) {
		decision, _ := answer.(*peer.Decision)
		deliver(decision)
	}
	switch {
	case to.node == a.Node:
		a.handle.controller.Serve(message, reply)
	case a.Network == nil:
		reply(nil)
	default:
		a.Network.Call(to.address, message, timeout, func(answer peer.Message, _ error) { reply(answer) })
	}
}
