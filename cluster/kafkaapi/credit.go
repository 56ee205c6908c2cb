package kafkaapi

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The bytes of requests that may be in memory, unless queued.max.request.bytes says
// otherwise. Followers send only small ones.
const (
	defaultClientCredit = 128 << 20
	followerCredit      = 32 << 20
)

// credit bounds one kind of memory that connections hold. A socket that is out of credit
// is not read.
//
// Half-read frames could hold all of it and wait for each other, so one frame at a
// time may overdraw until it is whole. The next may do so once that one has been
// written. Memory is therefore bounded by the limit and about one frame.
//
// The overdraft goes in turn to the frame that has waited longest, so that each gets it
// in the end, and to the newest, which so passes any crowd that has stalled before it.
type credit struct {
	mu        sync.Mutex
	used      int64
	debtor    *holder // whose frame may overdraw
	overdrawn int     // buffers that are out on the overdraft
	// waiters is in the order of their tickets.
	waiters     []*holder
	tickets     int64
	newestsTurn bool

	holders map[*holder]struct{}
	// ceiling is the limit as of the last call of force.
	ceiling int64
	sweeper *time.Timer
}

// holder is one socket's use of a credit.
type holder struct {
	socket *socket
	// bytes is what it holds while it is up to the client to move, and moved counts what the client has.
	bytes, moved atomic.Int64

	// The rest is guarded by the credit's lock.
	ticket  int64
	waiting bool
	// mark is moved as of the last headway, which was strikes sweeps ago.
	mark, strikes int64
}

func (c *credit) join(h *holder, s *socket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h.socket = s
	if c.holders == nil {
		c.holders = make(map[*holder]struct{})
	}
	c.holders[h] = struct{}{}
}

func (c *credit) quit(h *holder) {
	c.leave(h)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.holders, h)
}

// takeSpare takes credit for reading ahead, which is given only while there is plenty.
func (c *credit) takeSpare(bytes int, limit int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used+int64(bytes) > limit/2 || len(c.waiters) > 0 {
		return false
	}
	c.used += int64(bytes)
	return true
}

// take takes credit that a started frame needs. If there is none, the socket is woken
// when there may be. Unless it is granted at once and not overdrawn, leave must follow.
func (c *credit) take(h *holder, bytes int, limit int64) (granted, overdrawn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.debtor != h && c.used+int64(bytes) <= limit {
		c.used += int64(bytes)
		c.dequeue(h)
		return true, false
	}
	if c.debtor != h && !h.waiting {
		c.enqueue(h)
		c.lend(h)
	}
	if c.debtor == h {
		c.overdrawn++
		return true, true
	}
	c.press(h.socket.core.gateway)
	return false, false
}

// force takes credit for memory that is in use already.
func (c *credit) force(h *holder, bytes int, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used, c.ceiling = c.used+int64(bytes), limit
	if c.used > limit {
		c.press(h.socket.core.gateway)
	}
}

func (c *credit) enqueue(h *holder) {
	if h.ticket == 0 {
		c.tickets++
		h.ticket = c.tickets
	}
	c.waiters, h.waiting = slices.Insert(c.waiters, c.place(h), h), true
}

func (c *credit) dequeue(h *holder) {
	if h.waiting {
		i := c.place(h)
		c.waiters, h.waiting = slices.Delete(c.waiters, i, i+1), false
	}
}

func (c *credit) place(h *holder) int {
	i, _ := slices.BinarySearchFunc(c.waiters, h.ticket, func(w *holder, ticket int64) int { return cmp.Compare(w.ticket, ticket) })
	return i
}

// lend gives the overdraft to a waiter, if it is free. It does not wake the one that is
// asking, whose next wait for anything else would then end at once.
func (c *credit) lend(asking *holder) {
	if c.debtor != nil || c.overdrawn > 0 || len(c.waiters) == 0 {
		return
	}
	c.debtor = c.waiters[0]
	if c.newestsTurn {
		c.debtor = c.waiters[len(c.waiters)-1]
	}
	c.newestsTurn = !c.newestsTurn
	c.dequeue(c.debtor)
	if c.debtor != asking {
		c.debtor.socket.retry()
	}
}

// leave says that h neither waits for credit nor overdraws any longer.
func (c *credit) leave(h *holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dequeue(h)
	h.ticket = 0
	if c.debtor == h {
		c.debtor = nil
		c.lend(nil)
	}
}

// Refund implements [wire.Account].
func (c *credit) Refund(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used -= int64(bytes)
	for _, waiter := range c.waiters {
		waiter.socket.retry()
	}
}

// overdraft is the account of buffers that were taken beyond the limit.
type overdraft credit

// Refund implements [wire.Account].
func (o *overdraft) Refund(int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.overdrawn--
	(*credit)(o).lend(nil)
}
