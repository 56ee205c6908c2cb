package peerlink

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/troupe-mq/troupe/messages/peer"
)

// The handshake is four messages of fixed size, so an unknown client cannot make a
// broker hold more than a few bytes. Their layout never changes; the version
// governs what follows them.
//
//	hello      dialer    magic(4) oldest(1) newest(1) purpose(1) nonce(32)
//	challenge  listener  magic(4) oldest(1) newest(1) status(1) nonce(32)
//	proof      dialer    mac(32)
//	welcome    listener  status(1) mac(32)
//
// Both ends use the newest version that both speak. A mac is HMAC-SHA-256, keyed
// by the secret, of the sender's role and the first two messages: it cannot be
// replayed or reflected, and it vouches for the versions and the purpose. The
// dialer proves itself first, so an unknown client is never shown a mac.
const (
	magic        = "TRPE"
	greetingSize = len(magic) + 3 + 32
)

// versions is a range of protocol versions, both ends included.
type versions struct{ oldest, newest byte }

// supported is what this release speaks. Keeping the previous release's version in
// the range is what lets a cluster be upgraded one broker at a time.
var supported = versions{1, 1}

// purpose says what a connection is for.
type purpose byte

const (
	forCalls purpose = iota + 1
	forFetching
)

// status is the listener's decision.
type status byte

const (
	accepted status = iota
	refusedVersion
	refusedPurpose
	refusedStarting
	refusedSecret
	refusedTLS
	refusedPlaintext
)

var (
	errNotPeer  = errors.New("the other end is not a Troupe peer; check that the peer address is not a Kafka or HTTP port")
	errPurpose  = errors.New("the peer's release does not offer this kind of connection")
	errStarting = errors.New("the cluster's secret is not known yet")
	errVersion  = errors.New("the releases are too far apart")
)

// greeting is a hello or a challenge. Its detail is a purpose or a status.
type greeting [greetingSize]byte

func newGreeting(v versions, detail byte) *greeting {
	var g greeting
	n := copy(g[:], magic)
	g[n], g[n+1], g[n+2] = v.oldest, v.newest, detail
	_, _ = rand.Read(g[n+3:]) // crypto/rand.Read never fails.
	return &g
}

func (g *greeting) versions() versions { return versions{g[len(magic)], g[len(magic)+1]} }
func (g *greeting) detail() byte       { return g[len(magic)+2] }

// readGreeting checks the magic before it waits for the rest, so that a client of
// another protocol is turned away at once.
func readGreeting(r io.Reader) (*greeting, error) {
	var g greeting
	n, err := io.ReadAtLeast(r, g[:], len(magic))
	if err != nil {
		return nil, err
	}
	if string(g[:len(magic)]) != magic {
		return nil, errNotPeer
	}
	if _, err := io.ReadFull(r, g[n:]); err != nil {
		return nil, err
	}
	return &g, nil
}

func mac(secret []byte, role string, hello, challenge *greeting) []byte {
	h := hmac.New(sha256.New, secret)
	h.Write([]byte(role))
	h.Write(hello[:])
	h.Write(challenge[:])
	return h.Sum(nil)
}

func (v status) err(ours, theirs versions) error {
	switch v {
	case accepted:
		return nil
	case refusedVersion:
		return fmt.Errorf("%w: this broker speaks peer protocol %d to %d and the other %d to %d",
			errVersion, ours.oldest, ours.newest, theirs.oldest, theirs.newest)
	case refusedPurpose:
		return errPurpose
	case refusedStarting:
		return errStarting
	case refusedSecret:
		return peer.ErrSecret
	case refusedPlaintext:
		return errors.New("the other broker requires TLS, and peer.tls is off here")
	}
	return fmt.Errorf("the peer refused the connection for reason %d, which a newer release defines", v)
}

// dialHandshake is the dialer's half of the handshake.
func dialHandshake(conn io.ReadWriter, ours versions, secret []byte, p purpose) error {
	if len(secret) == 0 {
		return errStarting
	}
	hello := newGreeting(ours, byte(p))
	if _, err := conn.Write(hello[:]); err != nil {
		return err
	}
	challenge, err := readGreeting(conn)
	if err != nil {
		return err
	}
	if err := status(challenge.detail()).err(ours, challenge.versions()); err != nil {
		return err
	}
	if _, err := conn.Write(mac(secret, "dialer", hello, challenge)); err != nil {
		return err
	}
	var welcome [1 + sha256.Size]byte
	if _, err := io.ReadFull(conn, welcome[:]); err != nil {
		return err
	}
	if err := status(welcome[0]).err(ours, challenge.versions()); err != nil {
		return err
	}
	if !hmac.Equal(welcome[1:], mac(secret, "listener", hello, challenge)) {
		return peer.ErrSecret
	}
	return nil
}

// acceptHandshake is the listener's half of the handshake. It reads nothing past the proof.
func acceptHandshake(conn io.ReadWriter, ours versions, secret []byte) (purpose, error) {
	hello, err := readGreeting(conn)
	if err != nil {
		return 0, err
	}
	p, decision := purpose(hello.detail()), accepted
	switch theirs := hello.versions(); {
	case max(ours.oldest, theirs.oldest) > min(ours.newest, theirs.newest):
		decision = refusedVersion
	case p != forCalls && p != forFetching:
		decision = refusedPurpose
	case len(secret) == 0:
		decision = refusedStarting
	}
	challenge := newGreeting(ours, byte(decision))
	if _, err := conn.Write(challenge[:]); err != nil {
		return 0, err
	}
	if err := decision.err(ours, hello.versions()); err != nil {
		return 0, err
	}

	var proof [sha256.Size]byte
	if _, err := io.ReadFull(conn, proof[:]); err != nil {
		return 0, err
	}
	var welcome [1 + sha256.Size]byte
	if hmac.Equal(proof[:], mac(secret, "dialer", hello, challenge)) {
		copy(welcome[1:], mac(secret, "listener", hello, challenge))
	} else {
		decision = refusedSecret
	}
	welcome[0] = byte(decision)
	if _, err := conn.Write(welcome[:]); err != nil {
		return 0, err
	}
	return p, decision.err(ours, hello.versions())
}
