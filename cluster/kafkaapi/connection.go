package kafkaapi

import (
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

// maxInFlight bounds a connection's overlapping Produce requests. At the bound,
// the next one waits, and the socket is not read.
const maxInFlight = 256

// transport carries a connection's bytes. Its methods are called from any
// goroutine, with no lock held, and must not block.
type transport interface {
	// send takes the next response. more says that requests are still in flight.
	send(response *Response, more bool)
	// hangUp ends the connection after the responses that were sent.
	hangUp(cause error)
	// retry says that an offer that was declined may succeed now.
	retry()
	// schedule runs task soon, outside any actor. One task is pending at most.
	schedule(task func(*stage.Carrier))
}

// connection starts a client's requests and puts their answers in order.
type connection struct {
	gateway  *Gateway
	origin   Origin
	out      transport
	fetches  fetchSession
	throttle throttle
	signIn   *signIn // nil without SASL
	// appends is allocated in bulk. An Append is never used twice, because an actor
	// that fails may abort one that it has already answered.
	appends []messages.Append
	// transactionalID is that of the latest Produce. A replica may hold a producer's
	// batches back and let others pass, so only requests with the same ID overlap.
	transactionalID string
	transaction     *messages.Transaction
	// produces counts the Produce requests, of which only some are timed.
	produces uint64

	mu         sync.Mutex
	head, tail *exchange // in flight, oldest first
	inFlight   int
	delivering bool // some goroutine is handing answers to the transport
	declined   bool // the transport waits for retry
	doomed     bool // an exchange in flight will hang up, so no other may start
	closed     bool
	verdict    verdict
}

// verdict is what Intercept said about the next request.
type verdict struct {
	asked, given bool
	code         messages.Code
}

func (c *connection) init(g *Gateway, origin Origin, out transport) {
	c.gateway, c.origin, c.out = g, origin, out
	c.fetches.init(c)
	c.signIn = newSignIn(c)
	c.signIn.begin()
}

// offer starts the request in frame, which lies in buffer, unless it has to wait
// for earlier ones. Calls must not overlap, and the caller must run carrier.
func (c *connection) offer(frame []byte, buffer *wire.Buffer, carrier *stage.Carrier) (taken bool) {
	if !c.signIn.passes() {
		return c.signIn.offer(frame, buffer, carrier)
	}
	request, err := wire.ParseRequest(frame)
	overlaps := err == nil && request.API.Key == kmsg.Produce
	var transactionalID []byte
	if overlaps {
		transactionalID = wire.ProduceTransactionalID(request.Version, request.Body)
	}
	switches := overlaps && string(transactionalID) != c.transactionalID

	c.mu.Lock()
	if c.closed || c.doomed {
		c.mu.Unlock()
		return true
	}
	waits := c.head != nil && (!overlaps || switches || c.head.produce == nil || c.inFlight >= maxInFlight)
	if waits || err == nil && (c.throttled(&request) || !c.cleared(request.API)) {
		c.declined = true
		c.mu.Unlock()
		return false
	}
	injected := c.verdict.code
	c.verdict = verdict{}
	var x *exchange
	if overlaps {
		x = newProduce()
	} else {
		x = new(exchange)
	}
	x.conn, x.correlationID = c, request.CorrelationID
	if err == nil {
		x.measure(request.API)
	}
	c.enqueue(x)
	c.mu.Unlock()

	if switches {
		c.transactionalID = string(transactionalID)
	}
	defer x.contain()
	switch {
	case overlaps && c.outOfTurn(auth.Produced):
		x.fail(errHeldTooLong)
	case overlaps:
		x.produce.start(&request, buffer, carrier, injected)
	case err == nil:
		x.dispatch(&request, carrier, injected)
	case errors.Is(err, wire.ErrUnsupported) && request.API != nil && request.API.Key == kmsg.ApiVersions:
		x.respond(unsupportedAPIVersions(request.API))
	default:
		x.fail(err)
	}
	return true
}

// reject closes the connection for a bad frame, after the answers to earlier ones.
func (c *connection) reject(cause error) {
	x := &exchange{conn: c}
	c.mu.Lock()
	if !c.closed {
		c.enqueue(x)
	}
	c.mu.Unlock()
	x.fail(cause)
}

// cleared consults Intercept, during which it gives up the lock.
func (c *connection) cleared(api *wire.API) bool {
	if c.gateway.intercept == nil || c.origin.Follower {
		return true
	}
	if !c.verdict.asked {
		c.verdict.asked = true
		c.mu.Unlock()
		c.gateway.intercept(api.Key.Int16(), func() { c.decide(0) }, c.decide)
		c.mu.Lock()
	}
	return c.verdict.given
}

func (c *connection) decide(code messages.Code) {
	c.mu.Lock()
	c.verdict.given, c.verdict.code = true, code
	c.unlockAndRetry()
}

func (c *connection) unlockAndRetry() {
	declined := c.declined
	c.declined = false
	c.mu.Unlock()
	if declined {
		c.out.retry()
	}
}

func (c *connection) enqueue(x *exchange) {
	if c.head == nil {
		c.head = x
	} else {
		c.tail.next = x
	}
	c.tail = x
	c.inFlight++
}

// finish records the outcome of x, and delivers the answers whose turn has come.
// Only the first outcome counts. With neither argument set, nothing is sent.
func (c *connection) finish(x *exchange, response *Response, cause error) {
	c.mu.Lock()
	if x.done || c.closed {
		c.mu.Unlock()
		response.Release()
		return
	}
	x.done, x.response, x.cause = true, response, cause
	x.measured()
	c.doomed = c.doomed || cause != nil
	if c.delivering {
		c.mu.Unlock()
		return
	}
	c.delivering = true
	for c.head != nil && c.head.done {
		x := c.head
		c.head = x.next
		c.inFlight--
		more := c.head != nil
		if !more {
			c.tail = nil
		}
		c.mu.Unlock()
		c.deliver(x, more)
		c.mu.Lock()
	}
	c.delivering = false
	c.unlockAndRetry()
}

func (c *connection) deliver(x *exchange, more bool) {
	if x.cause != nil {
		c.close()
		c.out.hangUp(x.cause)
		return
	}
	if x.response != nil {
		c.out.send(x.response, more)
	}
	if x.produce != nil {
		x.produce.recycle()
	}
}

// drained reports whether every request has been answered. If not, the transport
// gets a retry when that may have changed.
func (c *connection) drained() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.declined = c.head != nil || c.delivering
	return !c.declined
}

// hurry ends a request that would otherwise wait on other clients: a long poll, or
// a member's wait for a rebalance. It must not overlap an offer.
func (c *connection) hurry() {
	var hurry func()
	c.mu.Lock()
	if c.head != nil {
		hurry = c.head.hurry
	}
	c.mu.Unlock()
	if hurry != nil {
		hurry()
	}
}

// close drops the answers that are not yet delivered, and any that come later.
func (c *connection) close() {
	var dropped []*Response
	c.mu.Lock()
	for x := c.head; x != nil; x = x.next {
		dropped = append(dropped, x.response)
	}
	c.closed, c.head, c.tail, c.inFlight = true, nil, nil, 0
	c.mu.Unlock()
	for _, response := range dropped {
		response.Release()
	}
	c.fetches.close()
	c.signIn.close()
}
