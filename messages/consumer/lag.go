// Package consumer interprets Kafka's answers about consumers: which batches of a fetch
// a consumer sees, who is in its group, and how far the group lags. The SDK, the console
// and the metrics all use it, so they give the same results.
//
// This package is the broker's own and may change in any release.
package consumer

// NoCommit stands for the offset of a partition in which a group has committed nothing.
const NoCommit = -1

// Lag gives the number of offsets that a group has left to read in a partition.
// Records that retention has deleted do not count. So a group with no commit, or with
// one below the log's start, lags by all that is kept. A commit beyond the end gives 0.
func Lag(committed, logStart, highWatermark int64) int64 {
	return max(highWatermark-max(committed, logStart), 0)
}
