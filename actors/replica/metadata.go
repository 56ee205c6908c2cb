package replica

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage"
)

// localMetadata is the part of a view that concerns one replica. An idle replica is not told of
// changes to other topics, so if it kept the view itself, each would keep another old image alive.
type localMetadata struct {
	// position identifies the view that the rest was taken from.
	position metadata.Position
	self     messages.Follower
	brokers  []*metadata.Broker
	// partition is nil if the partition is not assigned to this broker. It is set while leading or following.
	partition *metadata.Partition
	// topicSettings keeps its last value when the topic is deleted.
	topicSettings  *settings.Topic
	brokerSettings *settings.Broker
}

// refresh acts on the broker's latest view, if that is new. It comes before each message, so a
// replica is never behind the Metadata response that sent a client to it.
func (r *replica) refresh() {
	if view := r.host.View(); view.Position != r.position {
		r.applyView(view)
	}
}

func (r *replica) applyView(view *metadata.View) {
	r.localMetadata = localMetadata{
		position: view.Position, self: messages.Follower{Node: view.Self, BrokerEpoch: view.BrokerEpoch}, brokers: view.Brokers,
		topicSettings: cmp.Or(view.TopicSettings(view.TopicByID(r.id.Topic)), r.topicSettings), brokerSettings: view.Settings,
	}
	if p := view.Partition(r.id); p != nil && slices.Contains(p.Replicas, view.Self) {
		r.partition = p
	}
	if r.phase >= cutting {
		r.log.Configure(r.logConfig())
	}
	r.takeRole()
}

// broker returns a node's registration, or nil.
func (m *localMetadata) broker(node messages.NodeID) *metadata.Broker {
	return (&metadata.Image{Brokers: m.brokers}).Broker(node)
}

// electable reports whether the controller takes a replica to have all that is committed.
func (m *localMetadata) electable(node messages.NodeID) bool {
	return slices.Contains(m.partition.ISR, node) || slices.Contains(m.partition.Eligible, node)
}

func (m *localMetadata) logConfig() storage.Config {
	topic, broker, p := m.topicSettings, m.brokerSettings, m.partition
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
