// Package sasl authenticates a connection by PLAIN or SCRAM. It deals in tokens, and leaves
// the requests that carry them to its caller.
//
// This package is the broker's own and may change in any release.
package sasl

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xdg-go/scram"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/metadata"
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

// mechanism takes a client's next token, and calls done once, now or later.
type mechanism func(token string, done func(Result))

// Result is the outcome of one token.
type Result struct {
	Reply string
	// User is set once the client has proved to be that user.
	User string
	// Err is shown to the client and logged. It never quotes a token, which may hold a password.
	Err error
	// Unchecked says that Err is no judgment of the client's credentials.
	Unchecked bool
}

var errImpersonation = errors.New("a user cannot act as another")

func badPassword(user string) error { return fmt.Errorf("%w for %.64q", ErrBadPassword, user) }

// plain is the mechanism of RFC 4616.
func (s *Session) plain(token string, done func(Result)) {
	parts := strings.SplitN(token, "\x00", 4)
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		done(Result{Err: errors.New("a PLAIN token must have a user and a password")})
		return
	}
	actAs, user, password := parts[0], parts[1], parts[2]
	if actAs != "" && actAs != user {
		done(Result{Err: errImpersonation})
		return
	}
	s.Authenticator.enqueue(s.Host, &passwordCheck{user: user, password: password, abandoned: s.closed.Load, done: func(err error) {
		if errors.Is(err, ErrBadPassword) {
			err = badPassword(user)
		}
		done(Result{User: user, Err: err})
	}})
}

// scramExchange is the server's half of RFC 5802. An unknown user gets a decoy credential, and
// so fails at the same step as a wrong password does.
type scramExchange struct {
	view      func() *metadata.View
	mechanism rights.Mechanism

	user string
	// header and clientFirst are the two parts of the client's first message. The proof covers
	// clientFirst and serverFirst.
	header, clientFirst, serverFirst string
}

func (e *scramExchange) step(token string, done func(Result)) {
	if e.serverFirst == "" {
		done(e.first(token))
	} else {
		done(e.final(token))
	}
}

func (e *scramExchange) first(token string) Result {
	server, err := scram.HashGeneratorFcn(e.mechanism.Hash()).NewServer(func(user string) (scram.StoredCredentials, error) {
		c, _ := auth.Credential(e.view(), user, e.mechanism)
		return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(c.Salt), Iters: int(c.Iterations)}}, nil
	})
	if err != nil {
		return Result{Err: err}
	}
	conversation := server.NewConversation()
	reply, err := conversation.Step(token)
	e.user = conversation.Username()
	if err != nil || e.user == "" {
		return Result{Err: errors.New("the first SCRAM message is malformed, or asks for channel binding")}
	}
	if actAs := conversation.AuthzID(); actAs != "" && actAs != e.user {
		return Result{Err: errImpersonation}
	}
	e.clientFirst = strings.SplitN(token, ",", 3)[2]
	e.header, e.serverFirst = strings.TrimSuffix(token, e.clientFirst), reply
	return Result{Reply: reply}
}

// final checks the proof itself, because the library accepts only the exact nonce, and older
// librdkafka repeats its own half of the nonce in front of it.
func (e *scramExchange) final(token string) Result {
	signed, encoded, _ := strings.Cut(token, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	fields := strings.SplitN(signed, ",", 3)
	nonce, _, _ := strings.Cut(strings.TrimPrefix(e.serverFirst, "r="), ",")
	clientNonce := strings.SplitN(e.clientFirst, ",", 3)[1] // with its "r="
	newHash := e.mechanism.Hash()
	if err != nil || len(proof) != newHash().Size() || len(fields) < 2 ||
		fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(e.header)) ||
		fields[1] != "r="+nonce && fields[1] != clientNonce+nonce {
		return Result{Err: errors.New("the last SCRAM message is malformed, or belongs to another exchange")}
	}
	sign := func(key []byte) []byte {
		mac := hmac.New(newHash, key)
		mac.Write([]byte(e.clientFirst + "," + e.serverFirst + "," + signed))
		return mac.Sum(nil)
	}
	// The credential is looked up again, so that a password changed meanwhile no longer works.
	c, known := auth.Credential(e.view(), e.user, e.mechanism)
	subtle.XORBytes(proof, proof, sign(c.StoredKey))
	stored := newHash()
	stored.Write(proof)
	if !hmac.Equal(stored.Sum(nil), c.StoredKey) || !known {
		return Result{Err: badPassword(e.user)}
	}
	return Result{Reply: "v=" + base64.StdEncoding.EncodeToString(sign(c.ServerKey)), User: e.user}
}
