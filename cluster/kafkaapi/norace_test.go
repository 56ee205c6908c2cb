//go:build !race

package kafkaapi

const poolLosses = 0
