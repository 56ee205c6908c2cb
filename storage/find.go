package storage

import (
	"errors"
	"io"
	"io/fs"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Found is a record that a lookup by time has found. With no match, all fields are -1.
type Found struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

var notFound = Found{Offset: -1, Timestamp: -1, LeaderEpoch: -1}

// FindTime finds the first record below limit whose timestamp is at least the one given.
func (l *Log) FindTime(timestamp, limit int64) (Found, error) {
	if err := l.usable(); err != nil {
		return notFound, err
	}
	for _, s := range l.segments[l.find(l.start):] {
		if s.Size == 0 || s.MaxTimestamp < timestamp || s.Base >= limit {
			continue
		}
		if err := l.checkIndexes(s); err != nil {
			return notFound, err
		}
		from, err := s.timeBound(timestamp)
		if err != nil {
			return notFound, err
		}
		found := notFound
		err = l.records(s, max(from, l.start), limit, &timestamp, func(f Found) bool {
			found = f
			return false
		})
		if err != nil || found != notFound {
			return found, err
		}
	}
	return notFound, nil
}

// FindMaxTime finds the first record below limit with the greatest timestamp.
func (l *Log) FindMaxTime(limit int64) (Found, error) {
	if err := l.usable(); err != nil {
		return notFound, err
	}
	greatest := batch.NoTimestamp
	for _, s := range l.segments[l.find(l.start):] {
		if s.Base >= limit || s.MaxTimestamp <= greatest {
			continue
		}
		if s.Base >= l.start && s.MaxTimestampAt < limit {
			greatest = s.MaxTimestamp
			continue
		}
		// The segment's greatest may be outside the range. If it is in fact inside, that is quick to see.
		found, err := l.FindTime(s.MaxTimestamp, limit)
		if err != nil {
			return notFound, err
		}
		if found != notFound {
			greatest = max(greatest, s.MaxTimestamp)
			continue
		}
		from, floor, err := l.knownMaxTime(s, limit)
		if err != nil {
			return notFound, err
		}
		floor = max(floor, greatest) + 1
		err = l.records(s, from, limit, &floor, func(f Found) bool {
			floor = f.Timestamp + 1
			return true
		})
		if err != nil {
			return notFound, err
		}
		greatest = floor - 1
	}
	if greatest < 0 {
		return notFound, nil
	}
	return l.FindTime(greatest, limit)
}

// knownMaxTime gives an offset, and the greatest timestamp from the log's start
// to there, as far as the time index tells.
func (l *Log) knownMaxTime(s *segment, limit int64) (offset, timestamp int64, err error) {
	if err := l.checkIndexes(s); err != nil {
		return 0, 0, err
	}
	entries := s.times()
	defer entries.close()
	at := func(entry []byte) int64 { return s.Base + int64(be.Uint32(entry[8:])) }
	n, err := entries.search(func(entry []byte) bool { return at(entry) < limit })
	if err != nil || n == 0 || s.Base < l.start {
		return l.start, batch.NoTimestamp, tolerateLostIndex(err)
	}
	entry, err := entries.entry(n - 1)
	if err != nil {
		return 0, 0, err
	}
	return at(entry), int64(be.Uint64(entry)), nil
}

// SkipGap gives the offset at which the next batch starts, if compaction has removed
// those at an offset. Otherwise it gives that offset.
func (l *Log) SkipGap(offset int64) (int64, error) {
	s := l.segments[l.find(offset)]
	if err := l.usable(); err != nil || !s.Gaps || offset < s.Base || offset >= s.Next {
		return offset, err
	}
	file, err := s.data.acquire(vfs.ReadWrite)
	if err != nil {
		return offset, l.noticed(l.explainOpen(s, err))
	}
	defer s.data.release()
	at, err := l.seek(s, file, offset, never)
	if err != nil {
		return offset, l.noticed(err)
	}
	scan := newScanner(file, s.data.path, &s.segmentInfo, 0)
	defer scan.close()
	scan.position, scan.next = at.position, at.next
	h, err := scan.header()
	if err != nil {
		return offset, l.noticed(err)
	}
	return max(offset, h.BaseOffset()), nil
}

// checkIndexes stops the log, to have its indexes rebuilt, if a segment's are damaged. A lookup
// by time has no other way to tell that an entry has made it pass over records.
func (l *Log) checkIndexes(s *segment) (err error) {
	for i := 0; i < abortIndex && err == nil; i++ {
		err = l.folder.checkIndex(&s.segmentInfo, i, s.indexes[i].pending)
	}
	if errors.Is(err, errIndex) {
		l.suspect(s.Base)
		l.fail(err)
	}
	return err
}

func (s *segment) times() indexReader {
	return indexReader{index: &s.indexes[timeIndex], width: timeEntrySize, space: make([]byte, timeEntrySize)}
}

// timeBound gives an offset in the index interval in which a timestamp is first reached.
func (s *segment) timeBound(timestamp int64) (int64, error) {
	entries := s.times()
	defer entries.close()
	n, err := entries.search(func(entry []byte) bool { return int64(be.Uint64(entry)) < timestamp })
	if err != nil || timestamp < 0 {
		return s.Base, tolerateLostIndex(err)
	}
	reached := s.MaxTimestampAt
	if n < entries.count() {
		entry, err := entries.entry(n)
		if err != nil {
			return 0, err
		}
		reached = s.Base + int64(be.Uint32(entry[8:]))
	}
	offsets := indexReader{index: &s.indexes[offsetIndex], width: offsetEntrySize, space: entries.space}
	defer offsets.close()
	if n, err = offsets.search(func(entry []byte) bool { return s.Base+int64(be.Uint32(entry)) < reached }); err != nil || n == 0 {
		return s.Base, tolerateLostIndex(err)
	}
	entry, err := offsets.entry(n - 1)
	if err != nil {
		return 0, err
	}
	return s.Base + int64(be.Uint32(entry)) + 1, nil
}

// tolerateLostIndex drops the error of an index that was removed or cut short, which only costs time.
func tolerateLostIndex(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// records visits a segment's records between two offsets whose timestamp is at
// least floor, which visit may raise. It decodes only the batches that have one.
func (l *Log) records(s *segment, from, limit int64, floor *int64, visit func(Found) bool) error {
	file, err := s.data.acquire(vfs.ReadWrite)
	if err != nil {
		return l.noticed(l.explainOpen(s, err))
	}
	defer s.data.release()
	scan := newScanner(file, s.data.path, &s.segmentInfo, shortRead)
	defer scan.close()
	if err := s.jump(&scan, from, never); err != nil {
		return err
	}
	for more := true; more && scan.more() && scan.next < limit; {
		// A batch that is passed over is checked too, since its timestamp may be what is damaged.
		b, err := scan.take()
		if err == nil && b.LastOffset() >= from && b.MaxTimestamp() >= *floor {
			err = b.Each(func(r *batch.Record) bool {
				if r.Offset >= from && r.Offset < limit && r.Timestamp >= *floor {
					more = visit(Found{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()})
				}
				return more
			})
		}
		if err != nil {
			return l.noticed(err)
		}
	}
	return nil
}
