package kafkaapi

import (
	"errors"
	"fmt"
	"sync"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/wire"
)

// Sink takes what a [Conn] sends. Its methods must not block, and may call the Conn's.
type Sink interface {
	// Send takes the responses in order, and must release each.
	Send(response *Response)
	// Closed says that the gateway has hung up.
	Closed(cause error)
}

// Conn is a connection without a socket. It does nothing but through its caller,
// its actors and its runtime, so it is as deterministic as they are.
type Conn struct {
	core connection
	sink Sink

	mu       sync.Mutex
	waiting  []*wire.Buffer // frames that have not started
	offering bool
	again    bool // something changed during the offer
	closed   bool
}

// Open makes a connection that is fed by hand.
func (g *Gateway) Open(origin Origin, sink Sink) *Conn {
	c := &Conn{sink: sink}
	c.core.init(g, origin, c)
	return c
}

// Feed takes a copy of one request frame, with its size.
func (c *Conn) Feed(frame []byte) {
	buffer := wire.NewBuffer(len(frame))
	copy(buffer.B, frame)
	c.mu.Lock()
	c.waiting = append(c.waiting, buffer)
	c.mu.Unlock()
	c.pump()
}

// Close ends the connection, as a client that goes away does.
func (c *Conn) Close() { c.markClosed(); c.core.close() }

func (c *Conn) markClosed() (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	first, c.closed = !c.closed, true
	return first
}

func (c *Conn) pump() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.again = true
	if c.offering {
		return
	}
	c.offering = true
	for len(c.waiting) > 0 && c.again {
		buffer := c.waiting[0]
		c.again = false
		c.mu.Unlock()
		taken := c.offer(buffer)
		c.mu.Lock()
		if taken {
			buffer.Release()
			c.waiting[0] = nil
			c.waiting, c.again = c.waiting[1:], true
		}
	}
	c.offering = false
}

func (c *Conn) offer(buffer *wire.Buffer) bool {
	if err := c.check(buffer.B); errors.Is(err, errWait) {
		return false
	} else if err != nil {
		c.core.reject(err)
		return true
	}
	return c.core.offer(buffer.B[wire.SizeLength:], buffer, nil)
}

func (c *Conn) check(frame []byte) error {
	if len(frame) < wire.SizeLength {
		return fmt.Errorf("%w: it has no size", wire.ErrMalformed)
	}
	size, err := wire.CheckFrameSize(frame, int(c.core.gateway.backend.View().Settings.RequestMaxBytes))
	if err == nil && size != len(frame)-wire.SizeLength {
		return fmt.Errorf("%w: it claims %d bytes and has %d", wire.ErrMalformed, size, len(frame)-wire.SizeLength)
	} else if err != nil {
		return err
	}
	return c.core.signIn.screen(len(frame))
}

func (c *Conn) send(response *Response, _ bool) { c.sink.Send(response) }

func (c *Conn) hangUp(cause error) {
	if c.markClosed() {
		c.sink.Closed(cause)
	}
}

func (c *Conn) retry() { c.core.gateway.runtime.AfterFunc(0, c.pump) }

func (c *Conn) schedule(task func(*stage.Carrier)) {
	c.core.gateway.runtime.AfterFunc(0, func() { task(nil) })
}
