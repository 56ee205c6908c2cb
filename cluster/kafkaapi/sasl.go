package kafkaapi

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

var _ = register(API{
	Key: kmsg.SASLHandshake, Max: 1, MaxFrame: smallFrame,
	layout: layout{str},
	access: anyone,
	refuse: codeAt(func(r *kmsg.SASLHandshakeResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).saslHandshake),
})

func (x *exchange) saslHandshake(request *kmsg.SASLHandshakeRequest) {
	session := x.conn.signIn
	if session == nil {
		x.refuse(request, kerr.IllegalSaslState.Code)
		return
	}
	response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
	response.SupportedMechanisms = session.Settings.Mechanisms
	next := sasl.WantsAuthenticate
	if request.Version == 0 {
		next = sasl.WantsBareToken
	}
	if err := session.Handshake(request.Mechanism, next); err != nil {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		x.refuseSignIn(response, err)
		return
	}
	x.respond(response)
}

var _ = register(API{
	Key: kmsg.SASLAuthenticate, Max: 2, MaxFrame: smallFrame,
	layout: layout{blob},
	access: anyone,
	refuse: refusal(func(_ *kmsg.SASLAuthenticateRequest, r *kmsg.SASLAuthenticateResponse, code messages.Code) {
		r.ErrorCode, r.SASLAuthBytes = code, []byte{}
	}),
	handle: handler((*exchange).saslAuthenticate),
})

func (x *exchange) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) {
	if session := x.conn.signIn; session != nil && session.Phase() == sasl.WantsAuthenticate {
		x.answerToken(request.SASLAuthBytes, request.ResponseKind().(*kmsg.SASLAuthenticateResponse))
	} else {
		x.refuse(request, kerr.IllegalSaslState.Code)
	}
}

// answerToken gives the session a token. response is nil for a token that came without a header.
func (x *exchange) answerToken(token []byte, response *kmsg.SASLAuthenticateResponse) {
	session := x.conn.signIn
	session.Step(token, func(result sasl.Result) {
		defer x.contain()
		switch {
		case result.Unchecked:
			// Clients give up for good on a refusal, and come back after a lost connection.
			x.fail(signInError("%w", result.Err))
		case result.Err != nil && response == nil:
			x.refuseSignIn(nil, result.Err)
		case result.Err != nil:
			response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: "+result.Err.Error())
			x.refuseSignIn(response, result.Err)
		case response == nil:
			bare := transport.NewResponse()
			bare.Frame = wire.AppendToken(bare.Frame, result.Reply)
			x.send(bare)
		default:
			response.SASLAuthBytes = []byte(result.Reply)
			if result.User != "" {
				response.SessionLifetimeMillis = session.Settings.Lifetime.Milliseconds()
			}
			x.respond(response)
		}
	})
}

// refuseSignIn sends response, if there is one, and closes the connection.
func (x *exchange) refuseSignIn(response kmsg.Response, reason error) {
	x.conn.signIn.Fail(func() {
		// Rejecting first keeps any request that the client has sent ahead from starting.
		x.conn.pipeline.Reject(signInError("%w", reason))
		if response != nil {
			x.respond(response)
		} else {
			x.send(nil)
		}
	})
}

func signInError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", transport.ErrSignIn, fmt.Errorf(format, args...))
}

// startBeforeSignIn serves a client that has no active session. It may only take the next step of signing in.
func (c *connection) startBeforeSignIn(frame []byte, carrier *stage.Carrier) {
	x, phase := &exchange{conn: c}, c.signIn.Phase()
	if !c.pipeline.Start(&x.Slot, x, false) {
		return
	}
	defer x.contain()
	if phase == sasl.WantsBareToken {
		x.answerToken(frame, nil)
		return
	}
	header, api, err := ParseRequest(frame)
	x.correlationID = header.CorrelationID
	versions := phase == sasl.WantsHandshake && header.Key == kmsg.ApiVersions
	switch {
	case versions && errors.Is(err, wire.ErrUnsupported):
		x.respond(unsupportedAPIVersions(api))
	case err != nil:
		x.fail(signInError("%w", err))
	case versions, api.Key == kmsg.SASLHandshake && phase != sasl.WantsAuthenticate, api.Key == kmsg.SASLAuthenticate && phase == sasl.WantsAuthenticate:
		x.startMeter(api)
		x.dispatch(api, &header, carrier, 0)
	case phase == sasl.SignedIn:
		x.fail(signInError("%s sent %s after connections.max.reauth.ms, without signing in again", c.origin.Principal, api.Key.Name()))
	default:
		x.fail(signInError("%s came out of turn; is the client set to use SASL?", api.Key.Name()))
	}
}
