// Package loglimit limits the rate of the log lines that clients can cause, such as refusals.
//
// This package is the broker's own and may change in any release.
package loglimit

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Key is the attribute that marks a line as one that a client can cause at will. Its value must
// be a constant: the setting whose limit was reached, or another name for the kind of line.
const Key = "limit"

// A log takes burst lines of one kind in each interval.
const (
	burst    = 3
	interval = 10 * time.Second
)

// Reached logs that something was refused because of a setting.
func Reached(log *slog.Logger, setting string, details ...any) {
	log.Warn("reached a limit", append([]any{Key, setting}, details...)...)
}

// New gives a logger that drops lines with a [Key] once there have been a few of that
// kind. The next that it lets through says how many it dropped.
func New(log *slog.Logger, now func() time.Time) *slog.Logger {
	return slog.New(handler{log.Handler(), &counter{now: now, kinds: map[string]window{}}})
}

type handler struct {
	slog.Handler
	counter *counter
}

type counter struct {
	now   func() time.Time
	mu    sync.Mutex
	kinds map[string]window
}

type window struct {
	start time.Time
	lines int
}

func (c *counter) allow(kind string) (allowed bool, dropped int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, seen := c.kinds[kind]
	if now := c.now(); !seen || now.Sub(w.start) >= interval {
		w, dropped = window{start: now}, w.lines-burst
	}
	w.lines++
	c.kinds[kind] = w
	return w.lines <= burst, dropped
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	allowed, dropped := true, 0
	record.Attrs(func(a slog.Attr) bool {
		if a.Key == Key {
			allowed, dropped = h.counter.allow(a.Value.String())
		}
		return a.Key != Key
	})
	if !allowed {
		return nil
	}
	if dropped > 0 {
		record = record.Clone()
		record.Add("lines_dropped", dropped)
	}
	return h.Handler.Handle(ctx, record)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.counter}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.counter}
}
