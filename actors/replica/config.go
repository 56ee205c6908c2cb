package replica

import "github.com/troupe-mq/troupe/storage"

// logConfig gives the settings that concern the log.
func (r *replica) logConfig() storage.Config {
	topic, broker, p := r.settings, r.view.Settings, r.partition
	return storage.Config{
		ReplicaBehind:      p == nil || len(p.ISR) < len(p.Replicas),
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
		MaxProducers:       int(broker.Limits.PartitionProducers),
		CheckpointMs:       broker.CheckpointInterval.Milliseconds(),
		ScrubIntervalMs:    broker.ScrubInterval.Milliseconds(),
	}
}
