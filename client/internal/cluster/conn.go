package cluster

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// keptWriteBuffer bounds the memory that a connection keeps between requests.
const keptWriteBuffer = 4 << 20

// Conn is one connection. Requests are written without waiting for earlier
// answers, and are answered in order.
type Conn struct {
	cluster *Cluster
	addr    string
	socket  net.Conn
	// versions and features do not change after the handshake.
	versions map[int16]versionRange
	features map[string]int16

	// writeLock is a mutex whose wait a context can cancel. It guards the four fields below.
	writeLock chan struct{}
	formatter *kmsg.RequestFormatter
	out       []byte
	nextID    int32
	// renewAt is when to sign in again, or zero for never.
	renewAt time.Time

	mu      sync.Mutex
	waiting []call
	err     error
	// ended is closed when err is set.
	ended          chan struct{}
	throttledUntil time.Time

	// unacknowledged is set once a Produce that gets no answer has been written.
	unacknowledged atomic.Bool
}

// call is a request that has been written and not answered.
type call struct {
	id       int32
	response kmsg.Response
	timeout  time.Duration
	done     func(kmsg.Response, error)
}

// Do sends a request and waits for its answer. If ctx ends first, the broker may
// still act on the request.
func (c *Conn) Do(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	return await(ctx, func(done func(kmsg.Response, error)) error { return c.Start(ctx, request, done) })
}

func await(ctx context.Context, start func(done func(kmsg.Response, error)) error) (kmsg.Response, error) {
	type outcome struct {
		response kmsg.Response
		err      error
	}
	answered := make(chan outcome, 1)
	if err := start(func(r kmsg.Response, err error) { answered <- outcome{r, err} }); err != nil {
		return nil, err
	}
	select {
	case o := <-answered:
		return o.response, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Start writes a request. If it returns an error, nothing was sent. Otherwise done
// is called once, in the order of the requests, and must not block. A Produce with
// no acknowledgement is done, with a nil response, once it is written.
func (c *Conn) Start(ctx context.Context, request kmsg.Request, done func(kmsg.Response, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t := optionsOf(request)
	if err := c.negotiate(t); err != nil {
		return err
	}
	select {
	case c.writeLock <- struct{}{}:
		defer func() { <-c.writeLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := c.awaitThrottle(ctx); err != nil {
		return err
	}
	if err := c.renewSession(ctx); err != nil {
		return err
	}
	return c.send(ctx, t, done)
}

// send is Start for a caller that holds writeLock.
func (c *Conn) send(ctx context.Context, t WithOptions, done func(kmsg.Response, error)) error {
	c.nextID++
	frame := c.formatter.AppendRequest(c.out[:0], t.Request, c.nextID)
	if len(frame) == 0 {
		return fmt.Errorf("a field of %s is too long for the protocol", kmsg.NameForKey(t.Key()))
	}
	if cap(frame) <= keptWriteBuffer {
		c.out = frame
	}
	if produce, ok := t.Request.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		c.unacknowledged.Store(true)
		done(nil, c.write(ctx, frame))
		return nil
	}
	if err := c.expect(call{c.nextID, t.ResponseKind(), c.cluster.config.RequestTimeout + t.Wait, done}); err != nil {
		return err
	}
	_ = c.write(ctx, frame) // if this fails, the reading goroutine calls done
	return nil
}

func (c *Conn) write(ctx context.Context, frame []byte) error {
	// Half a frame cannot be taken back, so giving up on a write ends the connection.
	stop := context.AfterFunc(ctx, func() { c.fail(c.disconnected(errors.New("a write was abandoned"))) })
	defer stop()
	err := c.socket.SetWriteDeadline(time.Now().Add(c.cluster.config.RequestTimeout))
	if err == nil {
		_, err = c.socket.Write(frame)
	}
	if err != nil {
		c.fail(c.disconnected(err))
		return c.Err()
	}
	return nil
}

func (c *Conn) expect(next call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	c.waiting = append(c.waiting, next)
	if len(c.waiting) == 1 {
		c.resetReadDeadline()
	}
	return nil
}

// resetReadDeadline times only the oldest request, because a broker handles them one at a time.
func (c *Conn) resetReadDeadline() {
	var deadline time.Time
	if len(c.waiting) > 0 {
		deadline = time.Now()
		if deadline.Before(c.throttledUntil) {
			deadline = c.throttledUntil
		}
		deadline = deadline.Add(c.waiting[0].timeout)
	}
	_ = c.socket.SetReadDeadline(deadline) // fails only on a closed socket, which the reader notices
}

func (c *Conn) disconnected(cause error) error {
	// Under TLS 1.3 a broker checks the client's certificate after the handshake.
	if refusal := certificateError(c.addr, cause); refusal != nil {
		return refusal
	}
	// The cause is not wrapped, or errors.Is would take a socket's timeout for the caller's deadline.
	return fmt.Errorf("%w to %s: %s", ErrDisconnected, c.addr, cause.Error())
}

// fail ends the connection. The first reason stands.
func (c *Conn) fail(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = reason
		close(c.ended)
		_ = c.socket.Close() // nothing more will be read or written either way
	}
}

// Disconnect closes the connection, which fails the requests that wait on it.
func (c *Conn) Disconnect() { c.fail(c.disconnected(errors.New("the client hung up"))) }

// Err says why the connection has ended, or returns nil while it is open.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Conn) inFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.waiting)
}

// read hands out answers until the connection ends, and then fails the calls that are left.
func (c *Conn) read() {
	in := bufio.NewReader(c.socket)
	var err error
	for err == nil {
		err = c.readOne(in)
	}
	c.fail(err)
	c.mu.Lock()
	left, err := c.waiting, c.err
	c.waiting = nil
	c.mu.Unlock()
	if len(left) > 0 && !errors.Is(err, ErrClosed) {
		c.cluster.noteFailure(c.addr)
	}
	// Closing the connection is a broker's only way to tell an acks=0 producer that it no longer leads.
	if c.unacknowledged.Load() && !errors.Is(err, ErrClosed) {
		c.cluster.Refresh()
	}
	for _, unanswered := range left {
		unanswered.done(nil, err)
	}
}

func (c *Conn) readOne(in *bufio.Reader) error {
	var head [8]byte
	if n, err := io.ReadFull(in, head[:]); err != nil {
		if n == 7 && head[0] == 0x15 && head[1] == 0x03 { // a TLS alert, and then the end
			return fmt.Errorf("%w: %s speaks TLS, and the client is not set to", ErrTLS, c.addr)
		}
		return c.disconnected(err)
	}
	size, id := int(int32(binary.BigEndian.Uint32(head[:]))), int32(binary.BigEndian.Uint32(head[4:]))
	c.mu.Lock()
	var oldest call
	if len(c.waiting) > 0 {
		oldest = c.waiting[0]
	}
	c.mu.Unlock()
	if oldest.done == nil || oldest.id != id {
		return Corrupt("%s sent %q, which answers no request; is it a Kafka listener?", c.addr, head[:])
	}
	if limit := c.cluster.config.MaxResponseBytes; size < 4 || size > limit {
		return Corrupt("%s announced %d bytes, and MaxResponseBytes is %d", c.addr, size, limit)
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(in, body); err != nil {
		return c.disconnected(err)
	}
	if err := decode(body, oldest.response); err != nil {
		return Corrupt("%s's answer to %s: %v", c.addr, kmsg.NameForKey(oldest.response.Key()), err)
	}
	c.mu.Lock()
	c.waiting[0] = call{}
	c.waiting = c.waiting[1:]
	c.noteThrottle(oldest.response)
	c.resetReadDeadline()
	c.mu.Unlock()
	oldest.done(oldest.response, nil)
	return nil
}

// decode reads what follows a response's correlation ID.
func decode(body []byte, response kmsg.Response) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("decoding panicked: %v", p)
		}
	}()
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		header := kbin.Reader{Src: body}
		kmsg.SkipTags(&header)
		if !header.Ok() {
			return errors.New("the header is cut short")
		}
		body = header.Src
	}
	return response.ReadFrom(body)
}

// noteThrottle records the throttle time that a broker sets when the client is over a quota. The caller holds
// c.mu.
func (c *Conn) noteThrottle(response kmsg.Response) {
	if r, ok := response.(kmsg.ThrottleResponse); ok {
		// At older versions the broker has already waited that long before it answered.
		if ms, clientWaits := r.Throttle(); ms > 0 && clientWaits {
			c.throttledUntil = time.Now().Add(time.Duration(ms) * time.Millisecond)
		}
	}
}

// awaitThrottle waits until the broker wants requests again, or the connection ends.
func (c *Conn) awaitThrottle(ctx context.Context) error {
	for {
		c.mu.Lock()
		until := c.throttledUntil
		c.mu.Unlock()
		if until.IsZero() || !time.Now().Before(until) {
			return nil
		}
		select {
		case <-time.After(time.Until(until)):
		case <-c.ended:
			return c.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
