package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages/backoff"
)

var (
	// ErrClosed means that the cluster or the pool has been closed.
	ErrClosed = errors.New("the client is closed")
	// ErrCorrupt means that a broker's bytes are not an answer to the request.
	ErrCorrupt = errors.New("corrupt response")
	// ErrUnsupported means that a broker serves no usable version of a request.
	ErrUnsupported = errors.New("the broker does not support the request")
	// ErrUnreachable means that no connection could be made, so nothing was sent.
	ErrUnreachable = errors.New("cannot reach a broker")
	// ErrDisconnected means that a connection broke, so a request's outcome is unknown.
	ErrDisconnected = errors.New("lost the connection")
	// ErrAdvertised comes with ErrUnreachable when the address is one that the cluster advertised.
	ErrAdvertised = errors.New("the broker is down, or advertises an address that this client cannot reach")
)

// Err returns the error for a Kafka error code and the broker's message, or nil for code 0.
func Err(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	err := kerr.TypedErrorForCode(code)
	if OrEmpty(message) == "" {
		return err
	}
	return &brokerError{err, *message}
}

// OrEmpty reads one of the protocol's nullable strings.
func OrEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// brokerError replaces an error code's standard description with the broker's message.
type brokerError struct {
	code    *kerr.Error
	message string
}

func (e *brokerError) Error() string { return e.code.Message + ": " + e.message }
func (e *brokerError) Unwrap() error { return e.code }

// Corrupt returns an [ErrCorrupt] that says what is wrong.
func Corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

type permanent struct{ error }

func (f permanent) Unwrap() error { return f.error }

// Permanent marks err as not worth a retry, whatever it wraps.
func Permanent(err error) error { return permanent{err} }

// Retriable reports whether the same request may succeed later.
func Retriable(err error) bool {
	if errors.As(err, new(permanent)) {
		return false
	}
	return IsAny(err, ErrUnreachable, ErrDisconnected, kerr.ConcurrentTransactions) || kerr.IsRetriable(err)
}

// IsAny is [errors.Is] for several targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// Backoff returns the pause after a number of failures, counted from 0. It doubles
// up to the maximum, with jitter so that clients do not return in step.
func (c *Cluster) Backoff(attempt int) time.Duration {
	d := backoff.Nth(attempt, c.config.MinBackoff, c.config.MaxBackoff)
	return d - rand.N(d/5+1)
}

// RetryDelay returns the wait before a retry after err, and starts a refresh of the metadata.
func (c *Cluster) RetryDelay(err error, attempt int) time.Duration {
	if errors.Is(err, kerr.ConcurrentTransactions) {
		// The previous transaction's markers are being written, which takes a round trip.
		return min(c.Backoff(attempt), backoff.Nth(attempt, time.Millisecond, time.Second))
	}
	c.Refresh()
	return c.Backoff(attempt)
}

// Millis converts a duration to the protocol's 32-bit milliseconds.
func Millis(d time.Duration) int32 { return int32(min(d.Milliseconds(), math.MaxInt32)) }

// Sleep waits for d, or returns the context's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Retry calls try until its error is not [Retriable] or ctx ends. In that case
// the error wraps both the context's and the last failure.
func (c *Cluster) Retry(ctx context.Context, try func() error) error {
	var last error
	for attempt := 0; ; attempt++ {
		err := try()
		if !Retriable(err) {
			if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
				return withLastFailure(err, last)
			}
			return err
		}
		last = err
		select {
		case <-time.After(c.RetryDelay(err, attempt)):
		case <-ctx.Done():
			return withLastFailure(ctx.Err(), last)
		case <-c.ctx.Done():
			return ErrClosed
		}
	}
}

func withLastFailure(reason, last error) error {
	if last == nil {
		return reason
	}
	return Permanent(fmt.Errorf("%w; last failure: %w", reason, last))
}
