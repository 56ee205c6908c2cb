package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.FindCoordinator, Max: 6, MaxFrame: largeFrame,
	layout: layout{str.until(3), i8.since(1), array(str).since(4)},
	names:  counting(func(q *kmsg.FindCoordinatorRequest, c *nameCounter) { c.addKeys(q.CoordinatorKeys) }),
	access: check(func(g *guard, request *kmsg.FindCoordinatorRequest) messages.Code {
		checkKey := func(key string) messages.Code {
			if kind := coordination.KindForKeyType(request.CoordinatorType); kind != nil {
				return g.need(opDescribe, kind.Resource, key)
			}
			return 0 // The handler refuses the request.
		}
		if request.Version < findCoordinatorBatches {
			return checkKey(request.CoordinatorKey)
		}
		refuseItems(g, &request.CoordinatorKeys, func(r *kmsg.FindCoordinatorResponse) *[]kmsg.FindCoordinatorResponseCoordinator {
			return &r.Coordinators
		}, checkKey)
		// With no key, the handler would do nothing but make the internal topic.
		g.emptied = len(request.CoordinatorKeys) == 0
		return 0
	}),
	refuse: refusal(func(q *kmsg.FindCoordinatorRequest, r *kmsg.FindCoordinatorResponse, code messages.Code) {
		r.ErrorCode, r.NodeID, r.Port = code, -1, -1
		r.Coordinators = each(q.CoordinatorKeys, func(key string, out *kmsg.FindCoordinatorResponseCoordinator) {
			out.Key, out.ErrorCode, out.NodeID, out.Port = key, code, -1, -1
		})
	}),
	handle: handler((*exchange).findCoordinator),
})

const findCoordinatorBatches = 4 // the first version that takes many keys

func (x *exchange) findCoordinator(request *kmsg.FindCoordinatorRequest) {
	kind := coordination.KindForKeyType(request.CoordinatorType)
	x.createCoordinatorTopic(kind, func() {
		view := x.view()
		find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
			found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: messages.NoNode, Port: -1, ErrorCode: kerr.CoordinatorNotAvailable.Code}
			if kind == nil {
				found.ErrorCode, found.ErrorMessage = kerr.InvalidRequest.Code, new("This broker has no coordinators of that type.")
			} else if _, leader, ok := kind.Locate(view, key); ok {
				if node, ok := x.conn.liveAddress(view, leader); ok {
					found.ErrorCode, found.NodeID, found.Host, found.Port = 0, node.ID, node.Host, node.Port
				}
			}
			return found
		}
		response := request.ResponseKind().(*kmsg.FindCoordinatorResponse)
		if request.Version < findCoordinatorBatches {
			found := find(request.CoordinatorKey)
			response.ErrorCode, response.ErrorMessage = found.ErrorCode, found.ErrorMessage
			response.NodeID, response.Host, response.Port = found.NodeID, found.Host, found.Port
		}
		for _, key := range request.CoordinatorKeys {
			response.Coordinators = append(response.Coordinators, find(key))
		}
		x.respond(response)
	})
}
