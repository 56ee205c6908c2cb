// Package heap lets a test bound the memory that some code asks for.
//
// This package is the broker's own and may change in any release.
package heap

import (
	"runtime/metrics"
	"testing"
)

// slack covers small objects, which the runtime counts a span at a time, and what the
// fuzzing engine allocates meanwhile.
const slack = 4 << 20

// Within fails the test if work allocates clearly more than limit bytes, whether or
// not it keeps them. Other goroutines' allocations count too.
func Within(t testing.TB, limit int, work func()) {
	t.Helper()
	before := allocated()
	work()
	if got := allocated() - before; got > uint64(limit)+slack {
		t.Fatalf("allocated %d bytes, want at most %d", got, limit)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
