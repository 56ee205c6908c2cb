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

	"github.com/troupe-mq/troupe/messages/peer"
)

const (
	// maxStrangers bounds the connections that have yet to prove themselves. At the
	// bound the oldest is dropped, so stalled ones cannot keep a real peer out.
	maxStrangers = 256
	// warnInterval keeps a misconfigured neighbour from filling the log.
	warnInterval = 10 * time.Second
)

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
	TLS    *TLS
	Logger *slog.Logger

	mu        sync.Mutex
	strangers list.List // Of net.Conn, oldest first.
	warned    time.Time
}

// ServeConn serves a connection to the peer port until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, socket net.Conn) {
	defer hangUp(socket)
	defer closeWith(ctx, socket)()
	conn, p, err := s.handshake(socket)
	switch {
	case err != nil:
		s.report(socket, err)
	case p == forFetching:
		s.Follower(conn)
	default:
		err := respond(ctx, conn, s.Handle)
		s.Logger.Debug("a peer's connection ended", "from", conn.RemoteAddr().String(), "reason", err)
	}
}

func (s *Server) handshake(socket net.Conn) (net.Conn, purpose, error) {
	s.mu.Lock()
	if s.strangers.Len() >= maxStrangers {
		hangUp(s.strangers.Remove(s.strangers.Front()).(net.Conn))
	}
	place := s.strangers.PushBack(socket)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.strangers.Remove(place)
	}()

	if err := socket.SetDeadline(time.Now().Add(connectTimeout)); err != nil {
		return nil, 0, err
	}
	conn, stream, err := s.TLS.accept(socket)
	if err != nil {
		return nil, 0, err
	}
	secret, err := bind(s.Secret(), conn)
	if err != nil {
		return nil, 0, err
	}
	p, err := admit(stream, spoken, secret)
	if err != nil {
		return nil, 0, err
	}
	return conn, p, conn.SetDeadline(time.Time{})
}

// report logs a refusal that an operator can act on. A connection that merely
// closes or stalls, as Consul's health check does every second, is not one.
func (s *Server) report(conn net.Conn, err error) {
	if !slices.ContainsFunc([]error{errNotPeer, peer.ErrSecret, errVersion, errTLS, errNoTLS, errTLSIsOff}, func(known error) bool { return errors.Is(err, known) }) {
		return
	}
	s.mu.Lock()
	due := time.Since(s.warned) >= warnInterval
	if due {
		s.warned = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.Logger.Warn("refused a connection to the peer port", "from", conn.RemoteAddr().String(), "reason", err)
	}
}
