package kafkaapi

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

const offsetFetchBatches = 8 // the first version that takes many groups

// group routes a request to the coordinators of its groups, which judge all but its rights.
func (x *exchange) group(request kmsg.Request, carrier *stage.Carrier) {
	one := func(group string) { x.call(x.groupCoordinator(x.view(), group), request, carrier, x.respond) }
	rebalance := func(group string) {
		x.hurry = func() { x.refuse(request, kerr.NotCoordinator.Code) }
		one(group)
	}
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		rebalance(r.Group)
	case *kmsg.SyncGroupRequest:
		rebalance(r.Group)
	case *kmsg.HeartbeatRequest:
		one(r.Group)
	case *kmsg.LeaveGroupRequest:
		one(r.Group)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		one(r.Group)
	case *kmsg.OffsetCommitRequest:
		one(r.Group)
	case *kmsg.TxnOffsetCommitRequest:
		x.txnOffsetCommit(r, carrier)
	case *kmsg.OffsetDeleteRequest:
		one(r.Group)
	case *kmsg.OffsetFetchRequest:
		if r.Version < offsetFetchBatches {
			one(r.Group)
		} else {
			x.offsetFetch(r, carrier)
		}
	case *kmsg.DescribeGroupsRequest:
		x.describeGroups(r, carrier)
	case *kmsg.ConsumerGroupDescribeRequest:
		x.describeConsumerGroups(r, carrier)
	case *kmsg.DeleteGroupsRequest:
		x.deleteGroups(r, carrier)
	case *kmsg.ListGroupsRequest:
		x.listGroups(r, carrier)
	default:
		panic("gateway: no handler for " + kmsg.NameForKey(request.Key()))
	}
}

func (x *exchange) groupCoordinator(view *metadata.View, group string) messages.Mailbox {
	topic := view.Topic(coordination.Groups.Topic)
	if topic == nil {
		return nil
	}
	return x.backend().Coordinator(coordination.Groups, coordinatorIndex(topic, group))
}

// call asks a coordinator, which may be nil. reply always gets a response.
func (x *exchange) call(coordinator messages.Mailbox, request kmsg.Request, carrier *stage.Carrier, reply func(kmsg.Response)) {
	call := &coordination.Call{
		Request:    request,
		Refusal:    wire.ErrorResponse,
		Client:     coordination.Client{ID: x.clientID, Host: x.conn.origin.Host},
		Bytes:      x.bodyBytes,
		Authorizer: sight{x.conn.origin.Principal, x.conn.origin.Host},
		Reply: func(response kmsg.Response) {
			defer x.contain()
			if response == nil {
				response = wire.ErrorResponse(request, kerr.NotCoordinator.Code)
			}
			reply(response)
		},
	}
	if coordinator == nil {
		call.Abort()
		return
	}
	carrier.Send(coordinator, call)
}

// scatter splits a request's groups over their coordinators. narrow makes the request
// for one coordinator's share, and merge is given the responses.
func scatter[Group any, Response kmsg.Response](x *exchange, carrier *stage.Carrier, groups []Group,
	name func(Group) string, narrow func([]Group) kmsg.Request, merge func([]Response),
) {
	view := x.view()
	topic := view.Topic(coordination.Groups.Topic)
	var shares [][]Group
	position := make(map[int32]int)
	for _, group := range groups {
		var index int32
		if topic != nil {
			index = coordinatorIndex(topic, name(group))
		}
		if _, known := position[index]; !known {
			position[index], shares = len(shares), append(shares, nil)
		}
		shares[position[index]] = append(shares[position[index]], group)
	}
	responses := make([]Response, len(shares))
	all := x.gather(func() { merge(responses) })
	for i, share := range shares {
		x.call(x.groupCoordinator(view, name(share[0])), narrow(share), carrier,
			part(all, func(response kmsg.Response) { responses[i] = response.(Response) }))
	}
	all.done()
}

func itself(group string) string { return group }

func (x *exchange) offsetFetch(request *kmsg.OffsetFetchRequest, carrier *stage.Carrier) {
	name := func(group kmsg.OffsetFetchRequestGroup) string { return group.Group }
	scatter(x, carrier, request.Groups, name, func(share []kmsg.OffsetFetchRequestGroup) kmsg.Request {
		narrowed := *request
		narrowed.Groups = share
		return &narrowed
	}, func(parts []*kmsg.OffsetFetchResponse) {
		response := request.ResponseKind().(*kmsg.OffsetFetchResponse)
		for _, p := range parts {
			response.Groups = append(response.Groups, p.Groups...)
		}
		x.respond(response)
	})
}

func (x *exchange) describeGroups(request *kmsg.DescribeGroupsRequest, carrier *stage.Carrier) {
	scatter(x, carrier, request.Groups, itself, func(share []string) kmsg.Request {
		narrowed := *request
		narrowed.Groups = share
		return &narrowed
	}, func(parts []*kmsg.DescribeGroupsResponse) {
		response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
		for _, p := range parts {
			for _, group := range p.Groups {
				if request.IncludeAuthorizedOperations && group.ErrorCode == 0 {
					group.AuthorizedOperations = x.conn.caller(x.view()).Operations(kmsg.ACLResourceTypeGroup, group.Group)
				}
				response.Groups = append(response.Groups, group)
			}
		}
		x.respond(response)
	})
}

func (x *exchange) describeConsumerGroups(request *kmsg.ConsumerGroupDescribeRequest, carrier *stage.Carrier) {
	scatter(x, carrier, request.Groups, itself, func(share []string) kmsg.Request {
		narrowed := *request
		narrowed.Groups = share
		return &narrowed
	}, func(parts []*kmsg.ConsumerGroupDescribeResponse) {
		response := request.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
		for _, p := range parts {
			for _, group := range p.Groups {
				if request.IncludeAuthorizedOperations && group.ErrorCode == 0 {
					group.AuthorizedOperations = x.conn.caller(x.view()).Operations(kmsg.ACLResourceTypeGroup, group.Group)
				}
				response.Groups = append(response.Groups, group)
			}
		}
		x.respond(response)
	})
}

func (x *exchange) deleteGroups(request *kmsg.DeleteGroupsRequest, carrier *stage.Carrier) {
	scatter(x, carrier, request.Groups, itself, func(share []string) kmsg.Request {
		narrowed := *request
		narrowed.Groups = share
		return &narrowed
	}, func(parts []*kmsg.DeleteGroupsResponse) {
		response := request.ResponseKind().(*kmsg.DeleteGroupsResponse)
		for _, p := range parts {
			response.Groups = append(response.Groups, p.Groups...)
		}
		x.respond(response)
	})
}

// listGroups asks every coordinator of this broker. If one cannot say, the client is
// told to ask again rather than given a list with holes.
func (x *exchange) listGroups(request *kmsg.ListGroupsRequest, carrier *stage.Carrier) {
	view := x.view()
	var led []int32
	if topic := view.Topic(coordination.Groups.Topic); topic != nil {
		for i, partition := range topic.Partitions {
			if partition.Leader == view.Self {
				led = append(led, int32(i))
			}
		}
	}
	parts := make([]*kmsg.ListGroupsResponse, len(led))
	all := x.gather(func() {
		response := request.ResponseKind().(*kmsg.ListGroupsResponse)
		for _, p := range parts {
			response.ErrorCode, response.Groups = cmp.Or(response.ErrorCode, p.ErrorCode), append(response.Groups, p.Groups...)
		}
		if response.ErrorCode == kerr.NotCoordinator.Code {
			response.ErrorCode = kerr.CoordinatorLoadInProgress.Code // clients retry ListGroups on this one only
		}
		if response.ErrorCode != 0 {
			response.Groups = nil
		}
		x.respond(response)
	})
	for i, index := range led {
		x.call(x.backend().Coordinator(coordination.Groups, index), request, carrier,
			part(all, func(response kmsg.Response) { parts[i] = response.(*kmsg.ListGroupsResponse) }))
	}
	all.done()
}
