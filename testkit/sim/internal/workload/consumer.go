package workload

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// cursor is a consumer's position in a partition.
type cursor struct {
	partition *partition
	isolation history.Isolation
	// offset is -1 until the consumer has found the log start.
	offset int64
	reader *history.Reader
}

// runConsumer follows the partitions' tails, where an uncommitted record would
// show, and now and then reads one again from its start.
func (c *client) runConsumer() {
	isolation := sched.Pick(c.Loop, history.ReadUncommitted, history.ReadCommitted)
	cursors := map[*partition]*cursor{}
	for c.idle(c.plan.Pace) {
		p := c.target()
		if cursors[p] == nil || c.Loop.OneIn(30) {
			cursors[p] = &cursor{partition: p, isolation: isolation, offset: -1}
		}
		if c.Loop.OneIn(3) {
			c.checkLatest(p)
		}
		for range 3 {
			if _, answer := c.poll(cursors[p], c.plan.Pace); answer == nil || len(answer.RecordBatches) == 0 {
				break
			}
		}
	}
}

// ServedUnchecked is how long after its append a leader may serve a batch without checking it.
const ServedUnchecked = 2 * time.Second

// Damaged says that a bit has flipped, perhaps in a batch that is still served unchecked.
func (w *Workload) Damaged() { w.uncheckedUntil = w.Loop.Elapsed() + ServedUnchecked }

// Reread starts a consumer that reads a partition from its start, until it ends or fails.
func (w *Workload) Reread(id messages.PartitionID) {
	if p := w.find(id); p != nil {
		w.spawn("rereader", func(c *client) {
			for k := (&cursor{partition: p, offset: -1}); !c.ending; {
				if _, answer := c.poll(k, 0); answer == nil || len(answer.RecordBatches) == 0 {
					return
				}
			}
		})
	}
}

// checkLatest checks that the latest offset from a current leader never goes back (KIP-207).
func (c *client) checkLatest(p *partition) {
	knownCommitted := p.knownCommitted
	latest := c.listOffset(p, messages.LatestOffset)
	if latest < 0 || p.topic.deleted || c.plan.AllowDataLoss || !c.isCurrentLeader(p, c.leaders[p.id()]) {
		return
	}
	if latest < knownCommitted {
		c.Fail("%s was told that %s ends at offset %d, though %d was committed before", c.name, p.name, latest, knownCommitted)
	}
	p.knownCommitted = max(p.knownCommitted, latest)
}

// poll fetches once, and records what it gets. The answer is nil after an error.
func (c *client) poll(k *cursor, wait time.Duration) ([]history.Record, *kmsg.FetchResponseTopicPartition) {
	p := k.partition
	if k.offset < 0 {
		k.offset, k.reader = c.listOffset(p, messages.EarliestOffset), nil
		if k.offset < 0 {
			return nil, nil
		}
	}
	l, known := c.leaderOf(p)
	if !known {
		return nil, nil
	}
	if k.reader == nil {
		k.reader = p.Reader(c.name, k.isolation, k.offset)
	}
	asked := c.Loop.Elapsed()
	response := call[*kmsg.FetchResponse](c, l.node, c.fetchRequest(k, l, wait), wait)
	if response == nil || !c.expect(kmsg.Fetch, p.name, response.ErrorCode) {
		c.forgetLeader(p)
		return nil, nil
	}
	answer := &response.Topics[0].Partitions[0]
	if !c.expect(kmsg.Fetch, p.name, answer.ErrorCode, kerr.OffsetOutOfRange) {
		c.forgetLeader(p)
		if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
			if k.offset >= p.trimmed && !p.topic.Retention && !p.topic.deleted && !c.plan.AllowDataLoss {
				c.Fail("%s was told by broker %d that offset %d of %s is out of range", c.name, l.node, k.offset, p.name)
			}
			k.offset = -1
		}
		return nil, nil
	}
	records, intact := k.decode(answer)
	if len(records) > 0 && c.Timeline != nil {
		c.Note(c.name, "read %s from broker %d: offsets and values %v", p.name, l.node, records)
	}
	k.reader.Poll(records...)
	if !intact {
		c.Count("answers", "Fetch: a damaged batch")
		c.forgetLeader(p)
		if asked >= c.uncheckedUntil && !c.plan.AllowDataLoss {
			c.Fail("%s got a damaged batch at offset %d of %s from broker %d", c.name, k.offset, p.name, l.node)
		}
	}
	return records, answer
}

func (c *client) fetchRequest(k *cursor, l leader, wait time.Duration) *kmsg.FetchRequest {
	request := versioned(c, 4, kmsg.NewPtrFetchRequest())
	if k.partition.topic.Transient {
		request = versioned(c, wire.FetchTopicIDs, request)
	}
	request.ReplicaID, request.SessionEpoch, request.IsolationLevel = messages.NoNode, -1, int8(k.isolation)
	request.MinBytes, request.MaxWaitMillis = 1, millis(wait)
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset, from.CurrentLeaderEpoch = k.partition.index, k.offset, l.epoch
	from.PartitionMaxBytes = sched.Pick[int32](c.Loop, 300, 1<<20, 1<<20)
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: k.partition.topic.Name, TopicID: k.partition.topic.id, Partitions: []kmsg.FetchRequestTopicPartition{from},
	}}
	return request
}

// listOffset gives the offset for a timestamp, or -1.
func (c *client) listOffset(p *partition, timestamp int64) int64 {
	l, known := c.leaderOf(p)
	if !known {
		return -1
	}
	request := versioned(c, 1, kmsg.NewPtrListOffsetsRequest())
	request.ReplicaID = messages.NoNode
	if timestamp == messages.LatestOffset {
		// The request carries the leader epoch only from version 4 on.
		request = versioned(c, 4, request)
	}
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic:      p.topic.Name,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.index, CurrentLeaderEpoch: l.epoch, Timestamp: timestamp}},
	}}
	response := call[*kmsg.ListOffsetsResponse](c, l.node, request, 0)
	if response == nil || !c.expect(kmsg.ListOffsets, p.name, response.Topics[0].Partitions[0].ErrorCode) {
		c.forgetLeader(p)
		return -1
	}
	return response.Topics[0].Partitions[0].Offset
}
