package backoff_test

import (
	"math"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages/backoff"
)

func TestDelaysDoubleUpToTheLimit(t *testing.T) {
	var last time.Duration
	for retry, want := range []time.Duration{10, 20, 40, 75, 75} {
		last = backoff.Next(last, 10, 75)
		if nth := backoff.Nth(retry, 10, 75); last != want || nth != want {
			t.Errorf("retry %d: Next gave %d and Nth %d, want %d", retry, last, nth, want)
		}
	}
}

func TestNoNumberOfRetriesOverflows(t *testing.T) {
	if got := backoff.Nth(math.MaxInt, 1, math.MaxInt64); got != math.MaxInt64 {
		t.Errorf("got %d", got)
	}
}
