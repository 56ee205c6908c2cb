package main

import (
	"fmt"
	"maps"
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

// source is one producer's writes to one partition.
type source struct {
	partition  int32
	producerID int64
}

// recordCounts counts records by their source.
type recordCounts map[source]int64

// add counts a batch, which must be intact and have the next sequence number of its source.
func (l recordCounts) add(partition int32, b batch.Batch) error {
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

func (l recordCounts) check(acknowledged recordCounts) error {
	if !maps.Equal(l, acknowledged) {
		return fmt.Errorf("records by partition and producer: read %v, but %v were acknowledged", l, acknowledged)
	}
	return nil
}
