package console

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// fetchBytes is asked for at a time. A larger batch comes whole all the same.
const fetchBytes = 128 << 10

// scanner reads one partition as the caller.
type scanner struct {
	call      *call
	topic     *metadata.Topic
	partition int32
	committed bool
	// limit bounds the records of a stretch, budget the bytes fetched and kept for
	// it, and most those shown of each part of a record.
	limit, budget, most int
}

// stretch has every record from one offset up to, but not including, another.
type stretch struct {
	from, to int64
	records  []*recordAnswer
}

func (s *scanner) leader() (messages.NodeID, error) {
	leader := s.topic.Partitions[s.partition].Leader
	if leader == messages.NoNode {
		return leader, unavailable("The partition has no leader.")
	}
	return leader, nil
}

func (s *scanner) isolation() int8 {
	if s.committed {
		return 1
	}
	return 0
}

// find gives the offset for a time or for one of Kafka's special timestamps, or -1.
func (s *scanner) find(timestamp int64) (int64, error) {
	leader, err := s.leader()
	if err != nil {
		return 0, err
	}
	response, err := ask[*kmsg.ListOffsetsResponse](s.call, leader, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: s.isolation(),
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: s.topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: s.partition, CurrentLeaderEpoch: -1, Timestamp: timestamp},
		}}},
	})
	if err != nil {
		return 0, err
	}
	topic, err := sole(response.Topics)
	if err != nil {
		return 0, err
	}
	found, err := sole(topic.Partitions)
	if err != nil {
		return 0, err
	}
	return found.Offset, kafkaProblem(found.ErrorCode, nil)
}

// bounds gives the first offset that can be read, and the one after the last.
func (s *scanner) bounds() (start, end int64, err error) {
	if start, err = s.find(messages.EarliestOffset); err == nil {
		end, err = s.find(messages.LatestOffset)
	}
	return start, max(start, end), err
}

func (s *scanner) fetch(offset int64) (none kmsg.FetchResponseTopicPartition, err error) {
	leader, err := s.leader()
	if err != nil {
		return none, err
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = s.partition, offset, int32(min(fetchBytes, s.budget))
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.IsolationLevel = 13, s.isolation()
	request.Topics = []kmsg.FetchRequestTopic{{TopicID: s.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	response, err := ask[*kmsg.FetchResponse](s.call, leader, request)
	if err == nil {
		err = kafkaProblem(response.ErrorCode, nil)
	}
	if err != nil {
		return none, err
	}
	if len(response.Topics) == 0 {
		return none, unavailable("The broker held the read back, as it does when a quota is used up.")
	}
	got, err := sole(response.Topics[0].Partitions)
	if err != nil {
		return none, err
	}
	if got.ErrorCode == kerr.OffsetOutOfRange.Code {
		return none, unavailable("The records were deleted while they were being read.")
	}
	return got, kafkaProblem(got.ErrorCode, nil)
}

// forward reads from an offset towards another, as far as the limit and the budget go.
func (s *scanner) forward(from, until int64) (stretch, error) {
	out, spent := stretch{from: from, to: from}, 0
	full := func() bool { return out.to >= until || len(out.records) >= s.limit }
	for !full() && spent < s.budget {
		got, err := s.fetch(out.to)
		if err != nil {
			return out, err
		}
		rest, err := batch.Sound(got.RecordBatches, out.to, got.HighWatermark)
		if err != nil {
			return out, unavailable("The batch at offset %d is damaged: %v.", out.to, err)
		}
		before, kept, aborted := out.to, 0, got.AbortedTransactions
		for len(rest) > 0 && !full() && kept < s.budget {
			b := batch.Batch(rest[:batch.Batch(rest).Size()])
			rest = rest[len(b):]
			next := b.NextOffset()
			aborted = passOver(b, aborted)
			if !b.IsControl() && !inAborted(b, aborted) {
				err = b.Each(func(r *batch.Record) bool {
					if r.Offset >= until || len(out.records) >= s.limit || kept >= s.budget {
						next = r.Offset
						return false
					}
					if r.Offset >= out.to {
						record := newRecord(s.partition, b, r, s.most)
						out.records, kept = append(out.records, record), kept+record.weight
					}
					return true
				})
			}
			if err != nil {
				return out, unavailable("The batch at offset %d cannot be read: %v.", b.BaseOffset(), err)
			}
			out.to = min(max(out.to, next), until)
		}
		if out.to == before { // Nothing lies between here and the end.
			out.to = until
		}
		spent += len(got.RecordBatches) + kept
	}
	return out, nil
}

type abortedList = []kmsg.FetchResponseTopicPartitionAbortedTransaction

// passOver drops the aborted transaction that a marker ends.
func passOver(b batch.Batch, aborted abortedList) abortedList {
	if !b.IsControl() {
		return aborted
	}
	return slices.DeleteFunc(aborted, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
		return t.ProducerID == b.ProducerID() && t.FirstOffset <= b.BaseOffset()
	})
}

func inAborted(b batch.Batch, aborted abortedList) bool {
	return b.IsTransactional() && slices.ContainsFunc(aborted, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
		return t.ProducerID == b.ProducerID() && t.FirstOffset <= b.LastOffset()
	})
}

// maxLooks bounds the stretches that backward reads.
const maxLooks = 12

// backward reads the records just before an offset. A log is read only forwards, so it
// guesses a start: a later one if the guess had more than fits, and then an earlier one
// while compaction or transactions have left too few records.
func (s *scanner) backward(start, until int64) (stretch, error) {
	out, span, weight := stretch{from: until, to: until}, int64(s.limit), 0
	for look := 0; look < maxLooks && out.from > start && len(out.records) < s.limit && weight < s.budget; look++ {
		from := max(start, out.from-span)
		got, err := s.forward(from, out.from)
		if err != nil {
			return out, err
		}
		if got.to < out.from {
			if len(out.records) > 0 {
				break
			}
			span = min(out.from-got.to, got.to-from)
			continue
		}
		for _, r := range got.records {
			weight += r.weight
		}
		out.from, out.records = from, append(got.records, out.records...)
		if int64(len(got.records)) == got.to-from && span < int64(s.limit) {
			break // The records are large, and these are what fits.
		}
		span = min(4*span, out.from-start)
	}
	return out, nil
}
