// Package streams tests the Go stream library as real processes: against Kafka Streams
// on the same input, under kill -9, and with more state than memory.
//
// This package is the broker's own and may change in any release.
package streams
