package kafkaapi

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// PanicMessage is what the gateway logs when a handler has panicked.
const PanicMessage = "request handler panicked; closing its connection"

var errPanic = errors.New("a request handler panicked")

// exchange is one request, from its start until its response has been passed to the transport.
type exchange struct {
	transport.Slot
	conn          *connection
	correlationID int32
	clientID      string
	bodyBytes     int
	// amendments change the response before it is sent.
	amendments []func(kmsg.Response)
	// produce is the pooled state that the exchange is part of, for a Produce.
	produce *produce
	// meter is nil for a request that cannot be read. began is set if timed is.
	meter *apiMeter
	began time.Time
	timed bool
}

// dispatch hands any request but Produce to its handler.
func (x *exchange) dispatch(api *API, header *wire.Request, carrier *stage.Carrier, injected messages.Code) {
	if api.Key != kmsg.Fetch {
		// Decoded byte fields point into the body, and outlive the read buffer. Fetch has none.
		header.Body = bytes.Clone(header.Body)
		x.clientID, x.bodyBytes = string(header.ClientID), len(header.Body)
	}
	request, err := header.Decode()
	if err == nil && api.names != nil {
		err = api.checkNames(request, maxItems(x.view()))
	}
	switch {
	case err != nil:
		x.fail(err)
	case injected != 0:
		x.refuse(request, injected)
	case x.authorize(api.access, request):
		api.handle(x, request, carrier)
	}
}

func (x *exchange) backend() Backend     { return x.conn.gateway.backend }
func (x *exchange) view() *metadata.View { return x.backend().View() }

// respond answers the request.
func (x *exchange) respond(body kmsg.Response) {
	for _, amend := range x.amendments {
		amend(body)
	}
	x.meter.countErrors(body)
	response := transport.NewResponse()
	var err error
	if response.Frame, err = wire.AppendResponse(response.Frame, x.correlationID, body); err != nil {
		response.Release()
		x.fail(err)
		return
	}
	x.send(response)
}

// send answers with a frame that is ready, or with nothing if response is nil.
func (x *exchange) send(response *transport.Response) { x.conn.pipeline.Finish(&x.Slot, response, nil) }

// amend has the response changed before it is sent, after any earlier amendment.
func amend[R kmsg.Response](x *exchange, change func(R)) {
	x.amendments = append(x.amendments, func(response kmsg.Response) { change(response.(R)) })
}

// refuse answers with code for all that the request names.
func (x *exchange) refuse(request kmsg.Request, code messages.Code) {
	x.respond(Refusal(request, code))
}

// fail closes the connection, after the answers to earlier requests.
func (x *exchange) fail(cause error) { x.conn.pipeline.Finish(&x.Slot, nil, cause) }

// contain is deferred wherever a handler's code runs, which may be on an actor's
// goroutine. It keeps a panic to the connection that caused it.
func (x *exchange) contain() {
	if reason := recover(); reason != nil {
		x.panicked(reason)
	}
}

func (x *exchange) panicked(reason any) {
	x.conn.gateway.log.Error(PanicMessage, "client", x.conn.origin.Host, "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
	x.fail(errPanic)
}

// gathering waits for the parts of an answer, each of which is filled in by another
// actor. Whoever makes it holds one part, and calls done after asking for the rest.
type gathering struct {
	x       *exchange
	pending atomic.Int32
	then    func()
}

func (x *exchange) gather(then func()) *gathering {
	g := &gathering{x: x, then: then}
	g.add()
	return g
}

func (g *gathering) add() { g.pending.Add(1) }

func (g *gathering) done() {
	if g.pending.Add(-1) == 0 {
		defer g.x.contain()
		g.then()
	}
}

// part makes a reply that fills in one part.
func part[T any](g *gathering, fill func(T)) messages.Reply[T] {
	g.add()
	return func(answer T) {
		defer g.x.contain()
		fill(answer)
		g.done()
	}
}
