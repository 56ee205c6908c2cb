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

	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// WithOptions is a request with constraints on how it is sent.
type WithOptions struct {
	kmsg.Request
	// Min and Max narrow the versions that may be used. A Max of 0 narrows nothing.
	Min, Max int16
	// Wait is how long the broker may hold the request, on top of the request timeout.
	Wait time.Duration
}

type versionRange struct{ min, max int16 }

// supportedVersions pins the requests whose meaning changes with the version, so that a newer kmsg or broker
// cannot move the SDK to a layout that it does not fill in.
var supportedVersions = map[kmsg.Key]versionRange{
	kmsg.Produce:                {3, 12}, // 13 names topics by ID
	kmsg.Fetch:                  {4, 17},
	kmsg.ListOffsets:            {1, 11},
	kmsg.Metadata:               {4, 13}, // before 4, asking about a topic may create it
	kmsg.OffsetCommit:           {2, 9},  // 10 names topics by ID
	kmsg.OffsetFetch:            {2, 9},  // likewise
	kmsg.FindCoordinator:        {1, 3},  // 4 takes a list of keys
	kmsg.AddPartitionsToTxn:     {0, 3},  // 4 passes between brokers
	kmsg.TxnOffsetCommit:        {0, 5},  // 6 names topics by ID
	kmsg.EndTxn:                 {0, 5},
	kmsg.InitProducerID:         {0, 5},
	kmsg.DeleteTopics:           {0, 5}, // 6 takes names and IDs
	kmsg.SASLHandshake:          {1, 1}, // after 0, tokens come without a header
	kmsg.ConsumerGroupHeartbeat: {0, 1},
}

// optionsOf returns a request's options, with the defaults for its API filled in.
func optionsOf(request kmsg.Request) WithOptions {
	t := WithOptions{Request: request}
	if given, ok := request.(*WithOptions); ok {
		t = *given
	}
	if t.Max == 0 || t.Max > t.MaxVersion() {
		t.Max = t.MaxVersion()
	}
	if known, ok := supportedVersions[kmsg.Key(t.Key())]; ok {
		t.Min, t.Max = max(t.Min, known.min), min(t.Max, known.max)
	}
	switch r := t.Request.(type) {
	case *kmsg.FetchRequest:
		t.Wait = max(t.Wait, time.Duration(r.MaxWaitMillis)*time.Millisecond)
	case *kmsg.JoinGroupRequest:
		t.Wait = max(t.Wait, time.Duration(r.RebalanceTimeoutMillis)*time.Millisecond)
	}
	return t
}

// negotiate sets the highest version that both sides speak.
func (c *Conn) negotiate(t WithOptions) error {
	served, ok := c.versions[t.Key()]
	if !ok {
		return fmt.Errorf("%w: %s does not serve %s", ErrUnsupported, c.addr, kmsg.NameForKey(t.Key()))
	}
	version := min(t.Max, served.max)
	if version < max(t.Min, served.min) {
		return fmt.Errorf("%w: %s serves versions %d to %d of %s, and the client needs one of %d to %d",
			ErrUnsupported, c.addr, served.min, served.max, kmsg.NameForKey(t.Key()), t.Min, t.Max)
	}
	t.SetVersion(version)
	return nil
}

// Feature returns the level at which the cluster had finalized a feature when the
// connection was made, or 0.
func (c *Conn) Feature(name string) int16 { return c.features[name] }

// handshake learns what the broker serves, and signs in. It precedes every other use of c.
func (c *Conn) handshake(ctx context.Context) error {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "troupe-go", "1"
	// Every broker since Kafka 2.4 serves version 3, the first that states features.
	c.versions = map[int16]versionRange{request.Key(): {3, 3}}
	if c.cluster.config.Credentials == nil {
		request.UnknownTags.Set(diagnostics.SignInTag, nil)
	}
	answer, err := c.Do(ctx, request)
	if err != nil {
		return err
	}
	response := answer.(*kmsg.ApiVersionsResponse)
	if err := Err(response.ErrorCode, nil); errors.Is(err, kerr.UnsupportedVersion) {
		return fmt.Errorf("%w: %s is older than Kafka 2.4", ErrUnsupported, c.addr)
	} else if err != nil {
		return err
	}
	for _, api := range response.ApiKeys {
		c.versions[api.ApiKey] = versionRange{api.MinVersion, api.MaxVersion}
	}
	c.features = map[string]int16{}
	for _, feature := range response.FinalizedFeatures {
		c.features[feature.Name] = feature.MaxVersionLevel
	}
	if c.cluster.config.Credentials != nil {
		return c.signIn(ctx)
	}
	response.UnknownTags.Each(func(tag uint32, _ []byte) {
		if tag == diagnostics.SignInTag {
			err = fmt.Errorf("%w: %s needs a user and a password, and the client has none", ErrSignIn, c.addr)
		}
	})
	return err
}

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
