package fetch

import "github.com/troupe-mq/troupe/messages/batch"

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
		c.advance()
		moved = true
		limit--
	}
	return moved, nil
}

// advance moves the position past the reader's record.
func (c *chunk) advance() {
	c.partition.position = Position{c.reader.Offset + 1, c.current.LeaderEpoch()}
	c.last = Consume
	c.records--
}
