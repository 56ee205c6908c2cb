package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sort"

	"github.com/troupe-mq/troupe/messages/batch"
)

// NoLimit is a position beyond every segment.
const NoLimit = math.MaxInt64

// indexRetries is how many entries of a damaged offset index are tried before a scan from the start.
const indexRetries = 8

// Scanner returns a scanner that starts at a boundary. The caller must hold the segment's handle,
// through which file reads, and must close the scanner.
func (s *Segment) Scanner(file io.ReaderAt, from Boundary, readAhead int) Scanner {
	scan := NewScanner(file, s.data.Path, &s.Info, readAhead)
	scan.Boundary = from
	return scan
}

// FindBoundary returns the last boundary that is beyond neither an offset nor a position.
func (s *Segment) FindBoundary(file io.ReaderAt, offset, position int64) (Boundary, error) {
	within := func(b Boundary) bool { return b.Next <= offset && b.Position <= position }
	switch recent := s.Recent; {
	case within(s.End()):
		return s.End(), nil
	case offset <= s.Base:
		return Boundary{Next: s.Base}, nil
	case len(recent) > 0 && within(recent[0]):
		return recent[sort.Search(len(recent), func(i int) bool { return !within(recent[i]) })-1], nil
	}
	scan := s.Scanner(file, Boundary{Next: s.Base}, ShortRead)
	defer scan.Close()
	err := s.Jump(&scan, offset, position)
	for err == nil {
		var h batch.Batch
		h, err = scan.Header()
		if err != nil || !within(scan.After(h)) {
			break
		}
		// In a segment with gaps, the next header cannot show that this batch's last offset is wrong. Its CRC can.
		if s.Gaps && position == NoLimit {
			h, err = scan.Verify(h)
		}
		if err == nil {
			scan.Skip(h)
		}
	}
	return scan.Boundary, err
}

// Jump uses the offset index to move a scanner to the last indexed batch that ends below offset and
// does not start beyond position. It trusts an entry only if the batch at that position confirms it.
// An index that is lost is no error, since the scan then merely takes longer.
func (s *Segment) Jump(scan *Scanner, offset, position int64) error {
	entries := indexReader{segment: s, kind: OffsetIndex, buffer: scan.pooled[LongRead-offsetEntrySize:]}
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
			if moved, err := scan.tryPosition(at, lastOffset); moved || err != nil {
				return err
			}
		}
	}
	if isLostIndex(err) {
		return nil
	}
	return err
}

// EndOfBatch returns the boundary after the batch at from, or from itself if that batch does not end below limit.
func (s *Segment) EndOfBatch(file io.ReaderAt, from Boundary, limit int64) (Boundary, error) {
	scan := s.Scanner(file, from, 0)
	defer scan.Close()
	h, err := scan.Header()
	switch {
	case err != nil:
	case h.NextOffset() <= limit:
		return from.After(h), nil
	case s.Gaps && h.NextOffset() > s.Next:
		err = scan.OrderDamage("the batch ends after its segment")
	default:
		// A damaged header could put the batch beyond the limit, and its reader would wait for ever.
		_, err = scan.Verify(h)
	}
	return from, err
}

// timeBlockBytes is the unit in which a lookup checks the time index.
const timeBlockBytes = 256 * timeEntrySize

// TimeEntry says that a greatest timestamp is first reached in the batch that ends at an offset.
type TimeEntry struct{ Timestamp, Offset int64 }

// SearchTimes returns the last entry of the time index for which before holds, and the next. The
// segment's start and its greatest timestamp stand in for those that do not exist.
//
// The error matches [ErrIndex] if the index is damaged there. Its checksum is the only way
// to tell that a wrong entry has made a lookup skip records.
func (s *Segment) SearchTimes(before func(TimeEntry) bool) (last, next TimeEntry, err error) {
	entries := indexReader{segment: s, kind: TimeIndex, buffer: make([]byte, timeBlockBytes)}
	defer entries.close()
	decode := func(entry []byte) TimeEntry {
		return TimeEntry{int64(be.Uint64(entry)), s.Base + int64(be.Uint32(entry[8:]))}
	}
	read := func(i int64, into *TimeEntry) error {
		if i < 0 || i == entries.count() {
			return nil
		}
		entry, err := entries.entry(i)
		if err == nil {
			*into = decode(entry)
		}
		return err
	}
	last, next = TimeEntry{batch.NoTimestamp, s.Base}, TimeEntry{s.MaxTimestamp, s.MaxTimestampAt}
	n, err := entries.search(func(entry []byte) bool { return before(decode(entry)) })
	if err == nil {
		// The search has compared both entries, so if both are intact, its result is right.
		err = errors.Join(read(n-1, &last), read(n, &next), s.checkTimes(&entries, max(n-1, 0)*timeEntrySize, (n+1)*timeEntrySize))
	}
	if errors.Is(err, ErrIndex) || isLostIndex(err) {
		err = fmt.Errorf("%s: %w", s.folder.Path(s.IndexName(TimeIndex)), ErrIndex)
	}
	return last, next, err
}

// checkTimes checks the blocks of the time index that hold a range of its bytes. A block whose
// sum is not yet known is checked by reading on to the end, so only the first lookup reads all.
func (s *Segment) checkTimes(entries *indexReader, from, to int64) error {
	known, sum, size := s.timeSums, uint32(0), s.IndexSums[TimeIndex].Size
	i := min(int(from/timeBlockBytes), len(known))
	if i > 0 {
		sum = known[i-1]
	}
	for at := int64(i) * timeBlockBytes; at < size; i, at = i+1, at+timeBlockBytes {
		block, err := entries.bytes(at, min(timeBlockBytes, size-at))
		if err != nil {
			return err
		}
		sum = crc32.Update(sum, castagnoli, block)
		switch {
		case len(block) < timeBlockBytes:
		case i == len(known):
			known = append(known, sum)
		case sum != known[i]:
			return ErrIndex
		case at+timeBlockBytes >= to:
			return nil
		}
	}
	if sum != s.IndexSums[TimeIndex].CRC {
		return ErrIndex
	}
	s.timeSums = known
	return nil
}
