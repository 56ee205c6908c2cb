package status

import (
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
)

// coalescer runs one query at a time. Those who ask meanwhile share the next one, so
// nobody gets the result of a query that began before they asked.
type coalescer[T any] struct {
	mu      sync.Mutex
	running bool
	queued  []func(T)
}

func (c *coalescer[T]) ask(query func(done func(T)), reply func(T)) {
	c.mu.Lock()
	c.queued = append(c.queued, reply)
	running := c.running
	c.running = true
	c.mu.Unlock()
	if !running {
		c.runQueued(query)
	}
}

func (c *coalescer[T]) runQueued(query func(done func(T))) {
	c.mu.Lock()
	replies := c.queued
	c.queued, c.running = nil, len(replies) > 0
	c.mu.Unlock()
	if len(replies) == 0 {
		return
	}
	query(func(result T) {
		for _, reply := range replies {
			reply(result)
		}
		c.runQueued(query)
	})
}

// withTimeout gives a function that passes its first value to reply. If none has come
// after the timeout, reply gets overdue.
func withTimeout[T any](runtime stage.Runtime, timeout time.Duration, overdue T, reply func(T)) func(T) {
	var once sync.Once
	timer := runtime.AfterFunc(timeout, func() { once.Do(func() { reply(overdue) }) })
	return func(value T) {
		timer.Stop()
		once.Do(func() { reply(value) })
	}
}
