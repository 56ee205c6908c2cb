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
	// Load is set, and nothing else, if [Log.ReadCached] would have waited for the disk.
	// The receiver must call it once, on any goroutine, and may then try again.
	Load func()
}

// Read gives whole batches of one segment, from the first that ends at or after
// offset. They all end below limit, and together fit maxBytes, except that
// atLeastOne allows a first batch of any size.
func (l *Log) Read(offset, limit int64, maxBytes int, atLeastOne bool) (Slice, error) {
	return l.read(offset, limit, maxBytes, atLeastOne, false)
}

// ReadCached is Read, but leaves the wait for the disk to [Slice.Load] if it can.
func (l *Log) ReadCached(offset, limit int64, maxBytes int, atLeastOne bool) (Slice, error) {
	return l.read(offset, limit, maxBytes, atLeastOne, true)
}

func (l *Log) read(offset, limit int64, maxBytes int, atLeastOne, cached bool) (Slice, error) {
	if err := l.usable(); err != nil {
		return Slice{}, err
	}
	if offset < l.start || offset > l.end() {
		return Slice{}, ErrOutOfRange
	}
	if limit = min(limit, l.end()); offset >= limit {
		return Slice{NextOffset: offset}, nil
	}
	s := l.segments[l.find(offset)]
	file, err := s.data.acquire(vfs.ReadWrite)
	if err != nil {
		return Slice{}, l.noticed(l.explainOpen(s, err))
	}
	most := int64(min(max(maxBytes, 0), math.MaxInt32))
	var source io.ReaderAt = file
	if cached && s.data.cache.loads.Load() < maxLoads {
		l.cachedFile.File, source = file, &l.cachedFile
		if c := l.cursors.recall(s, offset); c != nil && c.cold && !c.loading && most > 0 {
			c.loading = true
			return Slice{Load: l.folder.loader(&s.data, file, c.position, min(c.position+most+shortRead, s.Size))}, nil
		}
	}
	from, to, err := l.span(s, source, offset, limit, most, atLeastOne)
	if f := &l.cachedFile; errors.Is(err, vfs.ErrNotCached) {
		l.cursors.missed.segment, l.cursors.missed.offset = s, offset
		return Slice{Load: l.folder.loader(&s.data, file, f.position, f.position+int64(f.size))}, nil
	}
	if err != nil || to.position <= from.position {
		s.data.release()
		return Slice{NextOffset: offset, More: err == nil && !atLeastOne}, l.noticed(err)
	}
	l.cursors.remember(s, offset, to, l.isRecent(s, to))
	lease, err := newLease(&s.data, file, from.position, int(to.position-from.position))
	return Slice{Lease: lease, NextOffset: to.next, More: to.next < limit}, err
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
	if to, err = l.seek(s, file, limit, from.position+maxBytes); err != nil || to.position > from.position || !atLeastOne {
		return from, to, err
	}
	scan := newScanner(file, s.data.path, &s.segmentInfo, 0)
	defer scan.close()
	scan.position, scan.next = from.position, from.next
	h, err := scan.header()
	if err == nil && h.NextOffset() <= limit {
		to = boundary{next: h.NextOffset(), position: from.position + int64(h.Size())}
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
