package vfs

import "time"

// courtesyTurn is how long background work runs between two offers of its core.
const courtesyTurn = 20 * time.Microsecond

// Courtesy keeps a long computation from delaying requests. The kernel may queue a
// thread that wakes behind a busy one for milliseconds, so the busy one offers its
// core often. After an offer was taken, it runs for as long as it waited, and so is
// never starved. The zero value is ready.
type Courtesy struct {
	next time.Time
}

// Offer lets waiting threads run, if it is time to. It does nothing for work on a
// disk that is not the operating system's.
func (c *Courtesy) Offer(disk FS) {
	if _, ok := disk.(osFS); !ok {
		return
	}
	if start := time.Now(); !start.Before(c.next) { //nolint:forbidigo // It decides no result.
		yieldCore()
		waited := time.Since(start) //nolint:forbidigo // As above.
		c.next = start.Add(waited + max(waited, courtesyTurn))
	}
}
