package console

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/consumer"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

// fetchBytes is asked for at a time. A larger batch comes whole all the same.
const fetchBytes = 128 << 10

// scanner reads one partition as the caller.
type scanner struct {
	call      *call
	topic     *metadata.Topic
	partition int32
	// isolation is Kafka's isolation level: 1 hides open and aborted transactions.
	isolation int8
	// limit bounds the records of a range, and budget the bytes that are fetched and kept for it.
	limit, budget int
	// shownBytes bounds each part of a record.
	shownBytes int
}

// recordRange has every record from one offset up to, but not including, another.
type recordRange struct {
	from, to int64
	records  []*recordfmt.Preview
}

// find gives the offset for a time or for one of Kafka's special timestamps, or -1.
func (s *scanner) find(timestamp int64) (int64, error) {
	response, err := ask[*kmsg.ListOffsetsResponse](s.call, s.topic.Partitions[s.partition].Leader, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: s.isolation,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: s.topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: s.partition, CurrentLeaderEpoch: -1, Timestamp: timestamp},
		}}},
	})
	topic, err := sole(response.Topics, err)
	found, err := sole(topic.Partitions, err)
	return found.Offset, cmp.Or(err, apierror.FromKafka(found.ErrorCode, nil))
}

// bounds gives the first offset that can be read, and the one after the last.
func (s *scanner) bounds() (start, end int64, err error) {
	if start, err = s.find(messages.EarliestOffset); err == nil {
		end, err = s.find(messages.LatestOffset)
	}
	return start, max(start, end), err
}

func (s *scanner) fetch(offset int64) (none kmsg.FetchResponseTopicPartition, err error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = s.partition, offset, int32(min(fetchBytes, s.budget))
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.IsolationLevel = 13, s.isolation
	request.Topics = []kmsg.FetchRequestTopic{{TopicID: s.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	response, err := ask[*kmsg.FetchResponse](s.call, s.topic.Partitions[s.partition].Leader, request)
	err = cmp.Or(err, apierror.FromKafka(response.ErrorCode, nil))
	if err == nil && len(response.Topics) == 0 {
		return none, apierror.Unavailable.New("The broker held the read back, as it does when a quota is used up.")
	}
	topic, err := sole(response.Topics, err)
	got, err := sole(topic.Partitions, err)
	if got.ErrorCode == kerr.OffsetOutOfRange.Code {
		return none, apierror.Unavailable.New("The records were deleted while they were being read.")
	}
	return got, cmp.Or(err, apierror.FromKafka(got.ErrorCode, nil))
}

// forward reads from an offset towards another, as far as the limit and the budget go.
func (s *scanner) forward(from, until int64) (recordRange, error) {
	out, spent := recordRange{from: from, to: from}, 0
	full := func() bool { return out.to >= until || len(out.records) >= s.limit }
	for !full() && spent < s.budget {
		got, err := s.fetch(out.to)
		if err != nil {
			return out, err
		}
		rest, err := batch.Sound(got.RecordBatches, out.to, got.HighWatermark)
		if err != nil {
			return out, apierror.Unavailable.New("The batch at offset %d is damaged: %v.", out.to, err)
		}
		before, kept, filter := out.to, 0, consumer.NewBatchFilter(got.AbortedTransactions)
		for len(rest) > 0 && !full() && kept < s.budget {
			b := batch.Batch(rest[:batch.Batch(rest).Size()])
			rest = rest[len(b):]
			next := b.NextOffset()
			if !filter.Skip(b) {
				err = b.Each(func(r *batch.Record) bool {
					if r.Offset >= until || len(out.records) >= s.limit || kept >= s.budget {
						next = r.Offset
						return false
					}
					if r.Offset >= out.to {
						record := recordfmt.NewPreview(s.partition, b, r, s.shownBytes)
						out.records, kept = append(out.records, record), kept+record.MemoryBytes
					}
					return true
				})
			}
			if err != nil {
				return out, apierror.Unavailable.New("The batch at offset %d cannot be read: %v.", b.BaseOffset(), err)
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

// maxAttempts bounds the ranges that backward reads.
const maxAttempts = 12

// backward reads the records just before an offset. A log is read only forwards, so it
// guesses a start. If that range is over the budget, it tries a later start. It then adds
// earlier ranges for as long as compaction or transactions have left too few records.
func (s *scanner) backward(start, until int64) (recordRange, error) {
	out, span, memory := recordRange{from: until, to: until}, int64(s.limit), 0
	for attempt := 0; attempt < maxAttempts && out.from > start && len(out.records) < s.limit && memory < s.budget; attempt++ {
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
			memory += r.MemoryBytes
		}
		out.from, out.records = from, append(got.records, out.records...)
		if int64(len(got.records)) == got.to-from && span < int64(s.limit) {
			break // The records are large, and these are what fits.
		}
		span = min(4*span, out.from-start)
	}
	return out, nil
}
