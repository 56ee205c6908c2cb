package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
)

// ErrTLS means that the client did not trust a broker's certificate, or the
// broker the client's, or that a broker speaks TLS and the client does not.
var ErrTLS = errors.New("no TLS connection")

// dial connects, inside TLS if the config asks for it.
func (c *Config) dial(ctx context.Context, addr string) (net.Conn, error) {
	socket, err := c.Dial(ctx, "tcp", addr)
	if err != nil || c.TLS == nil {
		return socket, err
	}
	config := c.TLS.Clone()
	config.DynamicRecordSizingDisabled = true // a broker needs the whole request anyway
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // it has just been dialed
	}
	secured := tls.Client(socket, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = socket.Close() // nothing was sent that could be lost
		if refusal := certificateError(addr, err); refusal != nil {
			return nil, refusal
		}
		return nil, fmt.Errorf("TLS handshake: %w; does that listener speak TLS?", err)
	}
	return tlsSocket{secured}, nil
}

// tlsSocket closes without sending close_notify, which can block for seconds on a broker that does not read.
// Every frame states its length, so truncation is still noticed.
type tlsSocket struct{ *tls.Conn }

func (s tlsSocket) Close() error { return s.NetConn().Close() }

// certificateAlerts are how a server turns down a client's certificate, or the lack of one.
var certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 116}

// certificateError returns nil unless cause is about a certificate.
func certificateError(addr string, cause error) error {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		return fmt.Errorf("%w: the client does not trust %s: %w", ErrTLS, addr, untrusted.Err)
	}
	if op, ok := errors.AsType[*net.OpError](cause); ok && op.Op == "remote error" {
		for _, alert := range certificateAlerts {
			if op.Err.Error() == alert.Error() { // crypto/tls does not export the type of an alert received
				return fmt.Errorf("%w: %s wants a client certificate that it trusts (%w)", ErrTLS, addr, alert)
			}
		}
	}
	return nil
}
