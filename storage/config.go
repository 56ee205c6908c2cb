package storage

import "math"

// Config holds a log's settings. Those named after one of Kafka's have its
// meaning. Start from [DefaultConfig].
type Config struct {
	// Delete and Compact are the two parts of cleanup.policy.
	Delete, Compact bool
	// LogAppendTime stamps each batch with the time of its append.
	LogAppendTime bool

	SegmentBytes, SegmentMs, SegmentJitterMs int64
	SegmentIndexBytes, IndexIntervalBytes    int64

	// RetentionMs and RetentionBytes are -1 for no limit.
	RetentionMs, RetentionBytes int64
	// RetentionCheckMs is log.retention.check.interval.ms. There is no periodic check, but
	// to match Kafka, records that arrive with expired timestamps stay for this long, or for
	// RetentionMs if that is less.
	RetentionCheckMs int64

	// FlushMessages and FlushMs force an fsync after so many records or so much time.
	FlushMessages, FlushMs int64
	// CheckpointMs is how long a change may wait for a checkpoint. Less shortens
	// recovery and costs more fsyncs. A roll asks for a checkpoint at once.
	CheckpointMs int64

	DeleteRetentionMs                      int64
	MinCompactionLagMs, MaxCompactionLagMs int64
	MinCleanableRatio                      float64
	CleanerBackoffMs                       int64
	// ReplicaBehind keeps tombstones and markers past DeleteRetentionMs. Otherwise a replica
	// that is out of the ISR could miss one, and would have to copy the whole log again.
	ReplicaBehind bool

	// ProducerExpiryMs is how long the log remembers a silent producer.
	ProducerExpiryMs int64
	// MaxProducers is how many it remembers before it refuses new ones. Zero means no limit.
	MaxProducers int
	// ScrubIntervalMs is the pause between two checks of the whole log. Zero means no checks.
	ScrubIntervalMs int64
}

const (
	minute = 60_000
	day    = 24 * 60 * minute
	// never is a time or an offset that is not reached.
	never = math.MaxInt64
)

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config {
	return Config{
		Delete:       true,
		SegmentBytes: 1 << 30, SegmentMs: 7 * day, SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096,
		RetentionMs: 7 * day, RetentionBytes: -1, RetentionCheckMs: 5 * minute,
		FlushMessages: never, FlushMs: never, CheckpointMs: minute,
		DeleteRetentionMs: day, MaxCompactionLagMs: never, MinCleanableRatio: 0.5, CleanerBackoffMs: 15_000,
		ProducerExpiryMs: day, ScrubIntervalMs: 7 * day,
	}
}

// bounded keeps the settings within what the file formats and the schedule allow.
func (c Config) bounded() Config {
	c.SegmentBytes = min(c.SegmentBytes, math.MaxInt32)
	c.FlushMessages = max(c.FlushMessages, 1)
	c.CleanerBackoffMs = max(c.CleanerBackoffMs, 1)
	c.ProducerExpiryMs = max(c.ProducerExpiryMs, 1)
	return c
}

// after adds a span to a time, and returns never on overflow.
func after(time, span int64) int64 {
	if span > 0 && (span == never || time > never-span) {
		return never
	}
	return time + span
}
