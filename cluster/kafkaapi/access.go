package kafkaapi

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// rule is an API's access rule.
type rule struct {
	// check gives the code with which to refuse a whole request, or 0. It may instead take parts
	// out of the request, and amend the response. It is not asked about a client whom no ACL binds.
	check func(*guard) messages.Code
	// unchecked says that there is no check on purpose.
	unchecked bool
}

var (
	// anyone is the rule of an API that needs no right.
	anyone = rule{unchecked: true}
	// inHandler is the rule of an API whose handler asks [caller] as it goes, because it is on
	// the data path, or because the rights decide what it does.
	inHandler = rule{unchecked: true}
)

func check[Q kmsg.Request](f func(*guard, Q) messages.Code) rule {
	return rule{check: func(g *guard) messages.Code { return f(g, g.request.(Q)) }}
}

// perItem is a rule that refuses or hides single items, and never a whole request.
func perItem[Q kmsg.Request](f func(*guard, Q)) rule {
	return check(func(g *guard, request Q) messages.Code {
		f(g, request)
		return 0
	})
}

func onCluster(op kmsg.ACLOperation) rule {
	return rule{check: func(g *guard) messages.Code { return g.needCluster(op) }}
}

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
	origin := &c.conn.origin
	c.conn.gateway.config.Logger.Info("denied an operation", "principal", cmp.Or(origin.Principal, auth.Anonymous), "client", origin.Host,
		"operation", op.String(), "resource", resource.String(), "name", name[:min(len(name), messages.MaxTopicName)], loglimit.Key, "denied operations")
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

// needTopicID refuses an ID that the view lacks. Whoever serves the request may have a newer
// view, in which the ID belongs to a topic whose name was never checked.
func (c caller) needTopicID(op kmsg.ACLOperation, id messages.UUID) messages.Code {
	if topic := c.view.TopicByID(id); topic != nil {
		return c.needTopic(op, topic.Name)
	}
	return kerr.UnknownTopicID.Code
}

// needCreate checks the right to create a topic, on request or by first use.
func (c caller) needCreate(name string) messages.Code {
	if c.AllowsCluster(opCreate) {
		return 0
	}
	return c.needTopic(opCreate, name)
}

// mayDescribe reports whether the client may know of a topic. Leaving one out of a list is
// not a refusal, so it is not logged.
func (c caller) mayDescribe(topic string) bool {
	return c.Allows(opDescribe, kmsg.ACLResourceTypeTopic, topic)
}

// clusterOperations is the cluster's authorized-operations field.
func (c caller) clusterOperations() int32 {
	if !c.AllowsCluster(opDescribe) {
		return 0
	}
	return c.Operations(kmsg.ACLResourceTypeCluster, rights.ClusterResource)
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
func (x *exchange) authorize(access rule, request kmsg.Request) bool {
	caller := x.conn.caller(x.view())
	if access.unchecked || caller.Unlimited() {
		return true
	}
	g := &guard{caller: caller, x: x, request: request}
	code := access.check(g)
	if code == 0 && !g.emptied {
		return true
	}
	x.refuse(request, code)
	return false
}

// refuseItems takes the items that check refuses out of a list in the request, and adds
// their refusals to the list in the response that results points to.
func refuseItems[In, Out any, R kmsg.Response](g *guard, items *[]In, results func(R) *[]Out, check func(In) messages.Code) {
	asked := *items
	kept := make([]In, 0, len(asked))
	var refusals []Out
	for i, item := range asked {
		code := check(item)
		if code == 0 {
			kept = append(kept, item)
			continue
		}
		*items = asked[i : i+1]
		refusals = append(refusals, *results(Refusal(g.request, code).(R))...)
	}
	*items = asked
	if len(kept) < len(asked) {
		*items, g.emptied = kept, len(kept) == 0
		amend(g.x, func(response R) { *results(response) = append(*results(response), refusals...) })
	}
}

// keepVisible drops the items of a response's list that the client may not see.
func keepVisible[T any](items *[]T, visible func(T) bool) {
	*items = slices.DeleteFunc(*items, func(item T) bool { return !visible(item) })
}

// needTopicOrID checks a topic that a request names by ID in some versions.
func (c caller) needTopicOrID(op kmsg.ACLOperation, byID bool, name string, id messages.UUID) messages.Code {
	if byID {
		return c.needTopicID(op, id)
	}
	return c.needTopic(op, name)
}
