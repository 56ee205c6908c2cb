package sasl

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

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
