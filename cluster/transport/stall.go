package transport

import (
	"errors"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
)

// A client makes progress if, in each queued.max.stall.ms, it sends or reads more than
// 1/progressShare of the memory that it holds.
const progressShare = 32

var (
	errSlow    = errors.New("it made no progress for queued.max.stall.ms while others waited for the memory that it held")
	errStalled = errors.New("it sent part of a request, and then nothing for connections.max.stall.ms")
)

// watchForStalls starts the periodic check of a pool that has run short. The caller holds the
// lock. Sockets cannot time themselves, since a reader may be stuck in a write.
func (c *creditPool) watchForStalls(server *Server) {
	if c.stallTimer == nil {
		c.stallTimer = time.AfterFunc(tick, func() { c.closeStalled(server) })
	}
}

// closeStalled closes the connections that make no progress while others need their credit. It
// counts ticks and not time, so that a pause of the broker is held against no client.
func (c *creditPool) closeStalled(server *Server) {
	grace := server.Settings().Limits.ContendedStall
	var slow []*socket
	c.mu.Lock()
	c.stallTimer = nil
	short := len(c.waiters) > 0 || c.lastLimit > 0 && c.used > c.lastLimit
	if short {
		for h := range c.holders {
			if h.stalled(c.exempt == h && c.excessBuffers == 0, grace) {
				slow = append(slow, h.socket)
			}
		}
		c.watchForStalls(server)
	}
	c.mu.Unlock()
	if short {
		loglimit.Reached(server.Logger, "queued.max.request.bytes")
	}
	for _, s := range slow {
		s.stop(errSlow)
		s.deadline.Reset(0)
	}
}

// stalled counts one tick, and reports whether the client has made no progress for grace.
// exempt says that it has an exemption which it has yet to use.
func (h *holder) stalled(exempt bool, grace time.Duration) bool {
	bytes, moved := h.bytes.Load(), h.moved.Load()
	if h.waiting || bytes == 0 && !exempt || moved-h.movedBefore > bytes/progressShare {
		h.movedBefore, h.stalledTicks = moved, 0
		return false
	}
	h.stalledTicks++
	return time.Duration(h.stalledTicks)*tick >= grace
}

// updateClientHeld records how much frame memory is waiting for the client to send more. That is
// none unless the reader is idle, and none while a frame waits for credit to be decoded.
func (s *socket) updateClientHeld(readerIdle bool) {
	var bytes int64
	if in := &s.in; readerIdle && !s.work.queued && in.chunk != nil && (in.charged() || in.need > smallChunk) {
		bytes = int64(min(len(in.chunk.B), max(4*in.held(), maxSizeHint)))
		in.holder.moved.Store(in.received)
	}
	if s.in.holder.bytes.Load() != bytes {
		s.in.holder.bytes.Store(bytes)
	}
}
