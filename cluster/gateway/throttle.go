package gateway

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/wire"
)

// quotaRecheck is how soon a connection that is held notices a change of its quota.
const quotaRecheck = time.Second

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
	if len(view.Access.Quotas) == 0 || c.origin.Follower {
		p.allowance.Rate = 0
		return false
	}
	if string(request.ClientID) != t.clientID {
		t.clientID = string(request.ClientID)
	}
	before := p.allowance
	if p.allowance = auth.AllowanceOf(view, flow, c.origin.Principal, t.clientID); p.allowance.Rate == 0 {
		return false
	}
	now := g.runtime.Now()
	debt := g.ledger.Charge(p.allowance, 0, now)
	if before.Rate == 0 || before.Account != p.allowance.Account {
		// Whoever is new to an account waits out its debt, or reconnecting would escape it.
		p.until = now.Add(debt)
	}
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
