package kafkaapi

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/fetchsession"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// quotaRecheck is how soon a connection that is held notices a change of its quota.
	quotaRecheck = time.Second
	// clientTimeout is the usual request.timeout.ms. A client that was told of no
	// throttle time has given up on its request by then.
	clientTimeout = 30 * time.Second
)

var errHeldTooLong = errors.New("its first Produce waited 30 s for the quota that it shares, and was not written")

// throttle holds a connection to its quotas. As in Kafka, the request that goes over
// is served, and its answer says how long to wait. A client that does not wait gains
// nothing: its next request starts when that time is up, and meanwhile its socket is
// not read.
type throttle struct {
	clientID string
	flows    [2]flowThrottle
	// waking says that a timer will have the request offered again.
	waking atomic.Bool
}

// flowThrottle is the throttle of one direction. Only the current request touches it.
type flowThrottle struct {
	quota auth.Quota
	until time.Time
	// refuseNext says that the wait ends while the quota is still exceeded, so the request must not be served.
	refuseNext bool
}

// throttled reports whether a request must wait for its quota, and arranges a retry
// if so.
func (c *connection) throttled(request *wire.Request) bool {
	flow := auth.Produced
	if request.Key == kmsg.Fetch {
		flow = auth.Fetched
	} else if request.Key != kmsg.Produce {
		return false
	}
	g, t := c.gateway, &c.throttle
	p, view := &t.flows[flow], g.backend.View()
	if view.Access.Quotas.Len() == 0 || c.origin.Follower {
		p.quota.Rate = 0
		return false
	}
	if string(request.ClientID) != t.clientID {
		t.clientID = string(request.ClientID)
	}
	before := p.quota
	p.quota = auth.QuotaOf(view, flow, c.origin.Principal, t.clientID)
	if p.quota.Rate == 0 {
		return false
	}
	now := g.runtime.Now()
	excess := g.usage.Charge(p.quota, 0, now)
	if before.Rate == 0 || before.Account != p.quota.Account {
		// A connection that is new to a quota waits until that is no longer exceeded, or reconnecting
		// would escape it. No response has told the client to wait, so it may time out, and a request
		// served after that only adds to the wait of its retry. A consumer therefore gets an empty
		// response with the throttle time at once. A producer could only be told by refusing its batch,
		// which later batches would then overtake, so it waits and in the end is disconnected.
		p.until, p.refuseNext = now.Add(excess), false
		switch {
		case flow == auth.Fetched:
			p.until, p.refuseNext = now, true
		case excess > clientTimeout && wire.ProduceAcks(request.Version, request.Body) != 0:
			p.until, p.refuseNext = now.Add(clientTimeout), true
		}
	}
	p.refuseNext = p.refuseNext && excess > 0
	wait := min(excess, p.until.Sub(now))
	if wait > 0 && t.waking.CompareAndSwap(false, true) {
		g.runtime.AfterFunc(min(wait, quotaRecheck), func() {
			t.waking.Store(false)
			c.pipeline.Retry()
		})
	}
	return wait > 0
}

// mustRefuse reports whether the current request stopped waiting only to be refused.
func (c *connection) mustRefuse(flow auth.Flow) bool {
	p := &c.throttle.flows[flow]
	refuseNext := p.refuseNext && p.quota.Rate > 0
	p.refuseNext = false
	return refuseNext
}

// tellToWait answers a Fetch with nothing but its throttle time, as Kafka does.
func (x *exchange) tellToWait(request *kmsg.FetchRequest) {
	response := request.ResponseKind().(*kmsg.FetchResponse)
	response.ThrottleMillis = x.conn.charge(auth.Fetched, 0)
	if fetchsession.IsIncremental(request) {
		response.ErrorCode = kerr.FetchSessionIDNotFound.Code // the session has missed this request's changes
	}
	x.respond(response)
}

// charge counts the bytes of the current request, and gives its throttle time.
func (c *connection) charge(flow auth.Flow, bytes int) (millis int32) {
	p := &c.throttle.flows[flow]
	if p.quota.Rate == 0 {
		return 0
	}
	now := c.gateway.runtime.Now()
	wait := c.gateway.usage.Charge(p.quota, bytes, now)
	p.until = now.Add(wait)
	return int32(wait.Milliseconds())
}

// fetchAllowance caps a fetch at a second's worth of its quota, so that a consumer
// gets an even flow rather than bursts with long pauses.
func (c *connection) fetchAllowance(bytes int) int {
	if rate := c.throttle.flows[auth.Fetched].quota.Rate; rate > 0 {
		return int(min(int64(bytes), rate))
	}
	return bytes
}
