package fetch

import (
	"slices"

	"github.com/troupe-mq/troupe/messages/batch"
)

// Verdict is what the consumer says of a record that it was shown.
type Verdict int8

const (
	// Taken moves the position past the record.
	Taken Verdict = iota
	// Kept ends the Take. The next one shows the record again.
	Kept
	// Refused ends the Take with the position at the record. The next one passes over it.
	Refused
)

// Visitor is shown a record and its leader epoch. It runs under the fetcher's lock.
// The reader is valid only during the call, and the bytes that it gives for good.
type Visitor func(from Partition, epoch int32, record *batch.Reader) Verdict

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
		first := f.failures[0]
		f.failures = slices.Delete(f.failures, 0, 1)
		return false, &first
	}
	for limit > 0 && len(f.queue) > 0 {
		c := f.queue[0]
		p := c.partition
		if c.last != Kept {
			if c.last == Refused {
				c.pass()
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
		// Should visit panic, the record is not lost.
		c.last = Kept
		c.last = visit(p.name, c.current.LeaderEpoch(), &c.reader)
		if c.last != Taken {
			break
		}
		c.pass()
		moved = true
		limit--
	}
	return moved, nil
}

// pass moves the position past the reader's record.
func (c *chunk) pass() {
	c.partition.position = Position{c.reader.Offset + 1, c.current.LeaderEpoch()}
	c.last = Taken
	c.records--
}
