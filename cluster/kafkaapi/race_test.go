//go:build race

package kafkaapi

// poolLosses allows for the race detector, under which pools drop a share of what they hold.
const poolLosses = 8
