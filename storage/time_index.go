package storage

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/troupe-mq/troupe/messages/batch"
)

// timeBlockBytes is the unit in which a lookup checks the time index.
const timeBlockBytes = 256 * timeEntrySize

// timeEntry says that a greatest timestamp is first reached in the batch that ends at an offset.
type timeEntry struct{ timestamp, offset int64 }

// searchTimes gives the last entry of the time index for which before holds, and the next. The
// segment's start and its greatest timestamp stand in for those that do not exist.
//
// If the index is damaged there, it stops the log to have the index rebuilt. A lookup has
// no other way to tell that an entry has made it pass over records.
func (l *Log) searchTimes(s *segment, before func(timeEntry) bool) (last, next timeEntry, err error) {
	entries := indexReader{index: &s.indexes[timeIndex], width: timeEntrySize, space: make([]byte, timeBlockBytes)}
	defer entries.close()
	decode := func(entry []byte) timeEntry {
		return timeEntry{int64(be.Uint64(entry)), s.Base + int64(be.Uint32(entry[8:]))}
	}
	read := func(i int64, into *timeEntry) error {
		if i < 0 || i == entries.count() {
			return nil
		}
		entry, err := entries.entry(i)
		if err == nil {
			*into = decode(entry)
		}
		return err
	}
	last, next = timeEntry{batch.NoTimestamp, s.Base}, timeEntry{s.MaxTimestamp, s.MaxTimestampAt}
	n, err := entries.search(func(entry []byte) bool { return before(decode(entry)) })
	if err == nil {
		// The search has compared both, so if they are sound it was not misled.
		err = errors.Join(read(n-1, &last), read(n, &next), s.checkTimes(&entries, max(n-1, 0)*timeEntrySize, (n+1)*timeEntrySize))
	}
	if errors.Is(err, errIndex) || err != nil && tolerateLostIndex(err) == nil {
		err = fmt.Errorf("%s: %w", entries.file.path, errIndex)
		l.suspect(s.Base)
		l.fail(err)
	}
	return last, next, err
}

// checkTimes checks the blocks of the time index that hold a range of its bytes. A block whose
// sum is not yet known is checked by reading on to the end, so only the first lookup reads all.
func (s *segment) checkTimes(entries *indexReader, from, to int64) error {
	known, sum := s.timeSums, uint32(0)
	i := min(int(from/timeBlockBytes), len(known))
	if i > 0 {
		sum = known[i-1]
	}
	for at := int64(i) * timeBlockBytes; at < entries.size(); i, at = i+1, at+timeBlockBytes {
		block, err := entries.bytes(at, min(timeBlockBytes, entries.size()-at))
		if err != nil {
			return err
		}
		sum = crc32.Update(sum, castagnoli, block)
		switch {
		case len(block) < timeBlockBytes:
		case i == len(known):
			known = append(known, sum)
		case sum != known[i]:
			return errIndex
		case at+timeBlockBytes >= to:
			return nil
		}
	}
	if sum != s.Indexes[timeIndex].CRC {
		return errIndex
	}
	s.timeSums = known
	return nil
}
