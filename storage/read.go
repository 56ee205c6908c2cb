package storage

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"sort"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Slice is the result of a read.
type Slice struct {
	// Lease is nil if there is nothing to read. The receiver must release it.
	Lease messages.Lease
	// NextOffset is where the next read goes on.
	NextOffset int64
	// More says that the size bound or the end of a segment held batches back.
	More bool
	// Load is set, and nothing else, if the read would have waited for the disk.
	// The receiver must call it once, on any goroutine, and may then try again.
	Load func()
	// Check is set, and nothing else, if the read has found the batches, and checking
	// them would have taken long or waited for the disk. The receiver must run it.
	Check *Check
}

// Query asks for whole batches of one segment, from the first that ends at or after Offset.
type Query struct {
	// The batches all end below Limit.
	Offset, Limit int64
	// MaxBytes bounds them together, except that AtLeastOne allows a first batch of any size.
	MaxBytes   int
	AtLeastOne bool
	// Fresh says that they were appended a moment ago, and need no check.
	Fresh bool
	// NoWait leaves slow work to [Slice.Load] or [Slice.Check].
	NoWait bool
	// NoLoad waits for the few reads that find the batches, in spite of NoWait.
	NoLoad bool
	// Now tells whether the last check of a whole segment still holds.
	Now int64
}

// Serve gives the batches that are asked for, checked unless they are fresh.
func (l *Log) Serve(q Query) (Slice, error) {
	offset, limit := q.Offset, min(q.Limit, l.end())
	if err := l.usable(); err != nil {
		return Slice{}, err
	}
	if offset < l.start || offset > l.end() {
		return Slice{}, ErrOutOfRange
	}
	if offset >= limit {
		return Slice{NextOffset: offset}, nil
	}
	s := l.segments[l.find(offset)]
	file, err := s.data.acquire(vfs.ReadWrite)
	if err != nil {
		return Slice{}, l.noticed(l.explainOpen(s, err))
	}
	var source io.ReaderAt = file
	if q.NoWait && !q.NoLoad && s.data.cache.loads.Load() < maxLoads {
		l.cachedFile.File, source = file, &l.cachedFile
	}
	e := extent{segment: s, offset: offset, at: q.Now}
	e.from, e.to, err = l.span(s, source, offset, limit, int64(min(max(q.MaxBytes, 0), math.MaxInt32)), q.AtLeastOne)
	if f := &l.cachedFile; errors.Is(err, vfs.ErrNotCached) {
		l.cursors.missed.segment, l.cursors.missed.offset = s, offset
		return Slice{Load: l.folder.loader(&s.data, file, f.position, f.position+int64(f.size))}, nil
	}
	found, cold := e.to.position > e.from.position, l.cursors.isCold(s, offset)
	if err == nil && found && (cold || !q.Fresh) {
		e.whole = e.needsWholeCheck()
		if q.NoWait && (cold || e.checkedBytes() > inlineCheckBytes) {
			return Slice{Check: l.newCheck(e, file)}, nil
		}
		err = e.verify(source, &s.segmentInfo, l.epochs, func() {})
		if errors.Is(err, vfs.ErrNotCached) {
			l.cursors.missed.segment, l.cursors.missed.offset = s, offset
			return Slice{Check: l.newCheck(e, file)}, nil
		}
	}
	if err != nil || !found {
		s.data.release()
		return Slice{NextOffset: offset, More: err == nil && !q.AtLeastOne}, l.readFailed(&e, err)
	}
	return l.lease(&e, file, limit)
}

// lease takes over the caller's use of the segment's file.
func (l *Log) lease(e *extent, file vfs.File, limit int64) (Slice, error) {
	l.served(e)
	l.cursors.remember(e.segment, e.offset, e.to, l.isRecent(e.segment, e.to))
	lease, err := newLease(&e.segment.data, file, e.from.position, int(e.to.position-e.from.position))
	return Slice{Lease: lease, NextOffset: e.to.next, More: e.to.next < limit}, err
}

func (l *Log) explainOpen(s *segment, err error) error {
	if s.Size > 0 && errors.Is(err, fs.ErrNotExist) {
		return missingSegment(l.folder, s.Base)
	}
	return err
}

func (l *Log) span(s *segment, file io.ReaderAt, offset, limit, maxBytes int64, atLeastOne bool) (from, to boundary, err error) {
	if c := l.cursors.recall(s, offset); c != nil {
		from = c.boundary
	} else if from, err = l.seek(s, file, offset, never); err != nil {
		return from, to, err
	}
	to, err = l.seek(s, file, limit, from.position+maxBytes)
	if err != nil || to.position > from.position || !atLeastOne {
		return from, to, err
	}
	scan := newScanner(file, s.data.path, &s.segmentInfo, 0)
	defer scan.close()
	scan.position, scan.next = from.position, from.next
	h, err := scan.header()
	switch {
	case err != nil:
	case h.NextOffset() <= limit:
		to = boundary{next: h.NextOffset(), position: from.position + int64(h.Size())}
	case s.Gaps && h.NextOffset() > s.Next:
		err = scan.disorder("the batch ends after its segment")
	default:
		// A damaged header could put the batch beyond the limit, and its reader would wait for ever.
		_, err = scan.whole(h)
	}
	return from, to, err
}

// seek finds the last boundary of a segment that is beyond neither an offset nor a position.
func (l *Log) seek(s *segment, file io.ReaderAt, offset, position int64) (boundary, error) {
	within := func(b boundary) bool { return b.next <= offset && b.position <= position }
	if end := (boundary{next: s.Next, position: s.Size}); within(end) {
		return end, nil
	}
	if offset <= s.Base {
		return boundary{next: s.Base}, nil
	}
	if recent := l.recent; s == l.active() && len(recent) > 0 && within(recent[0]) {
		return recent[sort.Search(len(recent), func(i int) bool { return !within(recent[i]) })-1], nil
	}
	scan := newScanner(file, s.data.path, &s.segmentInfo, shortRead)
	defer scan.close()
	if err := s.jump(&scan, offset, position); err != nil {
		return boundary{}, err
	}
	for {
		h, err := scan.header()
		if err != nil {
			return boundary{}, err
		}
		if !within(boundary{next: h.NextOffset(), position: scan.position + int64(h.Size())}) {
			return boundary{next: scan.next, position: scan.position}, nil
		}
		// Where there are gaps, the next header does not show that this one's end is wrong.
		if s.Gaps && position == never {
			if h, err = scan.whole(h); err != nil {
				return boundary{}, err
			}
		}
		scan.pass(h)
	}
}

// indexRetries is how many entries of a damaged index are tried before a scan from the start.
const indexRetries = 8

// jump moves a scanner to the last indexed batch that ends below offset and does
// not start beyond position. It trusts no entry that the batch does not confirm.
func (s *segment) jump(scan *scanner, offset, position int64) error {
	entries := indexReader{index: &s.indexes[offsetIndex], width: offsetEntrySize, space: scan.pooled[longRead-offsetEntrySize:]}
	defer entries.close()
	decode := func(entry []byte) (lastOffset, at int64) {
		return s.Base + int64(be.Uint32(entry)), int64(be.Uint32(entry[4:]))
	}
	before := func(entry []byte) bool {
		lastOffset, at := decode(entry)
		return lastOffset < offset && at <= position
	}
	n, err := entries.search(before)
	for i := n - 1; err == nil && i >= max(n-indexRetries, 0); i-- {
		var entry []byte
		if entry, err = entries.entry(i); err != nil {
			break
		}
		if lastOffset, at := decode(entry); before(entry) {
			if landed, err := scan.land(at, lastOffset); landed || err != nil {
				return err
			}
		}
	}
	return tolerateLostIndex(err)
}
