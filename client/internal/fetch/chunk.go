package fetch

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/consumer"
)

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
