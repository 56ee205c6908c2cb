package journal

import (
	"bytes"
	"fmt"

	"github.com/troupe-mq/troupe/messages/batch"
)

func encode(w *Write, unixMilli int64) []byte {
	if w.Marker != nil {
		return w.Marker.Build(unixMilli)
	}
	var builder batch.Builder
	if w.Producer != nil {
		builder.Producer = &batch.Producer{ID: w.Producer.ID, Epoch: w.Producer.Epoch, Sequence: -1, Transactional: true}
	}
	for _, record := range w.Records {
		builder.Add(unixMilli, record.Key, record.Value)
	}
	return builder.Build()
}

// decode gives the entries of whole batches from an offset on, and the offset
// after the last batch.
func decode(data []byte, from int64) (entries []Entry, next int64, err error) {
	for next = from; len(data) > 0; {
		var b batch.Batch
		if b, data, err = batch.Split(data); err != nil {
			return nil, 0, fmt.Errorf("the batch after offset %d: %w", next-1, err)
		}
		if entries, err = appendEntries(entries, b, next); err != nil {
			return nil, 0, fmt.Errorf("the batch at offset %d: %w", b.BaseOffset(), err)
		}
		next = b.NextOffset()
	}
	return entries, next, nil
}

func appendEntries(entries []Entry, b batch.Batch, from int64) ([]Entry, error) {
	if err := b.Verify(); err != nil {
		return nil, err
	}
	if b.NextOffset() <= from {
		return nil, fmt.Errorf("it ends before offset %d, which should come next", from)
	}
	var producer *Producer
	if b.IsTransactional() {
		producer = &Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
	}
	// Compaction may leave a control batch without its record.
	if b.IsControl() && b.Count() > 0 {
		marker, ok := b.Marker()
		if !ok || producer == nil {
			return nil, fmt.Errorf("the control record of producer %d is not a transaction marker", b.ProducerID())
		}
		return append(entries, Entry{Offset: b.BaseOffset(), Marker: &marker}), nil
	}
	err := b.Each(func(r *batch.Record) bool {
		if r.Offset >= from {
			entries = append(entries, Entry{Offset: r.Offset, Record: Record{bytes.Clone(r.Key), bytes.Clone(r.Value)}, Producer: producer})
		}
		return true
	})
	return entries, err
}
