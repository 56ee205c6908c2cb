package kafkaapi

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.InitProducerID, Max: 5, MaxFrame: smallFrame,
	layout: layout{str, i32, i64.since(3), i16.since(3)},
	access: check(authorizeInitProducerID),
	refuse: refusal(func(_ *kmsg.InitProducerIDRequest, r *kmsg.InitProducerIDResponse, code messages.Code) {
		r.ErrorCode, r.ProducerID, r.ProducerEpoch = code, -1, -1
	}),
	handle: sender((*exchange).initProducerID),
})

// authorizeInitProducerID gives an idempotent producer its ID if it may write to any topic.
func authorizeInitProducerID(g *guard, request *kmsg.InitProducerIDRequest) messages.Code {
	switch {
	case request.TransactionalID != nil:
		return g.needTransaction(opWrite, *request.TransactionalID)
	case g.AllowsSome(opWrite, kmsg.ACLResourceTypeTopic):
		return 0
	default:
		return g.needCluster(opIdempotentWrite)
	}
}

func (x *exchange) initProducerID(request *kmsg.InitProducerIDRequest, carrier *stage.Carrier) {
	switch id := request.TransactionalID; {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1), id != nil && *id == "":
		x.refuse(request, kerr.InvalidRequest.Code)
	case id != nil:
		x.call(x.coordinator(x.view(), coordination.Transactions, *id), request, carrier, x.respond)
	default:
		x.conn.gateway.NewProducerID(func(id int64, ok bool) {
			defer x.contain()
			if !ok {
				// On this code, unlike a timeout, every client tries again.
				x.refuse(request, kerr.CoordinatorLoadInProgress.Code)
				return
			}
			response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
			response.ProducerID, response.ProducerEpoch = id, 0
			x.respond(response)
		})
	}
}

// producerIDs hands out the IDs of a block that the controller reserved for this broker.
type producerIDs struct {
	mu        sync.Mutex
	next, end int64
	// waiters is not empty while a block has been asked for. A connection, or a
	// transactional ID, adds one at most.
	waiters []func(id int64, ok bool)
}

// NewProducerID draws an ID that no producer has had. It does not block, and replies
// once, on any goroutine.
func (g *Gateway) NewProducerID(reply func(id int64, ok bool)) {
	p := &g.producerIDs
	p.mu.Lock()
	if id := p.next; id < p.end {
		p.next++
		p.mu.Unlock()
		reply(id, true)
		return
	}
	p.waiters = append(p.waiters, reply)
	ask := len(p.waiters) == 1
	p.mu.Unlock()
	if !ask {
		return
	}
	g.config.Backend.Controller().AllocateProducerIDs(func(first int64, count int32, code messages.Code) {
		p.mu.Lock()
		waiters := p.waiters
		p.waiters = nil
		if code == 0 {
			p.next, p.end = first, first+int64(count)
		}
		p.mu.Unlock()
		for _, waiter := range waiters {
			if code == 0 {
				g.NewProducerID(waiter)
			} else {
				waiter(-1, false)
			}
		}
	})
}
