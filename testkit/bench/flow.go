package main

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/messages/batch"
)

// flow is an amount of records moved. Bytes are those of whole batches.
type flow struct {
	bytes, records int64
	elapsed        time.Duration
}

func (f *flow) add(g flow) {
	f.bytes += g.bytes
	f.records += g.records
	f.elapsed += g.elapsed
}

func (f flow) megabytesPerSecond() float64 { return float64(f.bytes) / 1e6 / f.elapsed.Seconds() }

// perGigabyte gives the seconds of CPU that each GB of the flow took.
func (f flow) perGigabyte(cpu time.Duration) float64 { return cpu.Seconds() / (float64(f.bytes) / 1e9) }

// limit bounds a load in time and in bytes.
type limit struct {
	start  time.Time
	length time.Duration
	bytes  atomic.Int64
}

func newLimit(length time.Duration, bytes int64) *limit {
	l := &limit{start: time.Now(), length: length}
	l.bytes.Store(bytes)
	return l
}

func (l *limit) take(bytes int) bool {
	return time.Since(l.start) < l.length && l.bytes.Add(-int64(bytes)) >= 0
}

// source is one producer's writes to one partition.
type source struct {
	partition  int32
	producerID int64
}

// ledger counts records by their source.
type ledger map[source]int64

// enter counts a batch, which must be intact and the next from its source.
func (l ledger) enter(partition int32, b batch.Batch) error {
	if err := b.Verify(); err != nil {
		return fmt.Errorf("partition %d, offset %d: %w", partition, b.BaseOffset(), err)
	}
	if b.ProducerID() < 0 {
		return nil // written before the load
	}
	from := source{partition, b.ProducerID()}
	if got := int64(b.BaseSequence()); got != l[from] {
		return fmt.Errorf("partition %d, offset %d: producer %d has sequence %d, want %d", partition, b.BaseOffset(), from.producerID, got, l[from])
	}
	l[from] += int64(b.Count())
	return nil
}

func (l ledger) check(acknowledged ledger) error {
	if !maps.Equal(l, acknowledged) {
		return fmt.Errorf("records by partition and producer: read %v, but %v were acknowledged", l, acknowledged)
	}
	return nil
}
