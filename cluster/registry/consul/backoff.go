package consul

import (
	"math/rand/v2"
	"time"

	"github.com/troupe-mq/troupe/messages/backoff"
)

const (
	firstDelay = 100 * time.Millisecond
	// longestDelay is short because no broker fails over until it has Consul back.
	longestDelay = time.Second
)

// retryDelay is a delay that doubles up to a limit. The zero value starts afresh.
type retryDelay struct {
	delay time.Duration
}

// next takes off up to a quarter at random, so that brokers do not retry in step.
func (b *retryDelay) next(limit time.Duration) time.Duration {
	b.delay = backoff.Next(b.delay, firstDelay, limit)
	return b.delay - rand.N(b.delay/4)
}
