package storage

import (
	"cmp"
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages"
)

// endedTransaction spans from a transaction's first batch to its marker.
type endedTransaction struct {
	First, Marker int64
}

// transactions tracks those that hold the last stable offset back.
type transactions struct {
	// open holds the first offsets of transactions with no marker, in order.
	open []int64
	// unsettled holds those whose marker is not below the high watermark, and so
	// may yet be cut. It rises in both fields: one that lies within a later one
	// cannot matter, and is dropped.
	unsettled []endedTransaction
}

func (t *transactions) end(first, marker int64) {
	if i, found := slices.BinarySearch(t.open, first); found {
		t.open = slices.Delete(t.open, i, i+1)
	}
	n := len(t.unsettled)
	for n > 0 && t.unsettled[n-1].First >= first {
		n--
	}
	t.unsettled = append(t.unsettled[:n], endedTransaction{First: first, Marker: marker})
}

func (t *transactions) settle(highWatermark int64) {
	n := 0
	for n < len(t.unsettled) && t.unsettled[n].Marker < highWatermark {
		n++
	}
	t.unsettled = slices.Delete(t.unsettled, 0, n)
}

func (t *transactions) firstOpen() int64 {
	if len(t.open) == 0 {
		return never
	}
	return t.open[0]
}

// LastStableOffset is the offset below which every transaction has a marker that
// is below the high watermark.
func (l *Log) LastStableOffset() int64 {
	stable := min(l.highWatermark, l.producers.firstOpen())
	if unsettled := l.producers.unsettled; len(unsettled) > 0 {
		stable = min(stable, unsettled[0].First)
	}
	return max(stable, l.start)
}

// abortedTransaction is an entry of a .txnindex file.
type abortedTransaction struct {
	producerID    int64
	first, marker int64
	// stable is an offset before which no transaction with a later marker starts.
	stable int64
}

func (t abortedTransaction) encode(dst []byte) []byte {
	dst = be.AppendUint16(dst, 0)
	for _, n := range [...]int64{t.producerID, t.first, t.marker, t.stable} {
		dst = be.AppendUint64(dst, uint64(n))
	}
	return dst
}

// aborts lists aborted transactions in the order of their markers.
type aborts []abortedTransaction

func (a aborts) decode(data []byte) aborts {
	for e := range slices.Chunk(data, abortEntrySize) {
		number := func(i int) int64 { return int64(be.Uint64(e[2+8*i:])) }
		a = append(a, abortedTransaction{number(0), number(1), number(2), number(3)})
	}
	return a
}

// from gives those whose marker is at or after an offset.
func (a aborts) from(offset int64) aborts {
	return a[sort.Search(len(a), func(i int) bool { return a[i].marker >= offset }):]
}

// Aborted lists the aborted transactions that overlap the offsets from up to but
// not including to, by first offset.
func (l *Log) Aborted(from, to int64) []messages.AbortedTransaction {
	var found []messages.AbortedTransaction
	if from >= to {
		return nil
	}
	for _, t := range l.aborted.from(from) {
		if t.first < to {
			found = append(found, messages.AbortedTransaction{ProducerID: t.producerID, FirstOffset: t.first})
		}
		if t.stable >= to {
			break
		}
	}
	slices.SortFunc(found, func(a, b messages.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return found
}
