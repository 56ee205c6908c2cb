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
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// connection is the [transport.Handler] of one client.
type connection struct {
	gateway  *Gateway
	origin   Origin
	pipeline *transport.Pipeline
	fetches  fetches
	throttle throttle
	signIn   *sasl.Session // nil without SASL
	// appends is allocated in bulk. An Append is never used twice, because an actor
	// that fails may abort one that it has already answered.
	appends []messages.Append
	// transactionalID is that of the latest Produce. A replica may hold a producer's
	// batches back and let others pass, so only requests with the same ID overlap.
	transactionalID string
	transaction     *messages.Transaction
	// produces counts the Produce requests, of which only some are timed.
	produces uint64
	// intercepted says that Intercept has been asked about the next request. injected is set
	// once it has decided, to the code to fail with or to 0.
	intercepted bool
	injected    atomic.Pointer[messages.Code]
}

func (c *connection) Open(pipeline *transport.Pipeline) {
	c.pipeline = pipeline
	c.fetches.init(c)
	if c.origin.SASL != nil {
		c.signIn = &sasl.Session{
			Authenticator: &c.gateway.Authenticator, Settings: c.origin.SASL, Host: c.origin.Host, Principal: &c.origin.Principal,
			TimedOut: func() { pipeline.Abort(signInError("it took longer than connection.sign.in.timeout.ms")) },
		}
		c.signIn.Start()
	}
}

func (c *connection) Close() {
	c.fetches.session.Close()
	if c.signIn != nil {
		c.signIn.Close()
	}
}

// Offer lets only Produce requests overlap.
func (c *connection) Offer(frame []byte, buffer *wire.Buffer, carrier *stage.Carrier) (taken bool) {
	if c.signIn != nil && !c.signIn.Active() {
		if !c.pipeline.Drained() {
			return false
		}
		if !c.signIn.Active() { // The request that has just finished may have signed in.
			c.startBeforeSignIn(frame, carrier)
			return true
		}
	}
	header, api, err := ParseRequest(frame)
	isProduce := err == nil && api.Key == kmsg.Produce
	var transactionalID []byte
	if isProduce {
		transactionalID, _ = wire.PeekProduce(header.Version, header.Body)
	}
	sameID := string(transactionalID) == c.transactionalID
	if !c.pipeline.MayStart(isProduce && sameID) || err == nil && c.throttled(&header) {
		return false
	}
	injected, decided := messages.Code(0), true
	if err == nil && c.gateway.config.Intercept != nil && !c.origin.Follower {
		injected, decided = c.intercept(api)
	}
	if !decided {
		return false
	}

	var x *exchange
	if isProduce {
		p := produces.Get().(*produce)
		x, p.exchange.produce = &p.exchange, p
	} else {
		x = new(exchange)
	}
	x.conn, x.correlationID = c, header.CorrelationID
	if err == nil {
		x.startMeter(api)
	}
	if !c.pipeline.Start(&x.Slot, x, isProduce) {
		return true
	}
	if isProduce && !sameID {
		c.transactionalID = string(transactionalID)
	}
	defer x.contain()
	switch {
	case isProduce && c.mustRefuse(auth.Produced):
		x.fail(errHeldTooLong)
	case isProduce:
		x.produce.start(&header, buffer, carrier, injected)
	case err == nil:
		x.dispatch(api, &header, carrier, injected)
	case errors.Is(err, wire.ErrUnsupported) && header.Key == kmsg.ApiVersions:
		x.respond(unsupportedAPIVersions(api))
	default:
		x.fail(err)
	}
	return true
}

// intercept asks [Config.Intercept] about the next request, once, and gives its decision if there is one.
func (c *connection) intercept(api *API) (code messages.Code, decided bool) {
	if !c.intercepted {
		c.intercepted = true
		decide := func(code messages.Code) {
			c.injected.Store(&code)
			c.pipeline.Retry()
		}
		c.gateway.config.Intercept(api.Key.Int16(), func() { decide(0) }, decide)
	}
	if decision := c.injected.Swap(nil); decision != nil {
		c.intercepted = false
		return *decision, true
	}
	return 0, false
}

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

func (x *exchange) backend() Backend     { return x.conn.gateway.config.Backend }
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
	x.conn.gateway.config.Logger.Error(PanicMessage, "client", x.conn.origin.Host, "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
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
