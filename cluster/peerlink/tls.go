package peerlink

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/troupe-mq/troupe/cluster/auth/secure"
)

// tlsHandshakeRecord is the first byte of a TLS connection, and not that of magic.
const tlsHandshakeRecord = 0x16

var (
	errTLS      = errors.New("TLS handshake")
	errNoTLS    = errors.New("the other broker does not use TLS, and peer.tls is required here")
	errTLSIsOff = errors.New("the other end speaks TLS, and peer.tls is off here")
)

// TLS encrypts the peer link. A nil one leaves it in the clear.
type TLS struct {
	Identity *secure.Identity
	// Optional also links to brokers that have no TLS yet. It lets a running cluster
	// change over, and is no defence against someone who can alter packets.
	Optional bool
}

// Dialer gives dial with TLS over it.
func (t *TLS) Dialer(dial DialFunc) DialFunc {
	if t == nil {
		return dial
	}
	return func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address) // it has just been dialed
		conn := secure.Client(socket, t.Identity.Client(host))
		if err = conn.HandshakeContext(ctx); err == nil {
			return conn, nil
		}
		hangUp(socket)
		// Any other failure stays one, so that it shows before TLS is required.
		if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && bytes.HasPrefix(header.RecordHeader[:], []byte(magic)) {
			err = errNoTLS
			if t.Optional {
				return dial(ctx, address)
			}
		}
		return nil, fmt.Errorf("%w: %w", errTLS, err)
	}
}

// accept finds out whether the dialer speaks TLS. It gives the connection to use
// from then on, and the stream on which the handshake is read from its start.
func (t *TLS) accept(socket net.Conn) (conn net.Conn, handshake io.ReadWriter, err error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(socket, first); err != nil {
		return nil, nil, err
	}
	switch encrypted := first[0] == tlsHandshakeRecord; {
	case encrypted && t != nil:
		conn := secure.Server(socket, t.Identity.Server(), first)
		if err := conn.Handshake(); err != nil {
			return nil, nil, fmt.Errorf("%w: %w", errTLS, err)
		}
		return conn, conn, nil
	case encrypted:
		return nil, nil, refuse(socket, refusedTLS, errTLSIsOff)
	case t != nil && !t.Optional && first[0] == magic[0]:
		return nil, nil, refuse(socket, refusedPlaintext, errNoTLS)
	}
	// The socket itself is kept, since a wrapper would lose sendfile.
	return socket, struct {
		io.Reader
		io.Writer
	}{io.MultiReader(bytes.NewReader(first), socket), socket}, nil
}

// refuse tells the dialer why, and waits for it to hang up: closing a socket with
// bytes unread resets it, and the answer could be lost.
func refuse(socket net.Conn, why status, reason error) error {
	if _, err := socket.Write(newGreeting(supported, byte(why))[:]); err == nil {
		_, _ = io.CopyN(io.Discard, socket, 64<<10) // however it ends, the connection is closed next
	}
	return reason
}

// bindToSession ties the secret to one TLS session. A proof made with it is of no use on
// another, so even the holder of a trusted certificate cannot stand between two brokers.
func bindToSession(secret []byte, conn net.Conn) ([]byte, error) {
	secured, ok := conn.(*secure.Conn)
	if !ok || len(secret) == 0 {
		return secret, nil
	}
	state := secured.ConnectionState()
	session, err := state.ExportKeyingMaterial("EXPORTER-troupe-peer", nil, sha256.Size)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errTLS, err)
	}
	h := hmac.New(sha256.New, secret)
	h.Write(session)
	return h.Sum(nil), nil
}
