package kafkaapi

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"

	"github.com/troupe-mq/troupe/cluster/auth/sasl"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	failureDelay = 100 * time.Millisecond
	signInTime   = 10 * time.Second
)

// newSASLBench has the users admin and billing, whose passwords are their names reversed.
func newSASLBench(t testing.TB, settings ...string) *bench {
	static := map[string]string{"listeners": "SASL_PLAINTEXT://:0", "super.users": "User:admin"}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		static[key] = value
	}
	b := newBench(t, static)
	b.setUsers("admin", "nimda", "billing", "gnillib")
	return b
}

// madeUsers saves stretching the same passwords for every test.
var madeUsers = map[[2]string]rights.User{}

func (b *bench) setUsers(namesAndPasswords ...string) {
	image := *b.View().Image
	image.Access = metadata.Access{}
	for i := 0; i < len(namesAndPasswords); i += 2 {
		pair := [2]string(namesAndPasswords[i:])
		if _, made := madeUsers[pair]; !made {
			user, err := rights.NewUser(pair[0], pair[1], []byte("sixteen bytes..."))
			same(b.t, "making a user", err, nil)
			madeUsers[pair] = user
		}
		image.Access.Users = image.Access.Users.With(madeUsers[pair])
	}
	b.view.Store(b.View().Next(metadata.NewImage(image)))
}

func (b *bench) unauthenticated() *client {
	return b.connectAs(Origin{Listener: testListener, Host: "/10.0.0.1", SASL: b.View().Settings.Transport.Listeners["SASL_PLAINTEXT"].SASL})
}

func (c *client) handshake(version int16, mechanism string) {
	c.bench.t.Helper()
	same(c.bench.t, "handshake", ask[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}).ErrorCode, 0)
}

func authenticate(token string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(token)}
}

// trade sends a token as the handshake's version has it. A refusal must come only after the delay.
func (c *client) trade(version int16, token string) (reply string, err error) {
	c.bench.t.Helper()
	if version == 0 {
		c.conn.Feed(wire.AppendToken(nil, token))
	} else {
		c.send(authenticate(token))
	}
	c.bench.kit.Settle()
	if len(c.frames) == 0 {
		c.bench.kit.Advance(failureDelay - 1)
		c.expectNothing()
		same(c.bench.t, "closed before the delay", c.closed, nil)
		c.bench.kit.Advance(1)
		if version > 0 {
			response := next[*kmsg.SASLAuthenticateResponse](c)
			same(c.bench.t, "code", response.ErrorCode, kerr.SaslAuthenticationFailed.Code)
			err = errors.New(*response.ErrorMessage)
		}
		c.expectClosed("sign-in failed")
		return "", errors.Join(err, c.closed)
	}
	if version > 0 {
		response := next[*kmsg.SASLAuthenticateResponse](c)
		same(c.bench.t, "code", response.ErrorCode, 0)
		return string(response.SASLAuthBytes), nil
	}
	reply, c.frames = string(c.frames[0][wire.SizeLength:]), nil
	return reply, nil
}

func (c *client) signIn(version int16, mechanism, user, password string) error {
	c.bench.t.Helper()
	c.handshake(version, mechanism)
	m, isSCRAM := rights.ParseMechanism(mechanism)
	if !isSCRAM {
		_, err := c.trade(version, "\x00"+user+"\x00"+password)
		return err
	}
	own, _ := scram.HashGeneratorFcn(m.Hash()).NewClientUnprepped(user, password, "")
	conversation := own.NewConversation()
	for challenge := ""; ; {
		token, err := conversation.Step(challenge)
		if err != nil || conversation.Done() {
			return err
		}
		if challenge, err = c.trade(version, token); err != nil {
			return err
		}
	}
}

func (c *client) expectClosed(why string) {
	c.bench.t.Helper()
	c.expectNothing()
	if c.closed == nil || !strings.Contains(c.closed.Error(), why) {
		c.bench.t.Fatalf("closed with %v, want %q", c.closed, why)
	}
}

func (c *client) expectServed() {
	c.bench.t.Helper()
	same(c.bench.t, "brokers", len(ask[*kmsg.MetadataResponse](c, kmsg.NewPtrMetadataRequest()).Brokers), 2)
}

func TestSignInByEveryMechanismAndFraming(t *testing.T) {
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"} {
		for version := range int16(2) {
			t.Run(fmt.Sprint(mechanism, "/", version), func(t *testing.T) {
				b := newSASLBench(t)
				c := b.unauthenticated()
				same(t, "sign-in", c.signIn(version, mechanism, "billing", "gnillib"), nil)
				same(t, "principal", c.handler.origin.Principal, "User:billing")
				b.kit.Advance(time.Hour)
				c.expectServed()

				wrong := b.unauthenticated().signIn(version, mechanism, "billing", "nimda")
				unknown := b.unauthenticated().signIn(version, mechanism, "nobody", "nimda")
				if wrong == nil || unknown == nil || strings.Contains(wrong.Error(), "nimda") ||
					strings.ReplaceAll(unknown.Error(), "nobody", "billing") != wrong.Error() {
					t.Errorf("a wrong password gives %q, and an unknown user %q", wrong, unknown)
				}
			})
		}
	}
}

func TestNothingElseIsServedBeforeSignIn(t *testing.T) {
	b := newSASLBench(t)
	logs := b.addTopic("t", nil, 1)
	stages := map[string]func(*client){
		"at first":            func(*client) {},
		"after the handshake": func(c *client) { c.handshake(1, "PLAIN") },
		"amid SCRAM":          func(c *client) { c.handshake(1, "SCRAM-SHA-256"); _, _ = c.trade(1, "n,,n=admin,r=abc") },
	}
	for stage, reach := range stages {
		for _, api := range APIs() {
			if first := stage == "at first"; first && (api.Key == kmsg.ApiVersions || api.Key == kmsg.SASLHandshake) || !first && api.Key == kmsg.SASLAuthenticate {
				continue
			}
			c, request := b.unauthenticated(), api.Key.Request()
			reach(c)
			request.SetVersion(api.Max)
			c.send(request)
			c.expectClosed("out of turn")
		}
	}

	// What is sent ahead of the verdict waits for it.
	for password, written := range []string{"wrong", "nimda"} {
		c := b.unauthenticated()
		c.handshake(1, "PLAIN")
		c.conn.Feed(frameOf(authenticate("\x00admin\x00"+written), 1))
		c.conn.Feed(frameOf(produceRequest(1, "t", 0, batchOf('a', 20_000)), 2))
		b.kit.Advance(failureDelay)
		same(t, "batches written with the password "+written, len(logs[0].batches), password)
	}
}

func TestAnUnauthenticatedClientHasLittleRoomAndTime(t *testing.T) {
	b := newSASLBench(t, "sasl.enabled.mechanisms=SCRAM-SHA-512")
	c := b.unauthenticated()
	c.send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: strings.Repeat("x", 8192)})
	c.expectClosed("sasl.server.max.receive.size")

	c = b.unauthenticated()
	c.send(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	c.send(authenticate("\x00admin\x00nimda"))
	b.kit.Advance(failureDelay)
	refusal := next[*kmsg.SASLHandshakeResponse](c)
	same(t, "refusal", fmt.Sprint(refusal.ErrorCode, refusal.SupportedMechanisms), "33 [SCRAM-SHA-512]")
	c.expectClosed("sasl.enabled.mechanisms")

	c = b.unauthenticated()
	b.kit.Advance(signInTime - 1)
	same(t, "ApiVersions", ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ErrorCode, 0)
	b.kit.Advance(1)
	c.expectClosed("connection.sign.in.timeout.ms")
}

func TestSessionIsRenewedOnlyByItsOwnUser(t *testing.T) {
	b := newSASLBench(t, "connections.max.reauth.ms=60000")
	signedIn := func() *client {
		c := b.unauthenticated()
		c.handshake(1, "PLAIN")
		same(t, "lifetime", ask[*kmsg.SASLAuthenticateResponse](c, authenticate("\x00billing\x00gnillib")).SessionLifetimeMillis, 60000)
		return c
	}
	renews, lapses, switches, stalls, deleted := signedIn(), signedIn(), signedIn(), signedIn(), signedIn()
	stalls.handshake(1, "PLAIN")
	b.kit.Advance(time.Minute - 1)
	stalls.expectClosed("connection.sign.in.timeout.ms")
	lapses.expectServed()
	b.kit.Advance(1)
	lapses.send(kmsg.NewPtrMetadataRequest())
	lapses.expectClosed("connections.max.reauth.ms")

	same(t, "renewal", renews.signIn(1, "SCRAM-SHA-256", "billing", "gnillib"), nil)
	b.kit.Advance(time.Minute - 1)
	renews.expectServed()

	_ = switches.signIn(1, "PLAIN", "admin", "nimda")
	switches.expectClosed("cannot become")
	b.setUsers("admin", "nimda")
	_ = deleted.signIn(1, "PLAIN", "billing", "gnillib")
	deleted.expectClosed("wrong user name or password")
}

func TestSigningInAgainHasNoMoreRoom(t *testing.T) {
	b := newSASLBench(t)
	c := b.unauthenticated()
	same(t, "sign-in", c.signIn(1, "PLAIN", "billing", "gnillib"), nil)
	c.handshake(1, "SCRAM-SHA-256")
	c.send(authenticate("n,,n=billing,r=abc" + strings.Repeat(",", 8192)))
	c.expectClosed("sasl.server.max.receive.size")
}

// lastMessage proves admin's password over a final message that may be wrong in other ways.
func lastMessage(serverFirst, withoutProof string) string {
	salted, _ := rights.ScramSHA256.SaltPassword("nimda", madeUsers[[2]string{"admin", "nimda"}].Credentials[0].Salt, rights.MinIterations)
	sum := func(key []byte, text string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	proof := sum(salted, "Client Key")
	stored := sha256.Sum256(proof)
	for i, b := range sum(stored[:], "n=admin,r=abc,"+serverFirst+","+withoutProof) {
		proof[i] ^= b
	}
	return withoutProof + ",p=" + base64.StdEncoding.EncodeToString(proof)
}

func TestSCRAMNonceAndBinding(t *testing.T) {
	b := newSASLBench(t)
	for form, accepted := range map[string]bool{
		"c=biws,r=NONCE":    true,
		"c=biws,r=abcNONCE": true, // as older librdkafka sends it
		"c=biws,r=xNONCE":   false, "c=biws,r=NONCEx": false, "c=biws,r=abc": false, "c=eSws,r=NONCE": false, "r=NONCE": false,
	} {
		c := b.unauthenticated()
		c.handshake(1, "SCRAM-SHA-256")
		serverFirst, _ := c.trade(1, "n,,n=admin,r=abc")
		nonce, _, _ := strings.Cut(serverFirst[2:], ",")
		last := lastMessage(serverFirst, strings.ReplaceAll(form, "NONCE", nonce))
		_, err := c.trade(1, last)
		same(t, form, err == nil, accepted)

		replay := b.unauthenticated()
		replay.handshake(1, "SCRAM-SHA-256")
		_, _ = replay.trade(1, "n,,n=admin,r=abc")
		_, err = replay.trade(1, last)
		same(t, "a replay is refused", err != nil, true)
	}
	for mechanism, token := range map[string]string{"SCRAM-SHA-256": "n,a=admin,n=billing,r=abc", "PLAIN": "admin\x00billing\x00gnillib"} {
		c := b.unauthenticated()
		c.handshake(1, mechanism)
		_, _ = c.trade(1, token)
		c.expectClosed("cannot act as another")
	}
}

func TestCheckPassword(t *testing.T) {
	b := newSASLBench(t)
	var got []error
	for _, password := range []string{"wrong", "nimda"} {
		b.gateway.Authenticator.CheckPassword("10.0.0.1", "admin", password, func(err error) { got = append(got, err) })
	}
	same(t, "checks made on the caller's goroutine", len(got), 0)
	b.kit.Advance(time.Second)
	same(t, "results", fmt.Sprint(got), fmt.Sprint([]error{sasl.ErrBadPassword, nil}))
}

// FuzzSignIn has a client that knows no password send any tokens.
func FuzzSignIn(f *testing.F) {
	f.Add(uint8(0), "n,,n=admin,r=abc", "c=biws,r=NONCE,p="+base64.StdEncoding.EncodeToString(make([]byte, 64)))
	f.Add(uint8(1), "y,a=admin,n=admin,r=,x=1", "c=eSxhPWFkbWluLA==,r=NONCE,p=")
	f.Add(uint8(2), "\x00nobody\x00x", "")
	f.Add(uint8(1), "p=tls-unique,,n=a=2C,r=abc", ",p=,p=")
	f.Fuzz(func(t *testing.T, pick uint8, first, second string) {
		b := newSASLBench(t)
		b.setUsers("admin", "a password that no fuzzer finds: "+t.Name()[:4])
		c := b.unauthenticated()
		c.handshake(1, []string{"SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"}[pick%3])
		if len(first)+len(second)*20 > 8000 {
			return
		}
		reply, err := c.trade(1, first)
		if nonce, _, _ := strings.Cut(strings.TrimPrefix(reply, "r="), ","); err == nil && len(nonce) < 100 {
			_, _ = c.trade(1, strings.ReplaceAll(second, "NONCE", nonce))
		}
		same(t, "signed in", c.handler.signIn.Active(), false)
		same(t, "panicked", errors.Is(c.closed, errPanic), false)
	})
}
