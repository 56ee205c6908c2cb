package peer

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages"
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
	Handle messages.PeerHandler
	// Follower serves a follower's Kafka connection until it ends.
	Follower func(net.Conn)
	Logger   *slog.Logger

	mu        sync.Mutex
	strangers list.List // Of net.Conn, oldest first.
	warned    time.Time
}

// ServeConn serves a connection to the peer port until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, conn net.Conn) {
	defer hangUp(conn)
	defer closeWith(ctx, conn)()
	p, err := s.handshake(conn)
	switch {
	case err != nil:
		s.report(conn, err)
	case p == forFetching:
		s.Follower(conn)
	default:
		err := respond(ctx, conn, s.Handle)
		s.Logger.Debug("a peer's connection ended", "from", conn.RemoteAddr().String(), "reason", err)
	}
}

func (s *Server) handshake(conn net.Conn) (purpose, error) {
	s.mu.Lock()
	if s.strangers.Len() >= maxStrangers {
		hangUp(s.strangers.Remove(s.strangers.Front()).(net.Conn))
	}
	place := s.strangers.PushBack(conn)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.strangers.Remove(place)
	}()

	if err := conn.SetDeadline(time.Now().Add(connectTimeout)); err != nil {
		return 0, err
	}
	p, err := admit(conn, spoken, s.Secret())
	if err != nil {
		return 0, err
	}
	return p, conn.SetDeadline(time.Time{})
}

// report logs a refusal that an operator can act on. A connection that merely
// closes or stalls, as Consul's health check does every second, is not one.
func (s *Server) report(conn net.Conn, err error) {
	if !errors.Is(err, errNotPeer) && !errors.Is(err, errSecret) && !errors.Is(err, errVersion) {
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
