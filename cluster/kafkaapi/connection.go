package kafkaapi

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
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

// Open implements [transport.Handler].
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

// Close implements [transport.Handler].
func (c *connection) Close() {
	c.fetches.session.Close()
	if c.signIn != nil {
		c.signIn.Close()
	}
}

// Offer implements [transport.Handler]. Only Produce requests overlap.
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
		transactionalID = wire.ProduceTransactionalID(header.Version, header.Body)
	}
	sameID := string(transactionalID) == c.transactionalID
	if !c.pipeline.MayStart(isProduce && sameID) || err == nil && c.throttled(&header) {
		return false
	}
	injected, decided := messages.Code(0), true
	if err == nil && c.gateway.intercept != nil && !c.origin.Follower {
		injected, decided = c.intercept(api)
	}
	if !decided {
		return false
	}

	var x *exchange
	if isProduce {
		x = newProduce()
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
		c.gateway.intercept(api.Key.Int16(), func() { decide(0) }, decide)
	}
	if decision := c.injected.Swap(nil); decision != nil {
		c.intercepted = false
		return *decision, true
	}
	return 0, false
}
