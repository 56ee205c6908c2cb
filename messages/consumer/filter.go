package consumer

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// BatchFilter picks out the batches of one partition's fetch response that a consumer must skip.
type BatchFilter struct {
	// upcoming lists the aborted transactions that have not been reached, in order.
	upcoming []abortedTransaction
	// aborting has the producers whose batches are skipped until their abort marker.
	aborting map[int64]bool
}

// NewBatchFilter takes the aborted transactions of the response, and sorts them in place.
func NewBatchFilter(aborted []abortedTransaction) BatchFilter {
	slices.SortFunc(aborted, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return BatchFilter{upcoming: aborted}
}

// Skip reports whether a batch is a transaction marker, or part of an aborted
// transaction. It must be called for every batch of the response, in order.
func (f *BatchFilter) Skip(b batch.Batch) bool {
	for len(f.upcoming) > 0 && f.upcoming[0].FirstOffset <= b.LastOffset() {
		if f.aborting == nil {
			f.aborting = map[int64]bool{}
		}
		f.aborting[f.upcoming[0].ProducerID] = true
		f.upcoming = f.upcoming[1:]
	}
	if !b.IsControl() {
		return b.IsTransactional() && f.aborting[b.ProducerID()]
	}
	if f.aborting[b.ProducerID()] {
		if marker, ok := b.Marker(); ok && !marker.Commit {
			delete(f.aborting, b.ProducerID())
		}
	}
	return true
}
