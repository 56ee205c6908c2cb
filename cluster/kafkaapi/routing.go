package kafkaapi

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// replica finds a partition's local replica, which decides for itself whether it
// leads. topic may be nil.
func (g *Gateway) replica(topic *metadata.Topic, index int32) (messages.Mailbox, messages.Code) {
	if topic.Partition(index) == nil {
		return nil, kerr.UnknownTopicOrPartition.Code
	}
	if mailbox := g.config.Backend.Replica(messages.PartitionID{Topic: topic.ID, Index: index}); mailbox != nil {
		return mailbox, 0
	}
	return nil, kerr.NotLeaderForPartition.Code
}

// address gives where this connection's client reaches a broker. broker may be nil.
func (c *connection) address(broker *metadata.Broker) (node wire.Node, ok bool) {
	if broker != nil {
		for _, endpoint := range broker.Endpoints {
			if endpoint.Listener == c.origin.Listener {
				return wire.Node{ID: broker.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: broker.Rack}, true
			}
		}
	}
	return wire.Node{}, false
}

// liveAddress is address for a broker that is not fenced.
func (c *connection) liveAddress(view *metadata.View, id messages.NodeID) (node wire.Node, ok bool) {
	if broker := view.Broker(id); broker != nil && !broker.Fenced {
		return c.address(broker)
	}
	return wire.Node{}, false
}

// leaderHint names the leader to a client that was refused with code, which saves it a Metadata
// request, and adds the leader's address to nodes. partition may be nil.
func (c *connection) leaderHint(view *metadata.View, partition *metadata.Partition, code messages.Code, nodes *[]wire.Node) wire.Leader {
	if partition == nil {
		return wire.Leader{}
	}
	// A client sent back here before the replica is ready would retry without a pause.
	moved := code == kerr.NotLeaderForPartition.Code && partition.Leader != view.Self
	node, reachable := c.liveAddress(view, partition.Leader)
	if !reachable || !moved && code != kerr.FencedLeaderEpoch.Code {
		return wire.Leader{}
	}
	if !slices.Contains(*nodes, node) {
		*nodes = append(*nodes, node)
	}
	return wire.Leader{Known: true, ID: partition.Leader, Epoch: partition.LeaderEpoch}
}

// timeout converts a request's timeout for a replica, to which zero means none.
func timeout(millis int32) time.Duration { return time.Duration(max(millis, 1)) * time.Millisecond }

func isolation(level int8) messages.Isolation {
	if level == 1 {
		return messages.ReadCommitted
	}
	return messages.ReadUncommitted
}

// nullable gives nil for an empty string.
func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

const (
	// defaultAdminTimeout is for requests that state none. It ends before the 30 s
	// after which clients give up, so that they hear why.
	defaultAdminTimeout = 25 * time.Second
	maxAdminTimeout     = 5 * time.Minute
)

// toController forwards a request that changes metadata to the controller.
func toController(x *exchange, request kmsg.Request, _ *stage.Carrier) {
	limit := defaultAdminTimeout
	if timed, ok := request.(kmsg.TimeoutRequest); ok && timed.Timeout() > 0 {
		limit = min(timeout(timed.Timeout()), maxAdminTimeout)
	}
	x.backend().Controller().Admin(request, limit, func(response kmsg.Response, code messages.Code) {
		defer x.contain()
		if code != 0 {
			x.refuse(request, code)
			return
		}
		response.SetVersion(request.GetVersion())
		x.respond(response)
	})
}

// toCoordinator forwards a request that is about one key to that key's coordinator.
func toCoordinator[Q kmsg.Request](kind *coordination.Kind, key func(Q) string) handleFunc {
	return sender(func(x *exchange, request Q, carrier *stage.Carrier) {
		x.call(x.coordinator(x.view(), kind, key(request)), request, carrier, x.respond)
	})
}

// coordinator gives nil unless this broker coordinates the key.
func (x *exchange) coordinator(view *metadata.View, kind *coordination.Kind, key string) messages.Mailbox {
	if index, _, ok := kind.Locate(view, key); ok {
		return x.backend().Coordinator(kind, index)
	}
	return nil
}

// call asks a coordinator, which may be nil. reply always gets a response.
func (x *exchange) call(coordinator messages.Mailbox, request kmsg.Request, carrier *stage.Carrier, reply func(kmsg.Response)) {
	call := &coordination.Call{
		Request:    request,
		Client:     coordination.Client{ID: x.clientID, Host: x.conn.origin.Host},
		Bytes:      x.bodyBytes,
		Authorizer: topicAuthorizer{x.conn.origin.Principal, x.conn.origin.Host},
		Refusal:    Refusal,
		Reply: func(response kmsg.Response) {
			defer x.contain()
			if response == nil {
				response = Refusal(request, kerr.NotCoordinator.Code)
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

// scatter forwards a request that lists many keys. Each coordinator gets a copy that lists only
// its own, and the lists in their responses are joined in the order of the request.
func scatter[Q any, P interface {
	*Q
	kmsg.Request
}, R kmsg.Response, In, Out any](kind *coordination.Kind, items func(P) *[]In, key func(In) string, results func(R) *[]Out) handleFunc {
	return sender(func(x *exchange, request P, carrier *stage.Carrier) {
		view, asked := x.view(), *items(request)
		var partitions []int32
		positions := make(map[int32][]int) // in asked, by partition
		for i, item := range asked {
			index, _, _ := kind.Locate(view, key(item))
			if positions[index] == nil {
				partitions = append(partitions, index)
			}
			positions[index] = append(positions[index], i)
		}
		answers := make([][]Out, len(asked))
		all := x.gather(func() {
			response := request.ResponseKind().(R)
			*results(response) = slices.Concat(answers...)
			x.respond(response)
		})
		for _, index := range partitions {
			share, narrowed := positions[index], P(new(*request))
			*items(narrowed) = nil
			for _, i := range share {
				*items(narrowed) = append(*items(narrowed), asked[i])
			}
			x.call(x.coordinator(view, kind, key(asked[share[0]])), narrowed, carrier, part(all, func(response kmsg.Response) {
				for j, result := range *results(response.(R)) {
					answers[share[j]] = []Out{result}
				}
			}))
		}
		all.done()
	})
}

func itself(key string) string { return key }

// callAll sends a request to each of this broker's coordinators of a kind.
func callAll[R kmsg.Response](x *exchange, kind *coordination.Kind, request kmsg.Request, carrier *stage.Carrier, merge func([]R)) {
	led := kind.LedPartitions(x.view())
	parts := make([]R, len(led))
	all := x.gather(func() { merge(parts) })
	for i, index := range led {
		x.call(x.backend().Coordinator(kind, index), request, carrier, part(all, func(response kmsg.Response) { parts[i] = response.(R) }))
	}
	all.done()
}
