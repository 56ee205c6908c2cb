//go:build !race

package sim

const (
	fixedSeeds = 150
	repeats    = 100
)
