package cluster

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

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
