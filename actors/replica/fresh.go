package replica

import "time"

// freshFor is how long after its append a batch may be served without a check. It
// was checked on its way in, and is still in the page cache. It is also the longest that
// a follower or a consumer has to ask again, before the leader looks at what it sent.
const freshFor = 2 * time.Second

// freshness knows which of a leader's batches were appended a moment ago. Each mark
// says that those from an offset on came at or after a time. The newer is first.
type freshness [2]struct {
	from  int64
	since time.Time
}

// appending notes that the log, which ends at an offset, is about to grow.
func (f *freshness) appending(end int64, now time.Time) {
	if now.Sub(f[0].since) >= freshFor/2 {
		f[1] = f[0]
		f[0].from, f[0].since = end, now
	}
}

// covers reports whether the batches from an offset on are younger than freshFor.
func (f *freshness) covers(offset int64, now time.Time) bool {
	return offset >= f[0].from && now.Sub(f[0].since) < freshFor || offset >= f[1].from && now.Sub(f[1].since) < freshFor
}
