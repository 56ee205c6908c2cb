package peerlink

import (
	"bufio"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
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
	case errors.Is(err, errNotPeer), errors.Is(err, peer.ErrSecret), errors.Is(err, errVersion),
		errors.Is(err, errTLS), errors.Is(err, errNoTLS), errors.Is(err, errTLSIsOff):
		s.Logger.Warn("refused a connection to the peer port", "from", socket.RemoteAddr().String(), "reason", err, loglimit.Key, "refused peers")
	case err != nil:
		// An operator cannot act on a connection that merely closes or stalls, as Consul's health check does every second.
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

// responder is the listening end of one call connection.
type responder struct {
	handle peer.Handler
	out    *sendQueue
	end    context.CancelCauseFunc
	// slots holds a token for each unanswered request. When it is full the
	// connection is not read.
	slots chan struct{}
}

// respond serves calls until the connection or ctx ends, and gives the reason.
func respond(ctx context.Context, conn net.Conn, handle peer.Handler) error {
	ctx, end := context.WithCancelCause(ctx)
	r := &responder{handle: handle, out: newSendQueue(), end: end, slots: make(chan struct{}, maxCalls)}
	var writer sync.WaitGroup
	writer.Go(func() { end(r.out.drain(conn, ctx.Done())) })
	closeWith(ctx, conn)
	end(r.read(ctx, conn))
	writer.Wait()
	return context.Cause(ctx)
}

func (r *responder) read(ctx context.Context, conn net.Conn) error {
	reader := bufio.NewReader(conn)
	for {
		f, err := readFrame(reader)
		if err != nil {
			return err
		}
		switch f.typ {
		case frameProbe:
			r.send(frame{typ: frameEcho})
		case frameRequest:
			select {
			case r.slots <- struct{}{}:
				r.serve(f)
			case <-ctx.Done():
				return ctx.Err()
			}
		default: // A newer release's frame.
		}
	}
}

func (r *responder) serve(f frame) {
	request, err := peer.Decode(f.kind, f.body)
	if err != nil {
		r.fail(f.id, err)
		return
	}
	id := f.id
	r.handle(request, func(answer peer.Message) {
		if answer == nil {
			r.fail(id, errors.New("the broker could not answer"))
		} else if f, err := messageFrame(frameAnswer, id, answer); err != nil {
			r.fail(id, err)
		} else {
			<-r.slots
			r.send(f)
		}
	})
}

func (r *responder) fail(id uint64, err error) {
	<-r.slots
	r.send(frame{typ: frameFailure, id: id, body: []byte(err.Error())})
}

// send ends the connection of a caller that does not read its answers, which
// fails its calls at once instead of dropping one silently.
func (r *responder) send(f frame) {
	if err := r.out.put(f); err != nil {
		r.end(err)
	}
}
