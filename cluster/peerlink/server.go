package peerlink

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages/peer"
)

// maxHandshakes bounds the connections that have yet to prove themselves. At the
// bound the oldest is dropped, so stalled ones cannot keep a real peer out.
const maxHandshakes = 256

// Server is the listening side of the peer link. Set its exported fields before
// the first connection.
type Server struct {
	// Secret gives the cluster's secret, or nil while that is not known.
	Secret func() []byte
	// Handle serves calls.
	Handle peer.Handler
	// Follower serves a follower's Kafka connection until it ends.
	Follower func(net.Conn)
	// TLS may be nil.
	TLS *TLS
	// Logger should come from [loglimit.New], since anyone can cause a warning.
	Logger *slog.Logger

	mu          sync.Mutex
	handshaking list.List // Of net.Conn, oldest first.
}

// ServeConn serves a connection to the peer port until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, socket net.Conn) {
	defer hangUp(socket)
	defer closeWith(ctx, socket)()
	conn, p, err := s.handshake(socket)
	switch {
	case err != nil:
		s.logRefusal(socket, err)
	case p == forFetching:
		s.Follower(conn)
	default:
		err := respond(ctx, conn, s.Handle)
		s.Logger.Debug("a peer's connection ended", "from", conn.RemoteAddr().String(), "reason", err)
	}
}

func (s *Server) handshake(socket net.Conn) (net.Conn, purpose, error) {
	s.mu.Lock()
	if s.handshaking.Len() >= maxHandshakes {
		hangUp(s.handshaking.Remove(s.handshaking.Front()).(net.Conn))
	}
	place := s.handshaking.PushBack(socket)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handshaking.Remove(place)
	}()

	if err := socket.SetDeadline(time.Now().Add(connectTimeout)); err != nil {
		return nil, 0, err
	}
	conn, stream, err := s.TLS.accept(socket)
	if err != nil {
		return nil, 0, err
	}
	secret, err := bindToSession(s.Secret(), conn)
	if err != nil {
		return nil, 0, err
	}
	p, err := acceptHandshake(stream, supported, secret)
	if err != nil {
		return nil, 0, err
	}
	return conn, p, conn.SetDeadline(time.Time{})
}

// logRefusal logs a refusal that an operator can act on. A connection that merely
// closes or stalls, as Consul's health check does every second, is not one.
func (s *Server) logRefusal(conn net.Conn, err error) {
	if !slices.ContainsFunc([]error{errNotPeer, peer.ErrSecret, errVersion, errTLS, errNoTLS, errTLSIsOff}, func(known error) bool { return errors.Is(err, known) }) {
		return
	}
	s.Logger.Warn("refused a connection to the peer port", "from", conn.RemoteAddr().String(), "reason", err, loglimit.Key, "refused peers")
}
