package kafkaapi

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
)

// errSignIn is part of every reason to hang up on a client that has not proved itself.
var errSignIn = errors.New("sign-in failed")

func signInError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errSignIn, fmt.Errorf(format, args...))
}

// phase says what a connection that has to sign in may send next.
type phase = int32

const (
	wantsHandshake phase = iota
	// wantsBareToken follows version 0 of SaslHandshake: frames have no header.
	wantsBareToken
	wantsAuthenticate
	signedIn
)

// signIn stands before a connection's handlers on a listener with SASL.
//
// Its requests run alone, so most fields belong to the one that is in flight. The
// offering goroutine reads them only after it has seen phase say signedIn.
type signIn struct {
	conn     *connection
	settings *settings.SASL
	phase    atomic.Int32
	// known is set by the first success, after which the principal never changes.
	known     atomic.Bool
	mechanism mechanism
	expires   time.Time // zero for never

	mu       sync.Mutex
	deadline stage.Timer
	ended    bool
}

// newSignIn gives nil if the connection need not sign in.
func newSignIn(c *connection) *signIn {
	if c.origin.SASL == nil {
		return nil
	}
	return &signIn{conn: c, settings: c.origin.SASL}
}

func (s *signIn) begin() {
	if s != nil {
		s.setDeadline(true)
	}
}

func (s *signIn) setDeadline(running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deadline != nil {
		s.deadline.Stop()
	}
	if running && !s.ended {
		s.deadline = s.conn.gateway.runtime.AfterFunc(s.settings.Timeout, func() {
			s.conn.close()
			s.conn.out.hangUp(signInError("it took longer than connection.sign.in.timeout.ms"))
		})
	}
}

func (s *signIn) close() {
	if s != nil {
		s.mu.Lock()
		s.ended = true
		s.mu.Unlock()
		s.setDeadline(false)
	}
}

func (s *signIn) closed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended
}

// passes reports whether any request may start.
func (s *signIn) passes() bool {
	return s == nil || s.phase.Load() == signedIn && (s.expires.IsZero() || s.conn.gateway.runtime.Now().Before(s.expires))
}

// screen judges a frame by its length, with its size, before the rest is read.
func (s *signIn) screen(length int) error {
	switch {
	case s == nil || s.known.Load() || length-wire.SizeLength <= int(s.settings.MaxFrame):
		return nil
	case !s.conn.drained(): // the request in flight may be the one that signs in
		return errWait
	case s.known.Load():
		return nil
	}
	return signInError("a request of %d bytes came first, and sasl.server.max.receive.size is %d", length-wire.SizeLength, s.settings.MaxFrame)
}

// offer is the connection's offer while not every request passes.
func (s *signIn) offer(frame []byte, buffer *wire.Buffer, carrier *stage.Carrier) (taken bool) {
	c := s.conn
	if !c.drained() {
		return false
	}
	if s.passes() {
		return c.offer(frame, buffer, carrier)
	}
	x := &exchange{conn: c}
	c.mu.Lock()
	over := c.closed || c.doomed
	if !over {
		c.enqueue(x)
	}
	c.mu.Unlock()
	if !over {
		defer x.contain()
		s.start(x, frame, carrier)
	}
	return true
}

func (s *signIn) start(x *exchange, frame []byte, carrier *stage.Carrier) {
	now := s.phase.Load()
	if now == wantsBareToken {
		s.step(x, slices.Clone(frame), nil)
		return
	}
	request, err := wire.ParseRequest(frame)
	x.correlationID = request.CorrelationID
	versions := now == wantsHandshake && request.API != nil && request.API.Key == kmsg.ApiVersions
	switch {
	case versions && errors.Is(err, wire.ErrUnsupported):
		x.respond(unsupportedAPIVersions(request.API))
	case err != nil:
		x.fail(signInError("%w", err))
	case versions, request.API.Key == kmsg.SASLHandshake && now != wantsAuthenticate, request.API.Key == kmsg.SASLAuthenticate && now == wantsAuthenticate:
		x.measure(request.API)
		x.dispatch(&request, carrier, 0)
	case now == signedIn:
		x.fail(signInError("%s sent %s after connections.max.reauth.ms, without signing in again", s.conn.origin.Principal, request.API.Key.Name()))
	default:
		x.fail(signInError("%s came out of turn; is the client set to use SASL?", request.API.Key.Name()))
	}
}

func (x *exchange) saslHandshake(request *kmsg.SASLHandshakeRequest) {
	s := x.conn.signIn
	if s == nil {
		x.refuse(request, kerr.IllegalSaslState.Code)
		return
	}
	response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
	response.SupportedMechanisms = s.settings.Mechanisms
	next := wantsAuthenticate
	if request.Version == 0 {
		next = wantsBareToken
	}
	s.phase.Store(next)
	if !slices.Contains(s.settings.Mechanisms, request.Mechanism) {
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		s.refuse(x, response, fmt.Errorf("the mechanism %.32q is not in sasl.enabled.mechanisms", request.Mechanism))
		return
	}
	if s.known.Load() {
		s.setDeadline(true)
	}
	s.mechanism = s.plain
	if m, isSCRAM := rights.ParseMechanism(request.Mechanism); isSCRAM {
		s.mechanism = (&scramExchange{view: x.view, mechanism: m}).step
	}
	x.respond(response)
}

func (x *exchange) saslAuthenticate(request *kmsg.SASLAuthenticateRequest) {
	if s := x.conn.signIn; s != nil && s.phase.Load() == wantsAuthenticate {
		s.step(x, request.SASLAuthBytes, request.ResponseKind().(*kmsg.SASLAuthenticateResponse))
	} else {
		x.refuse(request, kerr.IllegalSaslState.Code)
	}
}

// step gives the mechanism a token. response is nil for a bare one.
func (s *signIn) step(x *exchange, token []byte, response *kmsg.SASLAuthenticateResponse) {
	// A connection that signs in again has passed screen, yet a token costs many times its size to parse.
	if len(token) > int(s.settings.MaxFrame) {
		x.fail(signInError("a token has %d bytes, and sasl.server.max.receive.size is %d", len(token), s.settings.MaxFrame))
		return
	}
	s.mechanism(string(token), func(v verdictOnToken) {
		defer x.contain()
		if v.err == nil && v.user != "" {
			v.err = s.admit(v.user)
		}
		switch {
		case errors.Is(v.err, ErrBusy), errors.Is(v.err, errAbandoned):
			// Clients give up for good on a refusal, and come back after a lost connection.
			x.fail(signInError("%w", v.err))
		case v.err != nil && response == nil:
			s.refuse(x, nil, v.err)
		case v.err != nil:
			response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Authentication failed: "+v.err.Error())
			s.refuse(x, response, v.err)
		case response == nil:
			bare := newResponse()
			bare.frame = wire.AppendToken(bare.frame, v.reply)
			s.conn.finish(x, bare, nil)
		default:
			response.SASLAuthBytes = []byte(v.reply)
			if v.user != "" {
				response.SessionLifetimeMillis = s.settings.Lifetime.Milliseconds()
			}
			x.respond(response)
		}
	})
}

// admit starts a session. What was granted to a connection stays with one principal.
func (s *signIn) admit(user string) error {
	c := s.conn
	if principal := auth.Principal(user); !s.known.Load() {
		c.origin.Principal = principal
	} else if principal != c.origin.Principal {
		return fmt.Errorf("a connection of %s cannot become one of %s", c.origin.Principal, principal)
	}
	s.mechanism = nil
	if s.settings.Lifetime > 0 {
		s.expires = c.gateway.runtime.Now().Add(s.settings.Lifetime)
	}
	s.setDeadline(false)
	s.known.Store(true)
	s.phase.Store(signedIn)
	return nil
}

// refuse sends response, if there is one, and hangs up, after the delay for a failure.
func (s *signIn) refuse(x *exchange, response kmsg.Response, reason error) {
	c := s.conn
	s.setDeadline(false)
	c.gateway.runtime.AfterFunc(s.settings.FailureDelay, func() {
		// Queued behind x, the end comes before any request that the client has sent ahead.
		c.reject(signInError("%w", reason))
		if response != nil {
			x.respond(response)
		} else {
			c.finish(x, nil, nil)
		}
	})
}
