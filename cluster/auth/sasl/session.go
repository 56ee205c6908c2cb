// Package sasl authenticates a connection by PLAIN or SCRAM. It deals in tokens, and leaves
// the requests that carry them to its caller.
//
// This package is the broker's own and may change in any release.
package sasl

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Phase says what a client may send next.
type Phase int32

// The phases. A client that authenticates again goes through the last three once more.
const (
	WantsHandshake Phase = iota
	// WantsBareToken follows version 0 of SaslHandshake, after which frames have no header.
	WantsBareToken
	WantsAuthenticate
	SignedIn
)

// Session is the authentication of one connection. Set the exported fields, then call Start.
//
// Its requests run one at a time, so Handshake and Step never overlap. Other goroutines read
// what those wrote only after they have seen the phase SignedIn.
type Session struct {
	Authenticator *Authenticator
	Settings      *settings.SASL
	// Host is the client's address.
	Host string
	// Principal points to where the first success stores the principal, which never changes again.
	Principal *string
	// TimedOut is called if the client takes longer than connection.sign.in.timeout.ms.
	TimedOut func()

	phase     atomic.Int32
	known     atomic.Bool
	mechanism mechanism
	expires   time.Time // zero for never

	mu       sync.Mutex
	deadline stage.Timer
	closed   atomic.Bool
}

// Start gives the client its time to sign in.
func (s *Session) Start() { s.setDeadline(true) }

// Close stops the timer, and withdraws a password that waits to be checked.
func (s *Session) Close() {
	s.closed.Store(true)
	s.setDeadline(false)
}

func (s *Session) setDeadline(running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deadline != nil {
		s.deadline.Stop()
	}
	if running && !s.closed.Load() {
		s.deadline = s.Authenticator.Runtime.AfterFunc(s.Settings.Timeout, s.TimedOut)
	}
}

// Phase gives the current phase.
func (s *Session) Phase() Phase { return Phase(s.phase.Load()) }

// Known reports whether the client has ever signed in on this connection.
func (s *Session) Known() bool { return s.known.Load() }

// Active reports whether the client is signed in, and its session has not expired.
func (s *Session) Active() bool {
	return s.Phase() == SignedIn && (s.expires.IsZero() || s.Authenticator.Runtime.Now().Before(s.expires))
}

// Handshake chooses a mechanism. next says how its tokens will be framed.
func (s *Session) Handshake(name string, next Phase) error {
	s.phase.Store(int32(next))
	if !slices.Contains(s.Settings.Mechanisms, name) {
		return fmt.Errorf("the mechanism %.32q is not in sasl.enabled.mechanisms", name)
	}
	if s.Known() {
		s.setDeadline(true)
	}
	s.mechanism = s.plain
	if m, isSCRAM := rights.ParseMechanism(name); isSCRAM {
		s.mechanism = (&scramExchange{view: s.Authenticator.View, mechanism: m}).step
	}
	return nil
}

// Step takes the client's next token, and calls done once, now or later.
func (s *Session) Step(token []byte, done func(Result)) {
	// The frames of a client that signs in again may be large, and a token costs many times its size to parse.
	if len(token) > int(s.Settings.MaxFrame) {
		done(Result{Unchecked: true, Err: fmt.Errorf("a token has %d bytes, and sasl.server.max.receive.size is %d", len(token), s.Settings.MaxFrame)})
		return
	}
	s.mechanism(string(token), func(result Result) {
		if result.Err == nil && result.User != "" {
			result.Err = s.begin(auth.Principal(result.User))
		}
		result.Unchecked = errors.Is(result.Err, ErrBusy) || errors.Is(result.Err, errAbandoned)
		done(result)
	})
}

// begin starts or renews the session. What was granted to a connection stays with one principal.
func (s *Session) begin(principal string) error {
	if !s.Known() {
		*s.Principal = principal
	} else if principal != *s.Principal {
		return fmt.Errorf("a connection of %s cannot become one of %s", *s.Principal, principal)
	}
	s.mechanism = nil
	if s.Settings.Lifetime > 0 {
		s.expires = s.Authenticator.Runtime.Now().Add(s.Settings.Lifetime)
	}
	s.setDeadline(false)
	s.known.Store(true)
	s.phase.Store(int32(SignedIn))
	return nil
}

// Fail calls refuse after the delay that slows down the guessing of passwords.
func (s *Session) Fail(refuse func()) {
	s.setDeadline(false)
	s.Authenticator.Runtime.AfterFunc(s.Settings.FailureDelay, refuse)
}
