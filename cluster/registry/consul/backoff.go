package consul

import (
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 100 * time.Millisecond
	// longestDelay is short because no broker fails over until it has Consul back.
	longestDelay = time.Second
)

// backoff is a delay that doubles up to a limit. The zero value starts afresh.
type backoff struct {
	delay time.Duration
}

// next takes off up to a quarter at random, so that brokers do not retry in step.
func (b *backoff) next(limit time.Duration) time.Duration {
	b.delay = min(max(2*b.delay, firstDelay), limit)
	return b.delay - rand.N(b.delay/4)
}
