package policy

import (
	"log/slog"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

const producerIDBlock = 1000

// TakeOver records a new controller, and founds the cluster if there is none. The
// new controller's static settings apply from here on.
func (d *Draft) TakeOver(self messages.NodeID) {
	d.Controller, d.tookOver = self, true
	if d.ClusterID == "" {
		d.ClusterID = messages.NewUUID(d.policy.random).String()
	}
	for id := range d.allPartitions() {
		d.update(id, nil)
	}
}

// RaiseLevel raises the feature level to one that every registered broker supports.
func (d *Draft) RaiseLevel(level metadata.FeatureLevel) {
	d.Level = level
	d.note(slog.LevelInfo, "raised the feature level; brokers of releases that lack it can no longer join", "feature_level", level)
}

// AllocateProducerIDs reserves the IDs from first to first+count-1.
func (d *Draft) AllocateProducerIDs() (first int64, count int32) {
	first = d.NextProducerID
	d.NextProducerID += producerIDBlock
	return first, producerIDBlock
}
