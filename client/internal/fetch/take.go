package fetch

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/consumer"
)

// Action is what a [Visitor] wants done with a record.
type Action int8

const (
	// Consume moves the position past the record.
	Consume Action = iota
	// Keep ends the Take. The next Take visits the record again.
	Keep
	// SkipNextTime ends the Take with the position still at the record. The next Take skips it.
	SkipNextTime
)

// Visitor is called with a record and its leader epoch, under the fetcher's lock. The reader is valid only
// during the call, but the bytes that it returns stay valid.
type Visitor func(from Partition, epoch int32, record *batch.Reader) Action

// Ready estimates how many records a Take of that limit would show.
func (f *Fetcher) Ready(limit int) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.queue {
		n += max(c.records, 0)
		if n >= limit {
			return limit
		}
	}
	return n
}

// Take shows up to limit records, without waiting, and reports whether any position
// moved. If there is a failure to report, it does only that.
func (f *Fetcher) Take(limit int, visit Visitor) (moved bool, failure *Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.failures) > 0 {
		return false, f.popFailure()
	}
	for limit > 0 && len(f.queue) > 0 {
		c := f.queue[0]
		p := c.partition
		if c.last != Keep {
			if c.last == SkipNextTime {
				c.advance()
			}
			before := p.position.Offset
			found, err := c.next()
			moved = moved || p.position.Offset != before
			if err != nil {
				f.rewind(p)
				f.fail(p, err)
				continue
			}
			if !found {
				f.queue[0], f.queue = nil, f.queue[1:]
				c.release()
				continue
			}
		}
		// This is set first so that the record is not lost if visit panics.
		c.last = Keep
		c.last = visit(p.name, c.current.LeaderEpoch(), &c.reader)
		if c.last != Consume {
			break
		}
		if round := f.round.Load(); p.handedOutIn != round {
			p.handedOut, p.handedOutIn = Position{c.reader.Offset, c.current.LeaderEpoch()}, round
		}
		c.advance()
		moved = true
		limit--
	}
	return moved, nil
}

// MarkProcessed says that the consumer is done with all that it has taken.
func (f *Fetcher) MarkProcessed() { f.round.Add(1) }

// Unprocessed gives the first record that was taken from each partition since MarkProcessed, and since it was last moved.
func (f *Fetcher) Unprocessed() map[Partition]Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := map[Partition]Position{}
	for name, p := range f.partitions {
		if p.handedOutIn == f.round.Load() {
			first[name] = p.handedOut
		}
	}
	return first
}

// advance moves the position past the reader's record.
func (c *chunk) advance() {
	c.partition.position = Position{c.reader.Offset + 1, c.current.LeaderEpoch()}
	c.last = Consume
	c.records--
}

// heldPause bounds a long poll while a partition is held, so that fetching it resumes soon after its release.
const heldPause = 5 * time.Millisecond

// Cursor walks what one fetch brought for one partition. It shares nothing with the fetcher.
type Cursor struct{ chunk *chunk }

// Next returns the next record, which is valid until the next call, or nil at the end.
func (c Cursor) Next() (*batch.Reader, error) {
	found, err := c.chunk.next()
	if !found {
		return nil, err
	}
	c.chunk.advance()
	return &c.chunk.reader, nil
}

// Position is the offset after all that Next has given or passed over.
func (c Cursor) Position() int64 { return c.chunk.partition.position.Offset }

// Drain takes the place of [Fetcher.Take] for a consumer that chooses between its
// partitions record by record. It hands over all that has been fetched, still encoded,
// and the consumer bounds its memory with [Fetcher.Hold]. keep runs under the fetcher's
// lock. If there is a failure to report, Drain does only that.
func (f *Fetcher) Drain(keep func(Partition, Cursor)) *Failure {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.failures) > 0 {
		return f.popFailure()
	}
	for _, c := range f.queue {
		p := c.partition
		c.release()
		c.partition, p.position = &partition{position: p.position}, c.end
		keep(p.name, Cursor{c})
	}
	f.queue = nil
	return nil
}

// Hold stops or resumes fetching a partition. Unlike a pause, it drops nothing.
func (f *Fetcher) Hold(name Partition, held bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.partitions[name]; p != nil && p.held != held {
		p.held = held
		if !held {
			f.dispatch(p)
		}
	}
}

// Behind reports whether a partition is known to have records that have not been drained. The argument end
// stands for the end of its log until a fetch has reported one.
func (f *Fetcher) Behind(name Partition, end int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.partitions[name]
	if p == nil {
		return false
	}
	if p.end >= 0 {
		end = p.end
	}
	return p.position.Offset < end
}

// response counts the chunks of one fetch that are still queued.
type response struct {
	source *source
	chunks int
}

// chunk is the whole, checked batches that one fetch brought for one partition.
type chunk struct {
	partition *partition
	from      *response
	end       Position
	// records estimates how many are left.
	records int

	// current is the batch that reader is in, or nil between batches. rest is the batches after it.
	rest    []byte
	current batch.Batch
	reader  batch.Reader
	// last is the visitor's action for the reader's record.
	last Action

	filter consumer.BatchFilter
}

// newChunk takes the valid batches at the start of data, which was fetched from offset. It returns an error
// only if the first batch is invalid.
func newChunk(data []byte, offset, highWatermark int64) (*chunk, error) {
	data, err := batch.Sound(data, offset, highWatermark)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if len(data) == 0 {
		return nil, nil
	}
	c := &chunk{rest: data}
	for b := batch.Batch(data); len(b) > 0; b = b[b.Size():] {
		c.end = Position{b.NextOffset(), b.LeaderEpoch()}
		c.records += int(max(b.Count(), 0))
	}
	return c, nil
}

// release accounts for a chunk that leaves the queue.
func (c *chunk) release() {
	c.partition.chunks--
	c.from.chunks--
	if c.from.chunks == 0 {
		c.from.source.responses--
		c.from.source.wake.Raise()
	}
}

// next moves the reader to the next record that the consumer should see, and the
// position past all that it should not. It reports false at the end of the chunk.
func (c *chunk) next() (bool, error) {
	p := c.partition
	for {
		if c.current == nil {
			if len(c.rest) == 0 {
				return false, nil
			}
			b := batch.Batch(c.rest)
			c.current, c.rest = b[:b.Size()], c.rest[b.Size():]
			if c.filter.Skip(c.current) {
				c.finishBatch()
				continue
			}
			if err := c.reader.Reset(c.current); err != nil {
				return false, c.corruption(err)
			}
		}
		switch found, err := c.reader.Next(); {
		case err != nil:
			return false, c.corruption(err)
		case !found:
			c.finishBatch()
		case c.reader.Offset > c.current.LastOffset():
			return false, c.corruption(errors.New("a record lies outside its batch"))
		case c.reader.Offset >= p.position.Offset:
			return true, nil
		}
	}
}

// finishBatch moves past the batch, whose last records compaction may have removed.
func (c *chunk) finishBatch() {
	if next := c.current.NextOffset(); next > c.partition.position.Offset {
		c.partition.position = Position{next, c.current.LeaderEpoch()}
	}
	c.current = nil
}

func (c *chunk) corruption(err error) error {
	return fmt.Errorf("%w: offsets %d to %d: %w", ErrCorrupt, c.current.BaseOffset(), c.current.LastOffset(), err)
}
