package peerlink

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/troupe-mq/troupe/cluster/auth/secure"
	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/messages/settings"

	"github.com/troupe-mq/troupe/messages/peer"
)

func peerTLS(t *testing.T, ca *securetest.Authority, mode string) *TLS {
	if mode == settings.PeerTLSOff {
		return nil
	}
	parsed := settings.Must(map[string]string{"peer.tls": mode, "ssl.keystore.location": ca.Issue(t, "broker").File, "ssl.truststore.location": ca.File})
	id, err := secure.Load(parsed.Transport.PeerTLS, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return &TLS{Identity: id, Optional: mode == settings.PeerTLSOptional}
}

func listenFor(t *testing.T, serve func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { serve(conn) })
		}
	})
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	return listener.Addr().String()
}

// servePort tells a follower what kind of connection the gateway would get.
func servePort(t *testing.T, own *TLS) (address string) {
	server := &Server{Secret: secret, TLS: own, Logger: slog.New(slog.DiscardHandler), Follower: func(conn net.Conn) {
		kind := "TLS"
		if _, raw := conn.(*net.TCPConn); raw {
			kind = "TCP"
		}
		_, _ = io.WriteString(conn, kind)
	}}
	return listenFor(t, func(conn net.Conn) { server.ServeConn(t.Context(), conn) })
}

func follow(own *TLS, address string) (string, error) {
	network := NewNetwork(secret, own.Dialer(DialTCP))
	defer network.Close()
	conn, err := network.connect(context.Background(), address, forFetching)
	if err != nil {
		return err.Error(), err
	}
	defer hangUp(conn)
	kind, err := io.ReadAll(conn)
	return string(kind), err
}

func TestNeighbouringTLSModesLink(t *testing.T) {
	ca := securetest.NewAuthority(t)
	for modes, want := range map[string]string{
		"off off": "TCP", "off optional": "TCP", "off required": "requires TLS",
		"optional off": "TCP", "optional optional": "TLS", "optional required": "TLS",
		"required off": "does not use TLS", "required optional": "TLS", "required required": "TLS",
	} {
		dialer, listener, _ := strings.Cut(modes, " ")
		if got, err := follow(peerTLS(t, ca, dialer), servePort(t, peerTLS(t, ca, listener))); !strings.Contains(got, want) || (err == nil) != (len(want) == 3) {
			t.Errorf("%s dials %s: got %s, want %s", dialer, listener, got, want)
		}
	}
	_, err := follow(peerTLS(t, ca, "optional"), servePort(t, peerTLS(t, securetest.NewAuthority(t), "optional")))
	if !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("an untrusted certificate, where TLS is optional, gives %v", err)
	}
}

func TestTrustedCertificateCannotRelayTheProof(t *testing.T) {
	ca := securetest.NewAuthority(t)
	real, middle := servePort(t, peerTLS(t, ca, "required")), peerTLS(t, ca, "required")
	relay := listenFor(t, func(socket net.Conn) {
		near := secure.Server(socket, middle.Identity.Server(), nil)
		defer hangUp(near)
		far, err := middle.Dialer(DialTCP)(t.Context(), real)
		if err != nil {
			t.Error(err)
			return
		}
		defer hangUp(far)
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	})
	if _, err := follow(peerTLS(t, ca, "required"), relay); !errors.Is(err, peer.ErrSecret) {
		t.Errorf("got %v", err)
	}
}
