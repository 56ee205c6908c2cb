package history

import (
	"maps"
	"slices"
)

// Isolation is a consumer's isolation.level.
type Isolation uint8

// The isolation levels.
const (
	ReadUncommitted Isolation = iota
	ReadCommitted
)

// Reader is one consumer's unbroken pass over a partition. A seek, a reset or a
// new assignment starts a new Reader.
type Reader struct {
	p         *Partition
	name      string
	isolation Isolation
	opened    Moment
	next      int64 // -1 until the first record, if the start is not known
}

// gap is a range of offsets that a reader skipped. Markers, aborted records and compaction make legitimate
// gaps, so gaps are checked at the end of the run.
type gap struct {
	reader   *Reader
	from, to int64
}

// Reader starts a pass at an offset, or at the first record polled if from is -1.
func (p *Partition) Reader(name string, isolation Isolation, from int64) *Reader {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	return &Reader{p: p, name: name, isolation: isolation, opened: p.h.tick(), next: from}
}

// Poll records what the consumer handed to its application, in that order.
func (r *Reader) Poll(records ...Record) {
	p, h := r.p, r.p.h
	h.mu.Lock()
	defer h.mu.Unlock()
	h.report.Polled += len(records)
	for _, record := range records {
		switch {
		case record.Offset < r.next:
			h.flag(p.excusesAt(r.opened), BackwardPoll, p.name, "%s was at offset %d and got %d", r.name, r.next, record.Offset)
		case record.Offset > r.next && r.next >= 0:
			p.gaps = append(p.gaps, gap{r, r.next, record.Offset})
		}
		r.next = record.Offset + 1
		if w := p.observe(record); w != nil {
			w.flags |= polled
			if r.isolation == ReadCommitted {
				h.expose(w)
			}
		}
	}
}

func (p *Partition) checkGaps() {
	if len(p.gaps) == 0 {
		return
	}
	pages := slices.Sorted(maps.Keys(p.values))
	for _, g := range p.gaps {
		if r, found := p.firstSkipped(g, pages); found {
			p.h.flag(p.excusesAt(g.reader.opened) || p.excuses(r.Value), SkippedPoll, p.name,
				"%s went from offset %d to %d, past value %d at %d", g.reader.name, g.from, g.to, r.Value, r.Offset)
		}
	}
}

// firstSkipped finds a record in the gap that its reader should have been given.
func (p *Partition) firstSkipped(g gap, pages []int64) (Record, bool) {
	first, _ := slices.BinarySearch(pages, g.from/pageSize)
	for _, page := range pages[first:] {
		base := page * pageSize
		if base >= g.to {
			break
		}
		for offset := max(base, g.from); offset < min(base+pageSize, g.to); offset++ {
			v := p.values[page][offset-base]
			if v == 0 {
				continue
			}
			committed := p.h.committed(&p.h.writes[v])
			if p.Compacted && (!committed || p.superseded(v, offset)) {
				continue
			}
			if committed || g.reader.isolation == ReadUncommitted {
				return Record{offset, v}, true
			}
		}
	}
	return Record{}, false
}
