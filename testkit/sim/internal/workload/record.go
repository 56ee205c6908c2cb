package workload

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// keys is how many keys a partition has: few, so that compaction has work.
const keys = 12

// write is one batch on its way to a partition.
type write struct {
	batch  batch.Batch
	values []history.Value
}

// newWrite makes a batch of a few records. Each carries its value in a header,
// where a tombstone can have it too.
func (c *client) newWrite(from *history.Producer, to *partition, producer *batch.Producer) *write {
	w, builder := &write{}, batch.Builder{Producer: producer}
	if c.Loop.OneIn(8) {
		builder.Codec = batch.Snappy
	}
	var padding [200]byte
	for range 1 + c.Loop.Rand.IntN(3) {
		key, send := history.Key(c.Loop.Rand.IntN(keys)), from.Send
		payload := padding[:sched.Pick(c.Loop, 1, 20, len(padding))]
		if to.topic.Compacted && c.Loop.OneIn(6) {
			payload, send = nil, from.SendTombstone
		}
		v := send(to.Partition, key)
		w.values = append(w.values, v)
		builder.Add(c.process.UnixMilli(), []byte{byte(key)}, payload, batch.Header{Key: "v", Value: binary.BigEndian.AppendUint32(nil, uint32(v))})
	}
	w.batch = builder.Build()
	return w
}

// decode gives the records of an answer that an application would be handed, and
// moves the cursor past them. It reports false if a batch is damaged.
func (k *cursor) decode(answer *kmsg.FetchResponseTopicPartition) (records []history.Record, intact bool) {
	aborted := slices.Clone(answer.AbortedTransactions)
	slices.SortFunc(aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return int(a.FirstOffset - b.FirstOffset)
	})
	var dropping []int64
	for data := answer.RecordBatches; len(data) > 0; {
		b, rest, err := batch.Split(data)
		if err != nil || b.Verify() != nil {
			return records, false
		}
		data = rest
		for ; len(aborted) > 0 && aborted[0].FirstOffset <= b.LastOffset(); aborted = aborted[1:] {
			dropping = append(dropping, aborted[0].ProducerID)
		}
		switch {
		case b.IsControl():
			if marker, ok := b.Marker(); ok && !marker.Commit {
				dropping = slices.DeleteFunc(dropping, func(id int64) bool { return id == b.ProducerID() })
			}
		case b.IsTransactional() && k.isolation == history.ReadCommitted && slices.Contains(dropping, b.ProducerID()):
		default:
			err := b.Each(func(r *batch.Record) bool {
				// A batch may begin before the offset asked for, but may not lie wholly before it.
				if r.Offset >= k.offset || b.LastOffset() < k.offset {
					records = append(records, history.Record{Offset: r.Offset, Value: valueOf(r)})
				}
				return true
			})
			if err != nil {
				return records, false
			}
		}
		k.offset = b.NextOffset()
	}
	return records, true
}

func valueOf(r *batch.Record) history.Value {
	if len(r.Headers) != 1 || len(r.Headers[0].Value) != 4 {
		return 0
	}
	return history.Value(binary.BigEndian.Uint32(r.Headers[0].Value))
}
