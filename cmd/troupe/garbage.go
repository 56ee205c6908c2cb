package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcPercent lets a small heap double between collections, as Go does by default. A large one,
// which is mostly idle partitions, may grow by 192 MiB or by a third, whichever is more.
func gcPercent(liveBytes uint64) int {
	return int(min(max(100*(192<<20)/max(liveBytes, 1), 33), 100))
}

// limitGarbage applies [gcPercent] after each collection.
func limitGarbage(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := gcPercent(live[0].Value.Uint64())
	if percent != current {
		debug.SetGCPercent(percent)
	}
	// The next collection frees the object, and so calls this function again.
	runtime.AddCleanup(new(*byte), limitGarbage, percent)
}
