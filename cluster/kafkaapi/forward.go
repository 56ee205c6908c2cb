package kafkaapi

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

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
		x.call(x.coordinator(kind, key(request)), request, carrier, x.respond)
	})
}

// coordinator gives nil unless this broker coordinates the key.
func (x *exchange) coordinator(kind *coordination.Kind, key string) messages.Mailbox {
	if index, _, ok := kind.Locate(x.view(), key); ok {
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
			var coordinator messages.Mailbox
			if view.Topic(kind.Topic) != nil {
				coordinator = x.backend().Coordinator(kind, index)
			}
			x.call(coordinator, narrowed, carrier, part(all, func(response kmsg.Response) {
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
