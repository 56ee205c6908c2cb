package workload

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/history"
)

// Audit starts a last client, once the others have finished and the cluster has converged. It writes to every
// partition, reads each to its end, and reads and writes every group's offsets.
func (w *Workload) Audit() {
	w.spawn("auditor", func(c *client) {
		c.timeout = 10 * time.Second
		p := c.newProducer(history.Idempotent)
		for _, to := range c.live() {
			p.enqueue(to)
		}
		p.drain()
		for _, to := range c.live() {
			c.readAll(to)
		}
		for _, g := range c.groups {
			for !c.checkOffsets(g, c.history.Now()) {
				c.backOff()
			}
			// A commit from a non-member succeeds only once the sessions of the dead members have expired.
			outsider := &member{client: c, group: g, generation: -1}
			for !outsider.commit(c.permanent()[0], 0) {
				c.backOff()
			}
		}
	})
}

// readAll gives the history a partition's final contents. It allows time for the
// transactions that were abandoned to expire.
func (c *client) readAll(p *partition) {
	deadline := c.Loop.Elapsed() + 5*transactionTimeout
	k := &cursor{partition: p, isolation: history.ReadCommitted, offset: -1}
	var all []history.Record
	var source messages.NodeID
	for {
		if k.offset < 0 {
			all = nil
		}
		records, answer := c.poll(k, 0)
		if answer == nil {
			c.backOff()
			continue
		}
		// Each replica compacts at its own pace, so we start again if the leader has changed.
		before := source
		source = c.leaders[p.id()].node
		if source != before && len(all) > 0 && p.topic.Compacted {
			k.offset = -1
			continue
		}
		all = append(all, records...)
		if len(records) > 0 {
			c.failures = 0
		}
		if k.offset < answer.HighWatermark && len(answer.RecordBatches) > 0 {
			continue
		}
		if k.offset < answer.HighWatermark && c.Loop.Elapsed() < deadline {
			c.backOff()
			continue
		}
		// Version 4 of Fetch does not state the log start. A new leader's high watermark may lag, as in Kafka, and
		// only ListOffsets is refused until it has caught up.
		start, end := c.listOffset(p, messages.EarliestOffset), c.listOffset(p, messages.LatestOffset)
		// A fetch that was lost in a fault can still drop its follower from the ISR for a while, so we wait for a
		// full ISR.
		state := c.committedImage().Partition(p.id())
		if start >= 0 && end >= 0 && end <= answer.HighWatermark && (len(state.ISR) == len(state.Replicas) || c.Loop.Elapsed() >= deadline) {
			p.Final(all, history.End{
				LogStart: start, LastStable: answer.LastStableOffset, HighWatermark: answer.HighWatermark,
				Replicas: len(state.Replicas), InSync: len(state.ISR),
			})
			return
		}
		c.backOff()
	}
}
