package fetch

import (
	"time"

	"github.com/troupe-mq/troupe/messages/batch"
)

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
