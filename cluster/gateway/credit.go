package gateway

import (
	"slices"
	"sync"
)

// The bytes of requests that may be in memory, unless queued.max.request.bytes says
// otherwise. Followers send only small ones.
const (
	defaultClientCredit = 128 << 20
	followerCredit      = 32 << 20
)

// credit bounds the memory that holds requests which have not reached a log. A socket
// that is out of credit is not read.
//
// Half-read frames could hold all of it and wait for each other, so one frame at a
// time may overdraw until it is whole. The next may do so once that one has been
// written. Memory is therefore bounded by the limit and about one frame.
type credit struct {
	mu        sync.Mutex
	used      int64
	debtor    *intake // whose frame is overdrawing
	overdrawn int     // buffers that are out on the overdraft
	waiters   []*intake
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

// take takes credit that a started frame needs. If there is none, in is woken when
// there may be.
func (c *credit) take(in *intake, bytes int, limit int64) (granted, overdrawn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.debtor != in && c.used+int64(bytes) <= limit:
		c.used += int64(bytes)
		return true, false
	case c.debtor == in || c.debtor == nil && c.overdrawn == 0:
		c.debtor = in
		c.overdrawn++
		return true, true
	}
	if !slices.Contains(c.waiters, in) {
		c.waiters = append(c.waiters, in)
	}
	return false, false
}

// leave says that in neither waits for credit nor overdraws any longer.
func (c *credit) leave(in *intake) {
	c.mu.Lock()
	c.waiters = slices.DeleteFunc(c.waiters, func(waiter *intake) bool { return waiter == in })
	if c.debtor == in {
		c.debtor = nil
	}
	c.unlockAndWake()
}

// contended reports whether a socket waits for credit.
func (c *credit) contended() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.waiters) > 0
}

// Refund implements [wire.Account].
func (c *credit) Refund(bytes int) {
	c.mu.Lock()
	c.used -= int64(bytes)
	c.unlockAndWake()
}

func (c *credit) unlockAndWake() {
	waiters := c.waiters
	c.waiters = nil
	c.mu.Unlock()
	for _, waiter := range waiters {
		waiter.wake()
	}
}

// overdraft is the account of buffers that were taken beyond the limit.
type overdraft credit

// Refund implements [wire.Account].
func (o *overdraft) Refund(int) {
	o.mu.Lock()
	o.overdrawn--
	(*credit)(o).unlockAndWake()
}
