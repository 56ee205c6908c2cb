package storage

// cursors remembers where the last few reads ended, since most readers go on from there.
type cursors struct {
	slots  [4]cursor
	oldest int
	// missed is where the last read began that did not find its bytes in the page cache.
	missed struct {
		segment *segment
		offset  int64
	}
}

type cursor struct {
	segment *segment
	boundary
	// cold says that the reader has needed the disk in this segment. What it reads next
	// is then checked in the background, with no attempt on the page cache first.
	cold bool
}

func (c *cursors) recall(s *segment, offset int64) *cursor {
	for i := range c.slots {
		if slot := &c.slots[i]; slot.segment == s && slot.next == offset {
			return slot
		}
	}
	return nil
}

func (c *cursors) isCold(s *segment, offset int64) bool {
	from := c.recall(s, offset)
	return from != nil && from.cold
}

// remember notes that a read from an offset ended at a boundary.
func (c *cursors) remember(s *segment, offset int64, end boundary, recent bool) {
	cold := !recent && (c.isCold(s, offset) || c.missed.segment == s && c.missed.offset == offset)
	c.slots[c.oldest] = cursor{segment: s, boundary: end, cold: cold}
	c.oldest = (c.oldest + 1) % len(c.slots)
}

// isRecent reports whether a boundary is among the log's last, whose batches were written a moment ago.
func (l *Log) isRecent(s *segment, b boundary) bool {
	return s == l.active() && len(l.recent) > 0 && b.position >= l.recent[0].position
}
