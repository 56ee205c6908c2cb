package kafkaapi

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/fetchsession"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/wire"
)

var _ = register(API{
	Key: kmsg.DescribeClientQuotas, Max: 1, MaxFrame: smallFrame,
	layout: layout{structs(str, i8, str), i8},
	access: onCluster(opDescribeConfigs),
	refuse: codeAt(func(r *kmsg.DescribeClientQuotasResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).describeQuotas),
})

// addressQuotas is the type of entity of Kafka's limits on new connections. There are
// never any, but Kafka's tools ask.
const addressQuotas = "ip"

func (x *exchange) describeQuotas(request *kmsg.DescribeClientQuotasRequest) {
	response := request.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	filter, code, problem := quotaFilter(request.Components)
	response.ErrorCode, response.ErrorMessage = code, nullable(problem)
	if code != 0 {
		x.respond(response)
		return
	}
	response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for quota := range x.view().Access.Quotas.All() {
		if filter[addressQuotas] == nil && selects(filter[rights.QuotaUser], quota.Entity.User, request.Strict) &&
			selects(filter[rights.QuotaClientID], quota.Entity.ClientID, request.Strict) {
			response.Entries = append(response.Entries, describeQuota(quota))
		}
	}
	x.respond(response)
}

type quotaComponent = kmsg.DescribeClientQuotasRequestComponent

func quotaFilter(components []quotaComponent) (byType map[string]*quotaComponent, code messages.Code, problem string) {
	byType = make(map[string]*quotaComponent)
	for _, c := range components {
		switch {
		case c.EntityType == "" || byType[c.EntityType] != nil:
			return nil, kerr.InvalidRequest.Code, "Each component of the filter needs an entity type of its own."
		case !slices.Contains([]string{rights.QuotaUser, rights.QuotaClientID, addressQuotas}, c.EntityType):
			return nil, kerr.UnsupportedVersion.Code, fmt.Sprintf("There are no quotas for entities of type '%.100s'.", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return nil, kerr.InvalidRequest.Code, "A component must match a name exactly, or give no name and match the default or any."
		}
		byType[c.EntityType] = &c
	}
	if byType[addressQuotas] != nil && len(byType) > 1 {
		return nil, kerr.InvalidRequest.Code, "The entity type ip goes with no other."
	}
	return byType, 0, ""
}

// selects reports whether a component, which may be nil, matches a part of an entity.
func selects(c *quotaComponent, part rights.QuotaPart, strict bool) bool {
	switch {
	case c == nil:
		return !strict || part.Scope == rights.QuotaShared
	case c.MatchType == kmsg.QuotasMatchTypeExact:
		return part == rights.QuotaPart{Scope: rights.QuotaNamed, Name: *c.Match}
	case c.MatchType == kmsg.QuotasMatchTypeDefault:
		return part.Scope == rights.QuotaDefault
	default:
		return part.Scope != rights.QuotaShared
	}
}

func describeQuota(quota rights.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	part := func(kind string, part rights.QuotaPart) {
		if part.Scope != rights.QuotaShared {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind, Name: nullable(part.Name)})
		}
	}
	value := func(key string, rate int64) {
		if rate > 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: float64(rate)})
		}
	}
	part(rights.QuotaUser, quota.Entity.User)
	part(rights.QuotaClientID, quota.Entity.ClientID)
	value(rights.ProduceQuotaKey, quota.Produce)
	value(rights.FetchQuotaKey, quota.Fetch)
	return entry
}

var _ = register(API{
	Key: kmsg.AlterClientQuotas, Max: 1, MaxFrame: smallFrame,
	layout: layout{structs(structs(str, str), structs(str, i64, i8)), i8},
	access: onCluster(opAlterConfigs),
	refuse: refusal(func(q *kmsg.AlterClientQuotasRequest, r *kmsg.AlterClientQuotasResponse, code messages.Code) {
		r.Entries = each(q.Entries, func(in kmsg.AlterClientQuotasRequestEntry, out *kmsg.AlterClientQuotasResponseEntry) {
			out.ErrorCode = code
			out.Entity = each(in.Entity, func(in kmsg.AlterClientQuotasRequestEntryEntity, out *kmsg.AlterClientQuotasResponseEntryEntity) {
				out.Type, out.Name = in.Type, in.Name
			})
		})
	}),
	handle: toController,
})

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
	p, view := &t.flows[flow], g.config.Backend.View()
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
	now := g.config.Runtime.Now()
	excess := g.usage.Charge(p.quota, 0, now)
	if before.Rate == 0 || before.Account != p.quota.Account {
		// A connection that is new to a quota waits until that is no longer exceeded, or reconnecting
		// would escape it. No response has told the client to wait, so it may time out, and a request
		// served after that only adds to the wait of its retry. A consumer therefore gets an empty
		// response with the throttle time at once. A producer could only be told by refusing its batch,
		// which later batches would then overtake, so it waits and in the end is disconnected.
		p.until, p.refuseNext = now.Add(excess), false
		if flow == auth.Fetched {
			p.until, p.refuseNext = now, true
		} else if _, acks := wire.PeekProduce(request.Version, request.Body); excess > clientTimeout && acks != 0 {
			p.until, p.refuseNext = now.Add(clientTimeout), true
		}
	}
	p.refuseNext = p.refuseNext && excess > 0
	wait := min(excess, p.until.Sub(now))
	if wait > 0 && t.waking.CompareAndSwap(false, true) {
		g.config.Runtime.AfterFunc(min(wait, quotaRecheck), func() {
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
	now := c.gateway.config.Runtime.Now()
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
