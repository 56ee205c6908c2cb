package replica

import (
	"testing"
	"time"
)

// A throttled fetcher at 100 records a second serves a backlog of 10,000, whatever the rate of writes.
func TestABacklogIsPaidForOnceAndNewWritesAreFree(t *testing.T) {
	const size, rate, fetchRecords = 10, 100, 50
	for _, writeRate := range []int64{0, 50, 400} {
		b, now := newBacklog(), time.Unix(1000, 0)
		start, end, paid := now, int64(0), int64(0)
		for near := false; !near; {
			highWatermark := 10_000 + writeRate*now.Sub(start).Milliseconds()/1000
			to := min(end+fetchRecords, highWatermark)
			var charge int64
			charge, near = b.advance(end, to, highWatermark, int(to-end)*size, now)
			end, paid, now = to, paid+charge, now.Add(time.Millisecond+time.Duration(charge)*time.Second/(rate*size))
		}
		// The last two seconds of writes are let through, since the leader waits for them.
		if most, least := int64(10_000*size), (10_000-2*writeRate-fetchRecords)*size; paid > most || paid < least {
			t.Errorf("with %d writes a second, %d bytes were paid for, want %d to %d", writeRate, paid, least, most)
		}
	}
}
