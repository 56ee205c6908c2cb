package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// tick is how often a connection that is in use checks whether it still is.
	tick = 250 * time.Millisecond
	// An idle timeout may be late by 1/idlePrecision of its length.
	idlePrecision = 32
	// drainTimeout bounds the wait for answers in flight when a connection ends.
	drainTimeout = 5 * time.Second
	// lingerTimeout bounds the wait for the client to take the last of them.
	lingerTimeout = 100 * time.Millisecond
)

var (
	errStopping = errors.New("the broker is stopping")
	errIdle     = errors.New("idle for connections.max.idle.ms")
)

// socket is a network connection.
//
// The goroutine that calls ServeConn reads. It starts all the requests of one read,
// runs the actors that they woke, and writes the answers that are ready by then, so a
// request that need not wait costs no switch of goroutine. See responseWriter for the rest.
type socket struct {
	server   *Server
	pipeline Pipeline
	follower bool
	conn     net.Conn
	link     link
	out      responseWriter
	work     workCredit

	// These belong to the reader.
	in      frameReader
	carrier stage.Carrier
	active  bool // bytes have arrived since the last tick
	quiet   bool // the read deadline is further off than a tick
	waiting bool // the last tick found a request unanswered
	// lastUse is the last tick that found the connection in use. lastBytes is the last tick that
	// found new bytes, or the end of the last wait during which the socket was not read.
	lastUse, lastBytes time.Time

	wake     chan struct{}
	stopping chan struct{} // closed when no more requests may start
	dead     chan struct{} // closed when no more answers can be sent
	stopOnce sync.Once
	markDead func() // closes dead, once
	cause    error
	deadline *time.Timer
}

// ServeConn serves a connection until it ends, and closes it. follower says that the other end
// is a broker of this cluster. Cancelling ctx ends it gracefully: no more requests start, long
// polls return, and responses in flight are sent. The error says why the broker hung up, and is
// nil if the client did or ctx ended. Batches leave by sendfile only if conn is a [*net.TCPConn].
func (s *Server) ServeConn(ctx context.Context, conn net.Conn, handler Handler, follower bool) error {
	sock := &socket{server: s, conn: conn, follower: follower, wake: make(chan struct{}, 1), stopping: make(chan struct{}), dead: make(chan struct{})}
	sock.markDead = sync.OnceFunc(func() { close(sock.dead) })
	return sock.serve(ctx, handler)
}

func (s *socket) serve(ctx context.Context, handler Handler) error {
	s.link, s.out.socket, s.in.credit = newLink(s), s, &s.server.clientFrames
	if s.follower {
		s.in.credit = &s.server.followerFrames
	}
	s.pipeline.open(s, handler)
	s.in.credit.addHolder(&s.in.holder, s)
	s.server.work.addHolder(&s.work.holder, s)
	defer context.AfterFunc(ctx, func() { s.stop(errStopping) })()

	s.stop(s.read())
	s.in.close()
	s.server.work.leave(&s.work.holder)
	s.drain()
	s.pipeline.close()
	s.abandon()
	s.out.close()
	s.work.release()
	s.server.work.removeHolder(&s.work.holder)
	s.deadline.Stop()
	return s.logClose(ctx)
}

// read serves requests, and says why it stopped.
func (s *socket) read() error {
	s.lastUse, s.lastBytes = time.Now(), time.Now()
	err := s.conn.SetReadDeadline(s.lastUse.Add(tick))
	for err == nil {
		if err = s.consume(); err == nil {
			err = s.link.receive()
		}
		switch {
		case errors.Is(err, ErrWait):
			select {
			case <-s.wake:
			case <-s.stopping:
			}
			err, s.lastBytes = nil, time.Now()
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = s.tick()
		}
	}
	return err
}

// received is called by the link after each read that brought bytes.
func (s *socket) received() error {
	s.active = true
	if s.quiet {
		s.quiet = false
		if err := s.conn.SetReadDeadline(time.Now().Add(tick)); err != nil {
			return err
		}
	}
	return s.consume()
}

// consume starts the requests that have arrived whole, and sends what is ready.
func (s *socket) consume() error {
	select {
	case <-s.stopping:
		return errStopping
	default:
	}
	config := s.server.Settings()
	s.in.frameLimit, s.in.creditLimit = int(config.RequestMaxBytes), clientLimit(config)
	if s.follower {
		s.in.creditLimit = followerLimit
	}

	s.updateClientHeld(false)
	s.out.cork()
	err := s.offerFrames()
	s.in.trim()
	s.carrier.Run()
	s.updateClientHeld(true)
	s.out.uncork()
	return err
}

func (s *socket) offerFrames() error {
	for {
		frame, err := s.in.peek(s.pipeline.handler)
		if frame == nil || err != nil {
			return err
		}
		if s.out.full() {
			return ErrWait
		}
		if err := s.offer(frame); err != nil {
			return err
		}
		s.in.take()
	}
}

// tick runs when the read deadline has passed. It ends an idle or stalled connection, or sets
// the next deadline.
func (s *socket) tick() error {
	now, waited := time.Now(), s.waiting
	s.waiting = !s.allWritten()
	if s.active || s.waiting || waited {
		s.lastUse = now
	}
	if s.active {
		s.lastBytes = now
	} else {
		s.in.shrink()
	}
	var next time.Time
	if limit := s.server.Settings().ConnectionsMaxIdle; limit > 0 {
		next = s.lastUse.Add(limit)
		if !now.Before(next) {
			return errIdle
		}
		if s.waiting { // Check again soon, to learn roughly when the connection becomes idle.
			next = now.Add(max(limit/idlePrecision, tick))
		}
	}
	if s.in.held() > 0 {
		giveUp := s.lastBytes.Add(s.server.Settings().Limits.Stall)
		if !now.Before(giveUp) {
			return errStalled
		}
		if next.IsZero() || giveUp.Before(next) {
			next = giveUp
		}
	}
	s.quiet = !s.active && !s.in.charged()
	if !s.quiet {
		next = now.Add(tick)
	}
	s.active = false
	return s.conn.SetReadDeadline(next)
}

// allWritten reports whether every request has been answered and every answer written.
func (s *socket) allWritten() bool { return s.pipeline.Drained() && s.out.backlog.Load() == 0 }

// drain sends the answers that are in flight.
func (s *socket) drain() {
	s.pipeline.Hurry()
	for !s.allWritten() {
		select {
		case <-s.wake:
		case <-s.dead:
			return
		}
	}
	// Closing with requests unread resets the connection, which may destroy answers
	// that the client has not read yet.
	half, ok := s.conn.(interface{ CloseWrite() error })
	if ok && (!s.quiet || s.waiting) && half.CloseWrite() == nil && s.conn.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = io.Copy(io.Discard, s.conn) // however it ends, the connection is closed next
	}
}

// stop ends the reading. Only the first cause counts.
func (s *socket) stop(cause error) {
	s.stopOnce.Do(func() {
		s.cause, s.deadline = cause, time.AfterFunc(drainTimeout, s.abandon)
		close(s.stopping)
		_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // This ends the read, and fails only if that has failed already.
	})
}

// abandon closes the connection, which waits for the system calls that are using it.
func (s *socket) abandon() {
	s.markDead()
	_ = s.conn.Close() // nothing is buffered here, and the caller may have closed it already
}

func (s *socket) logClose(ctx context.Context) error {
	level, kind := slog.LevelInfo, "closed connections"
	switch cause := s.cause; {
	case errors.Is(cause, errStopping), errors.Is(cause, io.EOF), errors.Is(cause, io.ErrClosedPipe), errors.As(cause, new(*net.OpError)), errors.As(cause, new(*os.SyscallError)):
		return nil
	case errors.Is(cause, errIdle):
		level, kind = slog.LevelDebug, "connections.max.idle.ms"
	case errors.Is(cause, errSlow):
		level, kind = slog.LevelWarn, "queued.max.stall.ms"
	case errors.Is(cause, errStalled):
		level, kind = slog.LevelWarn, "connections.max.stall.ms"
	case errors.Is(cause, ErrSignIn):
		level, kind = slog.LevelWarn, "failed sign-ins"
	case errors.Is(cause, wire.ErrMalformed), errors.Is(cause, wire.ErrUnsupported):
		level, kind = slog.LevelWarn, "bad requests"
	}
	s.server.Logger.Log(ctx, level, "closed a connection", "client", s.conn.RemoteAddr().String(), "reason", s.cause, loglimit.Key, kind)
	return fmt.Errorf("closed the connection from %s: %w", s.conn.RemoteAddr(), s.cause)
}

func (s *socket) schedule(task func(*stage.Carrier)) { s.out.schedule(task) }

func (s *socket) retry() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
