//go:build !race

package sim

const (
	fixedSeeds = 200
	repeats    = 100
)
