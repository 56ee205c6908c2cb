package segment

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/troupe-mq/troupe/messages/batch"
)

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
