package kafkaapi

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
	// idlePrecision says by what fraction an idle timeout may be late.
	idlePrecision = 32
	// drainTimeout bounds the wait for answers in flight when a connection ends.
	drainTimeout = 5 * time.Second
	// lingerTimeout bounds the wait for the client to take the last of them.
	lingerTimeout = 100 * time.Millisecond
)

var (
	// errWait means that the reader can go on only once it is woken.
	errWait     = errors.New("waiting")
	errStopping = errors.New("the broker is stopping")
	errIdle     = errors.New("idle for connections.max.idle.ms")
)

// socket is the transport of a network connection.
//
// The goroutine that calls ServeConn reads. It starts all the requests of one read,
// runs the actors that they woke, and writes the answers that are ready by then, so a
// request that need not wait costs no switch of goroutine. See outbox for the others.
type socket struct {
	core connection
	conn net.Conn
	link link
	out  outbox
	work work

	// These belong to the reader.
	in      intake
	carrier stage.Carrier
	active  bool // bytes have arrived since the last tick
	quiet   bool // the read deadline is further off than a tick
	waiting bool // the last tick found a request unanswered
	// lastUse is the last tick that found the connection in use, and lastBytes the last
	// that found bytes had come, or the end of a wait in which they could not.
	lastUse, lastBytes time.Time

	wake     chan struct{}
	stopping chan struct{} // closed when no more requests may start
	dead     chan struct{} // closed when no more answers can be sent
	stopOnce sync.Once
	deadOnce sync.Once
	cause    error
	deadline *time.Timer
}

// ServeConn serves a connection until it ends, and closes it. Cancelling ctx ends it
// gracefully: no more requests start, long polls return, and answers in flight are
// sent. The error says why the gateway hung up, and is nil if the client did or ctx
// ended. Batches leave by sendfile only if conn is a [*net.TCPConn].
func (g *Gateway) ServeConn(ctx context.Context, conn net.Conn, origin Origin) error {
	if address, ok := conn.RemoteAddr().(*net.TCPAddr); ok && origin.Host == "" {
		origin.Host = "/" + address.IP.String()
	}
	s := &socket{conn: conn, wake: make(chan struct{}, 1), stopping: make(chan struct{}), dead: make(chan struct{})}
	s.core.init(g, origin, s)
	s.link = newLink(s)
	s.out.init(s)
	s.in = intake{credit: &g.clientCredit}
	if origin.Follower {
		s.in.credit = &g.followerCredit
	}
	s.in.credit.join(&s.in.holder, s)
	g.workCredit.join(&s.work.holder, s)
	defer context.AfterFunc(ctx, func() { s.stop(errStopping) })()

	s.stop(s.read())
	s.in.close()
	g.workCredit.leave(&s.work.holder)
	s.drain()
	s.core.close()
	s.abandon()
	s.out.close()
	s.work.repay()
	g.workCredit.quit(&s.work.holder)
	s.deadline.Stop()
	return s.report(ctx)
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
		case errors.Is(err, errWait):
			s.wait()
			err, s.lastBytes = nil, time.Now()
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = s.tick()
		}
	}
	return err
}

// wait blocks until the reader is woken.
func (s *socket) wait() {
	select {
	case <-s.wake:
	case <-s.stopping:
	}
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
	config := s.core.gateway.backend.View().Settings
	s.in.frameLimit, s.in.creditLimit = int(config.RequestMaxBytes), config.QueuedMaxRequestBytes
	if s.core.origin.Follower {
		s.in.creditLimit = followerCredit
	} else if s.in.creditLimit <= 0 {
		s.in.creditLimit = defaultClientCredit
	}

	s.expect(false)
	s.out.cork()
	err := s.offerFrames()
	s.in.trim()
	s.carrier.Run()
	s.expect(true)
	s.out.uncork()
	return err
}

func (s *socket) offerFrames() error {
	for {
		frame, err := s.in.peek()
		if err == nil {
			err = s.core.signIn.screen(s.in.need)
		}
		if frame == nil || err != nil {
			return err
		}
		if s.out.full() {
			return errWait
		}
		if err := s.offer(frame); err != nil {
			return err
		}
		s.in.take()
	}
}

// tick looks after a connection whose read deadline has passed, and sets the next.
func (s *socket) tick() error {
	now, waited := time.Now(), s.waiting
	s.waiting = !s.settled()
	if s.active || s.waiting || waited {
		s.lastUse = now
	}
	if s.active {
		s.lastBytes = now
	} else {
		s.in.rest()
	}
	var next time.Time
	if limit := s.idleLimit(); limit > 0 {
		next = s.lastUse.Add(limit)
		if !now.Before(next) {
			return errIdle
		}
		if s.waiting { // to learn roughly when the idleness starts
			next = now.Add(max(limit/idlePrecision, tick))
		}
	}
	if s.in.held() > 0 {
		giveUp := s.lastBytes.Add(s.core.gateway.backend.View().Settings.Limits.Stall)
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

// idleLimit is not positive if there is none.
func (s *socket) idleLimit() time.Duration {
	return s.core.gateway.backend.View().Settings.ConnectionsMaxIdle
}

// settled reports whether every request has been answered and every answer written.
func (s *socket) settled() bool { return s.core.drained() && s.out.empty() }

// drain sends the answers that are in flight.
func (s *socket) drain() {
	s.core.hurry()
	for !s.settled() {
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
		_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // it fails only if the read has, too
	})
}

// broken gives up on a connection that cannot be written to.
func (s *socket) broken(cause error) {
	s.stop(cause)
	s.deadOnce.Do(func() { close(s.dead) })
}

// abandon closes the connection, which waits for the system calls that are using it.
func (s *socket) abandon() {
	s.deadOnce.Do(func() { close(s.dead) })
	_ = s.conn.Close() // nothing is buffered here, and the caller may have closed it already
}

func (s *socket) report(ctx context.Context) error {
	level, kind := slog.LevelInfo, "closed connections"
	var (
		network *net.OpError
		system  *os.SyscallError
	)
	switch cause := s.cause; {
	case errors.Is(cause, errStopping), errors.Is(cause, io.EOF), errors.Is(cause, io.ErrClosedPipe), errors.As(cause, &network), errors.As(cause, &system):
		return nil
	case errors.Is(cause, errIdle):
		level, kind = slog.LevelDebug, "connections.max.idle.ms"
	case errors.Is(cause, errSlow):
		level, kind = slog.LevelWarn, "queued.max.stall.ms"
	case errors.Is(cause, errStalled):
		level, kind = slog.LevelWarn, "connections.max.stall.ms"
	case errors.Is(cause, errSignIn):
		level, kind = slog.LevelWarn, "failed sign-ins"
	case errors.Is(cause, wire.ErrMalformed), errors.Is(cause, wire.ErrUnsupported):
		level, kind = slog.LevelWarn, "bad requests"
	}
	s.core.gateway.log.Log(ctx, level, "closed a connection", "client", s.conn.RemoteAddr().String(), "reason", s.cause, loglimit.Key, kind)
	return fmt.Errorf("closed the connection from %s: %w", s.conn.RemoteAddr(), s.cause)
}

func (s *socket) hangUp(cause error)                 { s.stop(cause) }
func (s *socket) schedule(task func(*stage.Carrier)) { s.out.schedule(task) }

func (s *socket) retry() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
