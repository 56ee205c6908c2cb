package kafkaapi

import (
	"errors"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
)

// headwayShare is the part of the memory it holds that a client must send or read, in each
// queued.max.stall.ms, to count as moving. A trickle of bytes is not enough.
const headwayShare = 32

var (
	errSlow    = errors.New("it made no headway for queued.max.stall.ms while others waited for the memory that it held")
	errStalled = errors.New("it sent part of a request, and then nothing for connections.max.stall.ms")
)

// press starts the sweeps of a credit that has run short. The caller holds the lock.
// Sockets cannot time themselves, since a reader may be stuck in a write.
func (c *credit) press(g *Gateway) {
	if c.sweeper == nil {
		c.sweeper = time.AfterFunc(tick, func() { c.sweep(g) })
	}
}

// sweep closes the connections that sit on credit which others need. It counts sweeps
// and not time, so that a pause of the broker is held against no client.
func (c *credit) sweep(g *Gateway) {
	grace := g.backend.View().Settings.Limits.ContendedStall
	var slow []*socket
	c.mu.Lock()
	c.sweeper = nil
	short := len(c.waiters) > 0 || c.ceiling > 0 && c.used > c.ceiling
	if short {
		for h := range c.holders {
			if h.stalled(c.debtor == h && c.overdrawn == 0, grace) {
				slow = append(slow, h.socket)
			}
		}
		c.press(g)
	}
	c.mu.Unlock()
	if short {
		loglimit.Reached(g.log, "queued.max.request.bytes")
	}
	for _, s := range slow {
		s.stop(errSlow)
		s.deadline.Reset(0)
	}
}

// stalled judges a holder at one sweep. lent says that it has yet to use the overdraft.
func (h *holder) stalled(lent bool, grace time.Duration) bool {
	bytes, moved := h.bytes.Load(), h.moved.Load()
	if h.waiting || bytes == 0 && !lent || moved-h.mark > bytes/headwayShare {
		h.mark, h.strikes = moved, 0
		return false
	}
	h.strikes++
	return time.Duration(h.strikes)*tick >= grace
}

// expect says how much frame memory the client is answerable for, from now until the
// reader has work again. While a frame waits to be decoded it is none.
func (s *socket) expect(answerable bool) {
	var bytes int64
	if in := &s.in; answerable && !s.work.asked && in.chunk != nil && (in.charged() || in.need > smallChunk) {
		bytes = int64(min(len(in.chunk.B), max(4*in.held(), maxHabit)))
		in.holder.moved.Store(in.received)
	}
	if s.in.holder.bytes.Load() != bytes {
		s.in.holder.bytes.Store(bytes)
	}
}
