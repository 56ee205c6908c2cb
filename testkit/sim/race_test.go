//go:build race

package sim

// The race detector slows a run tenfold, and a run has no concurrency for it to see.
const (
	fixedSeeds = 8
	repeats    = 2
)
