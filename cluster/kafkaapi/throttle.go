package kafkaapi

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// quotaRecheck is how soon a connection that is held notices a change of its quota.
	quotaRecheck = time.Second
	// clientPatience is the usual request.timeout.ms. A client that was told of no
	// throttle time has given up on its request by then.
	clientPatience = 30 * time.Second
)

var errHeldTooLong = errors.New("its first Produce waited 30 s for the quota that it shares, and was not written")

// throttle holds a connection to its quotas. As in Kafka, the request that goes over
// is served, and its answer says how long to wait. A client that does not wait gains
// nothing: its next request starts when that time is up, and meanwhile its socket is
// not read.
type throttle struct {
	clientID string
	flows    [2]pace
	// waking says that a timer will have the request offered again. connection.mu guards it.
	waking bool
}

// pace is the throttle of one flow. It belongs to the request in hand.
type pace struct {
	allowance auth.Allowance
	until     time.Time
	// untold says that the wait ends before the debt is paid, so the request must not be served.
	untold bool
}

// throttled reports whether a request must wait for its quota, and arranges a retry
// if so. The caller holds mu.
func (c *connection) throttled(request *wire.Request) bool {
	flow := auth.Produced
	if request.API.Key == kmsg.Fetch {
		flow = auth.Fetched
	} else if request.API.Key != kmsg.Produce {
		return false
	}
	g, t := c.gateway, &c.throttle
	p, view := &t.flows[flow], g.backend.View()
	if view.Access.Quotas.Len() == 0 || c.origin.Follower {
		p.allowance.Rate = 0
		return false
	}
	if string(request.ClientID) != t.clientID {
		t.clientID = string(request.ClientID)
	}
	before := p.allowance
	p.allowance = auth.AllowanceOf(view, flow, c.origin.Principal, t.clientID)
	if p.allowance.Rate == 0 {
		return false
	}
	now := g.runtime.Now()
	debt := g.ledger.Charge(p.allowance, 0, now)
	if before.Rate == 0 || before.Account != p.allowance.Account {
		// Whoever is new to an account waits out its debt, or reconnecting would escape it.
		// No answer has told it so, and a request served after its client gave up adds to
		// the debt that the next try waits for. So a consumer is told at once. A producer
		// could be told only by a refusal, which its later batches would overtake.
		p.until, p.untold = now.Add(debt), false
		switch {
		case flow == auth.Fetched:
			p.until, p.untold = now, true
		case debt > clientPatience && wire.ProduceAcks(request.Version, request.Body) != 0:
			p.until, p.untold = now.Add(clientPatience), true
		}
	}
	p.untold = p.untold && debt > 0
	wait := min(debt, p.until.Sub(now))
	if wait > 0 && !t.waking {
		t.waking = true
		g.runtime.AfterFunc(min(wait, quotaRecheck), func() {
			c.mu.Lock()
			t.waking = false
			c.unlockAndRetry()
		})
	}
	return wait > 0
}

// outOfTurn reports whether the request in hand was let through only to be turned away.
func (c *connection) outOfTurn(flow auth.Flow) bool {
	p := &c.throttle.flows[flow]
	untold := p.untold && p.allowance.Rate > 0
	p.untold = false
	return untold
}

// tellToWait answers a Fetch with nothing but its throttle time, as Kafka does.
func (x *exchange) tellToWait(request *kmsg.FetchRequest) {
	response := request.ResponseKind().(*kmsg.FetchResponse)
	response.ThrottleMillis = x.conn.charge(auth.Fetched, 0)
	if request.SessionEpoch != newSession && request.SessionEpoch != noSession {
		response.ErrorCode = kerr.FetchSessionIDNotFound.Code // the session has missed this request's changes
	}
	x.respond(response)
}

// charge counts the bytes of the request in hand, and gives its throttle time.
func (c *connection) charge(flow auth.Flow, bytes int) (millis int32) {
	p := &c.throttle.flows[flow]
	if p.allowance.Rate == 0 {
		return 0
	}
	now := c.gateway.runtime.Now()
	wait := c.gateway.ledger.Charge(p.allowance, bytes, now)
	p.until = now.Add(wait)
	return int32(wait.Milliseconds())
}

// fetchAllowance caps a fetch at a second's worth of its quota, so that a consumer
// gets an even flow rather than bursts with long pauses.
func (c *connection) fetchAllowance(bytes int) int {
	if rate := c.throttle.flows[auth.Fetched].allowance.Rate; rate > 0 {
		return int(min(int64(bytes), rate))
	}
	return bytes
}
