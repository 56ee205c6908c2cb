package txn

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/peer"
)

// The pause between rounds of markers doubles from firstMarkerPause up to lastMarkerPause.
const (
	firstMarkerPause = 10 * time.Millisecond
	lastMarkerPause  = 250 * time.Millisecond
	// markerWarning is how long markers may be pending before a warning is logged.
	markerWarning = 30 * time.Second
)

// markerProgress tracks the markers of a prepared transaction. It is not stored: a new coordinator writes every
// marker again, and a repeated marker has no effect.
type markerProgress struct {
	// pending is in the order of the state's partitions.
	pending   []*pendingMarker
	nextRound time.Time
	pause     time.Duration
	// warnAt is zero once the warning has been given.
	warnAt time.Time
}

// pendingMarker is a partition whose marker is not known to have committed.
type pendingMarker struct {
	partition
	// sentTo is the target of the attempt under way, or zero.
	sentTo  peer.MarkerTarget
	failure messages.Code
	written bool
}

// markerResults is one leader's answer. targets, markers and codes have an element for each partition.
type markerResults struct {
	transaction    *transaction
	markerProgress *markerProgress
	targets        []peer.MarkerTarget
	markers        []*pendingMarker
	codes          []messages.Code
}

// sendMarkers starts a round if one is due. It sends each pending marker to its partition's current
// leader, unless it is already on its way there. It does not wait for a former leader's answer.
func (c *coordinator) sendMarkers(t *transaction) {
	if t.state == nil || !t.state.prepared() {
		t.markerProgress = nil
		return
	}
	if t.markerProgress == nil {
		t.markerProgress = &markerProgress{warnAt: c.now.Clock.Add(markerWarning)}
		for _, p := range t.state.partitions {
			t.markerProgress.pending = append(t.markerProgress.pending, &pendingMarker{partition: p})
		}
	}
	m := t.markerProgress
	if len(m.pending) == 0 || !c.due(t, m.nextRound) {
		return
	}
	m.pause = backoff.Next(m.pause, firstMarkerPause, lastMarkerPause)
	m.nextRound = c.now.Clock.Add(m.pause)
	c.timers.WakeBy(t, m.nextRound)

	byLeader := c.groupByLeader(m)
	for _, leader := range slices.Sorted(maps.Keys(byLeader)) {
		results := byLeader[leader]
		results.transaction, results.markerProgress = t, m
		c.config.WriteMarkers(leader, &peer.WriteMarkers{
			ProducerID: t.state.holder.id, ProducerEpoch: t.state.holder.epoch,
			Commit: t.state.status == kmsg.TransactionStatePrepareCommit, Position: c.position(t), Targets: results.targets,
		}, func(codes []messages.Code) {
			results.codes = codes
			c.env.Send(results)
		})
	}
	if len(m.pending) > 0 && !m.warnAt.IsZero() && !c.now.Clock.Before(m.warnAt) {
		m.warnAt = time.Time{}
		c.env.Logger.Warn("a transaction cannot end until its partitions take their markers", "transactional_id", t.id, "partitions", len(m.pending),
			"first", messages.PartitionName(m.pending[0].topic, m.pending[0].index), "answer", messages.CodeName(m.pending[0].failure))
	}
}

// groupByLeader groups the markers that are to be sent by their leader, and drops those of deleted topics.
func (c *coordinator) groupByLeader(m *markerProgress) map[messages.NodeID]markerResults {
	byLeader := map[messages.NodeID]markerResults{}
	for _, marker := range m.pending {
		topic := c.view.Topic(marker.topic)
		p := topic.Partition(marker.index)
		if p == nil {
			marker.written = true
			continue
		}
		target := peer.MarkerTarget{Partition: messages.PartitionID{Topic: topic.ID, Index: marker.index}, LeaderEpoch: p.LeaderEpoch}
		if p.Leader == messages.NoNode {
			marker.failure = kerr.LeaderNotAvailable.Code
		} else if marker.sentTo != target {
			share := byLeader[p.Leader]
			share.targets, share.markers = append(share.targets, target), append(share.markers, marker)
			marker.sentTo, byLeader[p.Leader] = target, share
		}
	}
	m.dropWritten()
	return byLeader
}

func (m *markerProgress) dropWritten() {
	m.pending = slices.DeleteFunc(m.pending, func(marker *pendingMarker) bool { return marker.written })
}

func (c *coordinator) onMarkerResults(results markerResults) {
	t := results.transaction
	if t.markerProgress != results.markerProgress {
		return
	}
	for i, marker := range results.markers {
		switch code := results.codes[i]; {
		case code == 0, code == kerr.InvalidProducerEpoch.Code:
			// INVALID_PRODUCER_EPOCH means that the partition has seen a later epoch of the producer,
			// which it can only have after this marker.
			marker.written = true
		case marker.sentTo == results.targets[i]:
			marker.sentTo, marker.failure = peer.MarkerTarget{}, code
		}
	}
	t.markerProgress.dropWritten()
	c.advance(t)
}
