package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"
)

// ErrSignIn means that a broker and the client did not accept each other's proof.
var ErrSignIn = errors.New("cannot sign in")

// signInTag is diagnostics.SignInTag, whose package would link the broker's settings.
const signInTag = 10000

// Account is a user and a way to prove the password.
type Account struct {
	mechanism, user string
	// One of these is set. scram keeps the stretched password for later connections.
	scram *scram.Client
	plain string
}

// NewAccount takes the mechanism's SASL name.
func NewAccount(mechanism, user, password string) (a *Account, err error) {
	a = &Account{mechanism: mechanism, user: user}
	// Kafka hashes a password as it is given, without SASLprep.
	switch mechanism {
	case "SCRAM-SHA-512":
		a.scram, err = scram.SHA512.NewClientUnprepped(user, password, "")
	case "SCRAM-SHA-256":
		a.scram, err = scram.SHA256.NewClientUnprepped(user, password, "")
	case "PLAIN":
		a.plain = "\x00" + user + "\x00" + password
	default:
		err = fmt.Errorf("the SASL mechanism %q is not SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN", mechanism)
	}
	return a, err
}

// renewSession signs in again if the session is about to end.
// The caller holds the turn, so nothing comes between the messages.
func (c *Conn) renewSession(ctx context.Context) error {
	if c.renewAt.IsZero() || time.Now().Before(c.renewAt) {
		return nil
	}
	err := c.signIn(ctx)
	if err != nil {
		// Half an exchange leaves the broker expecting the rest.
		c.fail(c.disconnected(err))
	}
	return err
}

func (c *Conn) signIn(ctx context.Context) error {
	account := c.cluster.config.Account
	answer, err := c.ask(ctx, &kmsg.SASLHandshakeRequest{Mechanism: account.mechanism})
	if err != nil {
		return err
	}
	offer := answer.(*kmsg.SASLHandshakeResponse)
	switch err := Err(offer.ErrorCode, nil); {
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return c.refused(&explained{kerr.UnsupportedSaslMechanism, fmt.Sprintf("it offers %q", strings.Join(offer.SupportedMechanisms, ", "))})
	case errors.Is(err, kerr.IllegalSaslState):
		return c.refused(&explained{kerr.IllegalSaslState, "this listener has no sign-in"})
	case err != nil:
		return c.refused(err)
	}
	if account.scram == nil {
		_, err := c.authenticate(ctx, account.plain)
		return err
	}
	conversation := account.scram.NewConversation()
	for challenge := ""; ; {
		token, err := conversation.Step(challenge)
		if err != nil {
			return c.refused(fmt.Errorf("the broker did not prove that it knows the user: %w", err))
		}
		if conversation.Done() {
			return nil
		}
		if challenge, err = c.authenticate(ctx, token); err != nil {
			return err
		}
	}
}

// authenticate trades one token for the broker's.
func (c *Conn) authenticate(ctx context.Context, token string) (string, error) {
	sent := time.Now()
	answer, err := c.ask(ctx, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)})
	if err != nil {
		return "", err
	}
	response := answer.(*kmsg.SASLAuthenticateResponse)
	if err := Err(response.ErrorCode, response.ErrorMessage); err != nil {
		return "", c.refused(err)
	}
	c.renewAt = time.Time{}
	if ms := response.SessionLifetimeMillis; ms > 0 {
		// Early enough for requests on their way, and not in step with other connections.
		lifetime := time.Duration(min(ms, longestSession.Milliseconds())) * time.Millisecond
		c.renewAt = sent.Add(lifetime*3/4 + rand.N(lifetime/8))
	}
	return string(response.SASLAuthBytes), nil
}

// longestSession keeps a broker's word from overflowing a duration.
const longestSession = 365 * 24 * time.Hour

func (c *Conn) refused(reason error) error {
	account := c.cluster.config.Account
	return Final(fmt.Errorf("%w at %s as %q by %s: %w", ErrSignIn, c.addr, account.user, account.mechanism, reason))
}

// ask is Do for a caller that holds the turn.
func (c *Conn) ask(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	t := tune(request)
	if err := c.negotiate(t); err != nil {
		return nil, err
	}
	return await(ctx, func(done func(kmsg.Response, error)) error { return c.send(ctx, t, done) })
}
