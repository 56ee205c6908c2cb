package kafkaapi

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/wire"
)

// caller is a connection's client and its rights under one view.
type caller struct {
	auth.Rights
	conn *connection
	view *metadata.View
}

func (c *connection) caller(view *metadata.View) caller {
	if c.origin.Follower {
		return caller{auth.All(), c, view}
	}
	return caller{auth.For(view, c.origin.Principal, c.origin.Host), c, view}
}

// need gives the code with which to refuse an operation, or 0, and logs a refusal.
func (c caller) need(op kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) messages.Code {
	if c.Allows(op, resource, name) {
		return 0
	}
	c.conn.logDenial(op, resource, name)
	switch resource {
	case kmsg.ACLResourceTypeTopic:
		return kerr.TopicAuthorizationFailed.Code
	case kmsg.ACLResourceTypeGroup:
		return kerr.GroupAuthorizationFailed.Code
	case kmsg.ACLResourceTypeTransactionalId:
		return kerr.TransactionalIDAuthorizationFailed.Code
	default:
		return kerr.ClusterAuthorizationFailed.Code
	}
}

func (c caller) needCluster(op kmsg.ACLOperation) messages.Code {
	return c.need(op, kmsg.ACLResourceTypeCluster, rights.ClusterResource)
}

func (c caller) needTopic(op kmsg.ACLOperation, name string) messages.Code {
	return c.need(op, kmsg.ACLResourceTypeTopic, name)
}

func (c caller) needGroup(op kmsg.ACLOperation, group string) messages.Code {
	return c.need(op, kmsg.ACLResourceTypeGroup, group)
}

func (c caller) needTransaction(op kmsg.ACLOperation, id string) messages.Code {
	return c.need(op, kmsg.ACLResourceTypeTransactionalId, id)
}

// needTopicID refuses an ID that the view lacks: whoever serves the request may have
// a newer one, in which the ID has a name that was never checked.
func (c caller) needTopicID(op kmsg.ACLOperation, id messages.UUID) messages.Code {
	if topic := c.view.TopicByID(id); topic != nil {
		return c.needTopic(op, topic.Name)
	}
	return kerr.UnknownTopicID.Code
}

// needCreate is the right to make a topic, by asking or by first use.
func (c caller) needCreate(name string) messages.Code {
	if c.AllowsCluster(opCreate) {
		return 0
	}
	return c.needTopic(opCreate, name)
}

// sees reports whether the client may know of a topic. Leaving one out of a list is
// no refusal, so it is not logged.
func (c caller) sees(topic string) bool {
	return c.Allows(opDescribe, kmsg.ACLResourceTypeTopic, topic)
}

// clusterOperations is the cluster's authorized-operations field.
func (c caller) clusterOperations() int32 {
	if !c.AllowsCluster(opDescribe) {
		return 0
	}
	return c.Operations(kmsg.ACLResourceTypeCluster, rights.ClusterResource)
}

// denialInterval is the least time between two refusals in the log, which a client
// could otherwise fill.
const denialInterval = 100 * time.Millisecond

// denials paces the log of refusals.
type denials struct {
	mu      sync.Mutex
	next    time.Time
	skipped int
}

func (c *connection) logDenial(op kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) {
	d, now := &c.gateway.denials, c.gateway.runtime.Now()
	d.mu.Lock()
	skipped, due := d.skipped, !now.Before(d.next)
	d.skipped++
	if due {
		d.skipped, d.next = 0, now.Add(denialInterval)
	}
	d.mu.Unlock()
	if due {
		c.gateway.log.Info("denied an operation", "principal", cmp.Or(c.origin.Principal, auth.Anonymous), "client", c.origin.Host,
			"operation", op.String(), "resource", resource.String(), "name", name[:min(len(name), maxTopicName)], "not_logged", skipped)
	}
}

// guard applies an API's rule to one request.
type guard struct {
	caller
	x       *exchange
	request kmsg.Request
	// emptied says that nothing is left of the request for a handler to do.
	emptied bool
}

// authorize applies a request's rule, and reports whether what is left of the request
// is to be handled. If not, it has been answered. Coordinators and the controller get
// clients' requests from handlers alone, so they are never asked what a rule refuses.
func (x *exchange) authorize(request kmsg.Request) bool {
	key := kmsg.Key(request.Key())
	rule, ruled := rules[key]
	if !ruled {
		panic("gateway: no access rule for " + key.Name())
	}
	caller := x.conn.caller(x.view())
	switch {
	case !auth.Enforced(caller.view) && (key == kmsg.CreateACLs || key == kmsg.DeleteACLs || key == kmsg.DescribeACLs):
		x.respond(securityDisabled(request))
		return false
	case rule == nil || caller.Unlimited():
		return true
	}
	g := &guard{caller: caller, x: x, request: request}
	code := rule(g)
	if code == 0 && !g.emptied {
		return true
	}
	x.refuse(request, code)
	return false
}

// securityDisabled refuses to keep ACLs that would bind nobody.
func securityDisabled(request kmsg.Request) kmsg.Response {
	why := new("ACLs are not in force: no listener authenticates, and authorizer.class.name is not set.")
	response := wire.ErrorResponse(request, kerr.SecurityDisabled.Code)
	switch r := response.(type) {
	case *kmsg.DescribeACLsResponse:
		r.ErrorMessage = why
	case *kmsg.CreateACLsResponse:
		for i := range r.Results {
			r.Results[i].ErrorMessage = why
		}
	case *kmsg.DeleteACLsResponse:
		for i := range r.Results {
			r.Results[i].ErrorMessage = why
		}
	}
	return response
}

// amend has the response changed before it is sent, after any earlier amendment.
func amend[R kmsg.Response](g *guard, change func(R)) {
	g.x.amendments = append(g.x.amendments, func(response kmsg.Response) { change(response.(R)) })
}

// sift takes the items that judge refuses out of a list in the request, and adds
// their refusals to the list in the response that results points to.
func sift[In, Out any, R kmsg.Response](g *guard, items *[]In, results func(R) *[]Out, judge func(In) messages.Code) {
	asked := *items
	kept := make([]In, 0, len(asked))
	var refusals []Out
	for i, item := range asked {
		code := judge(item)
		if code == 0 {
			kept = append(kept, item)
			continue
		}
		*items = asked[i : i+1]
		refusals = append(refusals, *results(wire.ErrorResponse(g.request, code).(R))...)
	}
	*items = asked
	if len(kept) < len(asked) {
		*items, g.emptied = kept, len(kept) == 0
		amend(g, func(response R) { *results(response) = append(*results(response), refusals...) })
	}
}

// keep drops the items of a response's list that the client may not see.
func keep[T any](items *[]T, visible func(T) bool) {
	*items = slices.DeleteFunc(*items, func(item T) bool { return !visible(item) })
}
