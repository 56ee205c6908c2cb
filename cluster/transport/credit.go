package transport

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
)

// These bound the bytes of frames in memory. Followers send only small requests.
const (
	defaultClientLimit = 128 << 20
	followerLimit      = 32 << 20
)

func clientLimit(config *settings.Broker) int64 {
	if config.QueuedMaxRequestBytes > 0 {
		return config.QueuedMaxRequestBytes
	}
	return defaultClientLimit
}

// creditPool bounds one kind of memory that connections hold. A socket takes credit before it
// allocates, and is not read while it waits for credit.
//
// Half-read frames could hold all the credit and wait for each other. So one socket at a time is
// exempt from the limit until its frame is whole, and the next becomes exempt once that frame has
// been released. Memory is therefore bounded by the limit and about one frame.
//
// The exemption alternates between the oldest waiter and the newest. The first gives each its
// turn in the end. The second lets a new client pass a crowd of stalled ones.
type creditPool struct {
	mu            sync.Mutex
	used          int64
	exempt        *holder
	excessBuffers int // how many buffers were taken beyond the limit and are still in use
	// waiters is in the order of their tickets.
	waiters    []*holder
	tickets    int64
	newestNext bool

	holders map[*holder]struct{}
	// lastLimit is the limit as of the last call of force.
	lastLimit  int64
	stallTimer *time.Timer
}

// holder is one socket's use of a pool.
type holder struct {
	socket *socket
	// bytes is the memory that stays in use until the client sends or reads more. moved counts
	// the bytes that the client has sent or read.
	bytes, moved atomic.Int64

	// The rest is guarded by the pool's lock.
	ticket  int64
	waiting bool
	// movedBefore is the value of moved when the client last made progress, stalledTicks ago.
	movedBefore, stalledTicks int64
}

func (c *creditPool) addHolder(h *holder, s *socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.socket = s
	if c.holders == nil {
		c.holders = make(map[*holder]struct{})
	}
	c.holders[h] = struct{}{}
}

func (c *creditPool) removeHolder(h *holder) {
	c.leave(h)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.holders, h)
}

// takeIfPlenty takes credit for reading ahead, which is given only while there is plenty.
func (c *creditPool) takeIfPlenty(bytes int, limit int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used+int64(bytes) > limit/2 || len(c.waiters) > 0 {
		return false
	}
	c.used += int64(bytes)
	return true
}

// take takes credit that a started frame needs, and gives the account to refund it to. If there
// is none it gives nil, and the socket is woken when there may be. After a result other than the
// pool itself, the caller must call leave when its frame is whole.
func (c *creditPool) take(h *holder, bytes int, limit int64) wire.Account {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.exempt != h && c.used+int64(bytes) <= limit {
		c.used += int64(bytes)
		c.dequeue(h)
		return c
	}
	if c.exempt != h && !h.waiting {
		if h.ticket == 0 {
			c.tickets++
			h.ticket = c.tickets
		}
		c.waiters, h.waiting = slices.Insert(c.waiters, c.position(h), h), true
		c.grantExemption(h)
	}
	if c.exempt == h {
		c.excessBuffers++
		return (*excessAccount)(c)
	}
	c.watchForStalls(h.socket.server)
	return nil
}

// force takes credit for memory that is in use already.
func (c *creditPool) force(h *holder, bytes int, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used, c.lastLimit = c.used+int64(bytes), limit
	if c.used > limit {
		c.watchForStalls(h.socket.server)
	}
}

func (c *creditPool) dequeue(h *holder) {
	if h.waiting {
		i := c.position(h)
		c.waiters, h.waiting = slices.Delete(c.waiters, i, i+1), false
	}
}

func (c *creditPool) position(h *holder) int {
	i, _ := slices.BinarySearchFunc(c.waiters, h.ticket, func(w *holder, ticket int64) int { return cmp.Compare(w.ticket, ticket) })
	return i
}

// grantExemption makes a waiter exempt, if nobody is. It does not wake the one that is asking,
// whose next wait for anything else would then end at once.
func (c *creditPool) grantExemption(asking *holder) {
	if c.exempt != nil || c.excessBuffers > 0 || len(c.waiters) == 0 {
		return
	}
	c.exempt = c.waiters[0]
	if c.newestNext {
		c.exempt = c.waiters[len(c.waiters)-1]
	}
	c.newestNext = !c.newestNext
	c.dequeue(c.exempt)
	if c.exempt != asking {
		c.exempt.socket.retry()
	}
}

// leave takes h out of the queue, and ends its exemption.
func (c *creditPool) leave(h *holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dequeue(h)
	h.ticket = 0
	if c.exempt == h {
		c.exempt = nil
		c.grantExemption(nil)
	}
}

func (c *creditPool) Refund(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used -= int64(bytes)
	for _, waiter := range c.waiters {
		waiter.socket.retry()
	}
}

// excessAccount is the account of buffers that were taken beyond the limit.
type excessAccount creditPool

func (o *excessAccount) Refund(int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.excessBuffers--
	(*creditPool)(o).grantExemption(nil)
}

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
