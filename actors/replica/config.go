package replica

import (
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage"
)

// logConfig gives the settings that concern a log.
func logConfig(topic *settings.Topic, broker *settings.Broker) storage.Config {
	return storage.Config{
		Delete:             topic.Delete,
		Compact:            topic.Compact,
		LogAppendTime:      topic.LogAppendTime,
		SegmentBytes:       int64(topic.SegmentBytes),
		SegmentMs:          topic.SegmentMs,
		SegmentJitterMs:    topic.SegmentJitterMs,
		SegmentIndexBytes:  int64(topic.SegmentIndexBytes),
		IndexIntervalBytes: int64(topic.IndexIntervalBytes),
		RetentionMs:        topic.RetentionMs,
		RetentionBytes:     topic.RetentionBytes,
		FlushMessages:      topic.FlushMessages,
		FlushMs:            topic.FlushInterval.Milliseconds(),
		DeleteRetentionMs:  topic.DeleteRetentionMs,
		MinCleanableRatio:  topic.MinCleanableDirtyRatio,
		MinCompactionLagMs: topic.MinCompactionLagMs,
		MaxCompactionLagMs: topic.MaxCompactionLagMs,
		RetentionCheckMs:   broker.RetentionCheckInterval.Milliseconds(),
		CleanerBackoffMs:   broker.CleanerBackoff.Milliseconds(),
		ProducerExpiryMs:   broker.ProducerIDExpiration.Milliseconds(),
		CheckpointMs:       broker.CheckpointInterval.Milliseconds(),
		ScrubIntervalMs:    broker.ScrubInterval.Milliseconds(),
	}
}
