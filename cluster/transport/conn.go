package transport

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/wire"
)

// Sink takes what a [Conn] sends. Its methods must not block, and may call the Conn's.
type Sink interface {
	// Send takes the responses in order, and must release each.
	Send(response *Response)
	// Closed says that the broker has hung up.
	Closed(cause error)
}

// Conn is a connection without a socket. It does nothing but through its caller,
// its actors and its runtime, so it is as deterministic as they are.
type Conn struct {
	server   *Server
	pipeline Pipeline
	sink     Sink
	closed   atomic.Bool

	mu       sync.Mutex
	waiting  []*wire.Buffer // frames that have not started
	offering bool
	changed  bool // something changed during the offer
}

// Open makes a connection whose requests come from [Conn.Feed].
func (s *Server) Open(handler Handler, sink Sink) *Conn {
	c := &Conn{server: s, sink: sink}
	c.pipeline.open(c, handler)
	return c
}

// Feed takes a copy of one request frame, with its size.
func (c *Conn) Feed(frame []byte) {
	buffer := wire.NewBuffer(len(frame))
	copy(buffer.B, frame)
	c.mu.Lock()
	c.waiting = append(c.waiting, buffer)
	c.mu.Unlock()
	c.offerWaiting()
}

// Close ends the connection, as a client that goes away does.
func (c *Conn) Close() {
	c.closed.Store(true)
	c.pipeline.close()
}

func (c *Conn) offerWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed = true
	if c.offering {
		return
	}
	c.offering = true
	for len(c.waiting) > 0 && c.changed {
		buffer := c.waiting[0]
		c.changed = false
		c.mu.Unlock()
		taken := c.offer(buffer)
		c.mu.Lock()
		if taken {
			buffer.Release()
			c.waiting[0] = nil
			c.waiting, c.changed = c.waiting[1:], true
		}
	}
	c.offering = false
}

func (c *Conn) offer(buffer *wire.Buffer) bool {
	if err := c.check(buffer.B); errors.Is(err, ErrWait) {
		return false
	} else if err != nil {
		c.pipeline.Reject(err)
		return true
	}
	return c.pipeline.offer(buffer.B[wire.SizeLength:], buffer, nil)
}

func (c *Conn) check(frame []byte) error {
	if len(frame) < wire.SizeLength {
		return fmt.Errorf("%w: it has no size", wire.ErrMalformed)
	}
	size, err := wire.FrameSize(frame, int(c.server.Settings().RequestMaxBytes))
	if err != nil {
		return err
	} else if size != len(frame)-wire.SizeLength {
		return fmt.Errorf("%w: it claims %d bytes and has %d", wire.ErrMalformed, size, len(frame)-wire.SizeLength)
	}
	return c.pipeline.handler.CheckSize(size, frame[wire.SizeLength:])
}

func (c *Conn) send(response *Response, _ bool) { c.sink.Send(response) }

func (c *Conn) stop(cause error) {
	if !c.closed.Swap(true) {
		c.sink.Closed(cause)
	}
}

func (c *Conn) retry() { c.server.Runtime.AfterFunc(0, c.offerWaiting) }

func (c *Conn) schedule(task func(*stage.Carrier)) {
	c.server.Runtime.AfterFunc(0, func() { task(nil) })
}
