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

// ErrSignIn means that SASL authentication failed.
var ErrSignIn = errors.New("cannot sign in")

// Credentials are a user, a password and a SASL mechanism.
type Credentials struct {
	mechanism, user string
	// One of these is set. scram keeps the stretched password for later connections.
	scram *scram.Client
	plain string
}

// NewCredentials takes the mechanism's SASL name.
func NewCredentials(mechanism, user, password string) (a *Credentials, err error) {
	a = &Credentials{mechanism: mechanism, user: user}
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

// renewSession authenticates again if the session is about to end. The caller holds writeLock, so no other
// request comes between the SASL messages.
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
	credentials := c.cluster.config.Credentials
	answer, err := c.doLocked(ctx, &kmsg.SASLHandshakeRequest{Mechanism: credentials.mechanism})
	if err != nil {
		return err
	}
	offer := answer.(*kmsg.SASLHandshakeResponse)
	switch err := Err(offer.ErrorCode, nil); {
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return c.signInError(&brokerError{kerr.UnsupportedSaslMechanism, fmt.Sprintf("it offers %q", strings.Join(offer.SupportedMechanisms, ", "))})
	case errors.Is(err, kerr.IllegalSaslState):
		return c.signInError(&brokerError{kerr.IllegalSaslState, "this listener has no sign-in"})
	case err != nil:
		return c.signInError(err)
	}
	if credentials.scram == nil {
		_, err := c.authenticate(ctx, credentials.plain)
		return err
	}
	conversation := credentials.scram.NewConversation()
	for challenge := ""; ; {
		token, err := conversation.Step(challenge)
		if err != nil {
			return c.signInError(fmt.Errorf("the broker did not prove that it knows the user: %w", err))
		}
		if conversation.Done() {
			return nil
		}
		if challenge, err = c.authenticate(ctx, token); err != nil {
			return err
		}
	}
}

// authenticate sends one SASL token and returns the broker's.
func (c *Conn) authenticate(ctx context.Context, token string) (string, error) {
	sent := time.Now()
	answer, err := c.doLocked(ctx, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(token)})
	if err != nil {
		return "", err
	}
	response := answer.(*kmsg.SASLAuthenticateResponse)
	if err := Err(response.ErrorCode, response.ErrorMessage); err != nil {
		return "", c.signInError(err)
	}
	c.renewAt = time.Time{}
	if ms := response.SessionLifetimeMillis; ms > 0 {
		// Renewing early leaves time for requests in flight, and the jitter keeps connections from renewing
		// together.
		lifetime := time.Duration(min(ms, longestSession.Milliseconds())) * time.Millisecond
		c.renewAt = sent.Add(lifetime*3/4 + rand.N(lifetime/8))
	}
	return string(response.SASLAuthBytes), nil
}

// longestSession keeps the lifetime that a broker states from overflowing a duration.
const longestSession = 365 * 24 * time.Hour

func (c *Conn) signInError(reason error) error {
	credentials := c.cluster.config.Credentials
	return Permanent(fmt.Errorf("%w at %s as %q by %s: %w", ErrSignIn, c.addr, credentials.user, credentials.mechanism, reason))
}

// doLocked is Do for a caller that holds writeLock.
func (c *Conn) doLocked(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	t := optionsOf(request)
	if err := c.negotiate(t); err != nil {
		return nil, err
	}
	return await(ctx, func(done func(kmsg.Response, error)) error { return c.send(ctx, t, done) })
}
