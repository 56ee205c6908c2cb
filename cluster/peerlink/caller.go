package peerlink

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages/peer"
)

const (
	// maxCalls bounds the calls under way on one connection, at both ends.
	maxCalls = 1 << 16
	// probeTimeout is how long a connection may stay silent after a call on it has
	// timed out. Past that it is dropped, and the next call dials again.
	probeTimeout = 2 * time.Second
)

var errSilent = errors.New("the connection went silent")

// caller is the dialing end of one call connection, from its dial to its end.
type caller struct {
	address string
	out     *sendQueue
	ctx     context.Context
	end     context.CancelCauseFunc

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]pendingCall
	probe   *time.Timer // Set while a probe waits for any frame.
}

type pendingCall struct {
	reply func(peer.Message, error)
	timer *time.Timer
}

// start queues a request. reply will be called unless it returns an error.
func (c *caller) start(f frame, timeout time.Duration, reply func(peer.Message, error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) >= maxCalls {
		return errBacklog
	}
	c.lastID++
	id := c.lastID
	f.id = id
	if err := c.out.put(f); err != nil {
		return err
	}
	c.pending[id] = pendingCall{reply, time.AfterFunc(timeout, func() {
		if c.finish(id, nil, fmt.Errorf("no answer within %v: %w", timeout, os.ErrDeadlineExceeded)) {
			c.probeAfterTimeout()
		}
	})}
	return nil
}

// finish answers a call, and reports false if it was answered before.
func (c *caller) finish(id uint64, answer peer.Message, err error) bool {
	c.mu.Lock()
	call, ok := c.pending[id]
	delete(c.pending, id)
	c.mu.Unlock()
	if !ok {
		return false
	}
	call.timer.Stop()
	if err != nil {
		answer, err = nil, peerError(c.address, err)
	}
	call.reply(answer, err)
	return true
}

// probeAfterTimeout tests the connection after a call has timed out. Dropping it at once would
// fail other calls for one slow answer. Never dropping it would leave a healed link waiting for
// TCP's next retransmission, which can be minutes away.
func (c *caller) probeAfterTimeout() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.probe != nil || c.ctx.Err() != nil {
		return
	}
	// If the queue is full, no probe is needed: the answers to its requests prove the link.
	_ = c.out.put(frame{typ: frameProbe})
	c.probe = time.AfterFunc(probeTimeout, func() { c.end(errSilent) })
}

func (c *caller) stopProbe() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.probe != nil {
		c.probe.Stop()
		c.probe = nil
	}
}

// run serves the connection, and gives the reason why it ended.
func (c *caller) run(n *Network) error {
	conn, err := n.connect(c.ctx, c.address, forCalls)
	if err != nil {
		c.end(err)
		return context.Cause(c.ctx)
	}
	var writer sync.WaitGroup
	writer.Go(func() { c.end(c.out.drain(conn, c.ctx.Done())) })
	closeWith(c.ctx, conn)
	c.end(c.read(conn))
	hangUp(conn)
	writer.Wait()
	return context.Cause(c.ctx)
}

func (c *caller) read(conn net.Conn) error {
	r := bufio.NewReader(conn)
	for {
		f, err := readFrame(r)
		if err != nil {
			return err
		}
		c.stopProbe()
		switch f.typ {
		case frameAnswer:
			answer, err := peer.Decode(f.kind, f.body)
			c.finish(f.id, answer, err)
		case frameFailure:
			c.finish(f.id, nil, fmt.Errorf("the request failed there: %q", f.body))
		default: // An echo, or a newer release's frame, only shows that the link works.
		}
	}
}

// failAll answers what is pending, once nothing more can be started.
func (c *caller) failAll(err error) {
	c.stopProbe()
	c.mu.Lock()
	pending := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, call := range pending {
		call.timer.Stop()
		call.reply(nil, peerError(c.address, err))
	}
}
