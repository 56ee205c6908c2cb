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

// The pause between rounds of markers doubles from the one to the other.
const (
	firstMarkerPause = 10 * time.Millisecond
	lastMarkerPause  = 250 * time.Millisecond
	// markerWarning is how long markers may be owed before the operator is told.
	markerWarning = 30 * time.Second
)

// marking is the work between a decision and its completion. It is not stored: a new
// coordinator writes every marker again, and a second marker ends nothing.
type marking struct {
	// owed is in the order of the state's partitions.
	owed      []*debt
	nextRound time.Time
	pause     time.Duration
	// warnAt is zero once the warning has been given.
	warnAt time.Time
}

// debt is a partition whose marker is not known to have committed.
type debt struct {
	partition
	// sentTo is the target of the attempt under way, or zero.
	sentTo  peer.MarkerTarget
	failure messages.Code
	paid    bool
}

// markerResults is a leader's answer, with a debt and a code for each target.
type markerResults struct {
	transaction *transaction
	marking     *marking
	targets     []peer.MarkerTarget
	debts       []*debt
	codes       []messages.Code
}

// sendMarkers starts a round if one is due. It sends each marker that is not under
// way to the partition's current leader, without waiting to hear from a former one.
func (c *coordinator) sendMarkers(t *transaction) {
	if t.state == nil || !t.state.prepared() {
		t.marking = nil
		return
	}
	if t.marking == nil {
		t.marking = &marking{warnAt: c.now.Clock.Add(markerWarning)}
		for _, p := range t.state.partitions {
			t.marking.owed = append(t.marking.owed, &debt{partition: p})
		}
	}
	m := t.marking
	if len(m.owed) == 0 || !c.due(t, m.nextRound) {
		return
	}
	m.pause = backoff.Next(m.pause, firstMarkerPause, lastMarkerPause)
	m.nextRound = c.now.Clock.Add(m.pause)
	c.timers.WakeBy(t, m.nextRound)

	shares := c.share(m)
	for _, leader := range slices.Sorted(maps.Keys(shares)) {
		results := shares[leader]
		results.transaction, results.marking = t, m
		c.config.WriteMarkers(leader, &peer.WriteMarkers{
			ProducerID: t.state.holder.id, ProducerEpoch: t.state.holder.epoch,
			Commit: t.state.status == kmsg.TransactionStatePrepareCommit, Position: c.stamp(t), Targets: results.targets,
		}, func(codes []messages.Code) {
			results.codes = codes
			c.env.Send(results)
		})
	}
	if len(m.owed) > 0 && !m.warnAt.IsZero() && !c.now.Clock.Before(m.warnAt) {
		m.warnAt = time.Time{}
		c.env.Logger.Warn("a transaction cannot end until its partitions take their markers", "transactional_id", t.id, "partitions", len(m.owed),
			"first", messages.PartitionName(m.owed[0].topic, m.owed[0].index), "answer", messages.CodeName(m.owed[0].failure))
	}
}

// share sorts the markers that are to be sent by leader, and drops those of deleted topics.
func (c *coordinator) share(m *marking) map[messages.NodeID]markerResults {
	shares := map[messages.NodeID]markerResults{}
	for _, d := range m.owed {
		topic := c.view.Topic(d.topic)
		p := topic.Partition(d.index)
		if p == nil {
			d.paid = true
			continue
		}
		target := peer.MarkerTarget{Partition: messages.PartitionID{Topic: topic.ID, Index: d.index}, LeaderEpoch: p.LeaderEpoch}
		if p.Leader == messages.NoNode {
			d.failure = kerr.LeaderNotAvailable.Code
		} else if d.sentTo != target {
			share := shares[p.Leader]
			share.targets, share.debts = append(share.targets, target), append(share.debts, d)
			d.sentTo, shares[p.Leader] = target, share
		}
	}
	m.dropPaid()
	return shares
}

func (m *marking) dropPaid() {
	m.owed = slices.DeleteFunc(m.owed, func(d *debt) bool { return d.paid })
}

func (c *coordinator) marked(results markerResults) {
	t := results.transaction
	if t.marking != results.marking {
		return
	}
	for i, d := range results.debts {
		switch code := results.codes[i]; {
		case code == 0, code == kerr.InvalidProducerEpoch.Code:
			// A later epoch can have reached the partition only behind a marker.
			d.paid = true
		case d.sentTo == results.targets[i]:
			d.sentTo, d.failure = peer.MarkerTarget{}, code
		}
	}
	t.marking.dropPaid()
	c.advance(t)
}
