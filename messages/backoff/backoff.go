// Package backoff computes the delays between retries. They double, from a first delay up to a limit.
//
// This package is the broker's own and may change in any release.
package backoff

import "time"

// Next gives the delay that follows last, which is 0 before the first retry.
func Next(last, first, limit time.Duration) time.Duration {
	if last > limit/2 {
		return limit
	}
	return min(max(2*last, first), limit)
}

// Nth gives the delay before a retry, for callers that count their retries from 0.
func Nth(retry int, first, limit time.Duration) (delay time.Duration) {
	for range min(retry, 63) + 1 {
		delay = Next(delay, first, limit)
	}
	return delay
}
