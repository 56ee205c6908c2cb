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
		from, err := l.timeBound(s, timestamp)
		if err != nil {
			return notFound, err
		}
		found := notFound
		err = l.records(s, from, limit, &timestamp, func(f Found) bool {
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
	last, _, err := l.searchTimes(s, func(e timeEntry) bool { return e.offset < limit })
	if s.Base < l.start {
		return l.start, batch.NoTimestamp, err
	}
	return last.offset, last.timestamp, err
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

// timeBound gives an offset in the index interval in which a timestamp is first reached.
func (l *Log) timeBound(s *segment, timestamp int64) (int64, error) {
	if timestamp < 0 {
		return s.Base, nil
	}
	_, reached, err := l.searchTimes(s, func(e timeEntry) bool { return e.timestamp < timestamp })
	return reached.offset, err
}

// tolerateLostIndex drops the error of an index that was removed or cut short, which only costs time.
func tolerateLostIndex(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// records visits a segment's records, from the index interval that holds an offset up to limit, whose
// timestamp is at least floor, which visit may raise. It decodes only the batches that have one.
func (l *Log) records(s *segment, from, limit int64, floor *int64, visit func(Found) bool) error {
	file, err := s.data.acquire(vfs.ReadWrite)
	if err != nil {
		return l.noticed(l.explainOpen(s, err))
	}
	defer s.data.release()
	scan := newScanner(file, s.data.path, &s.segmentInfo, shortRead)
	defer scan.close()
	if err := s.jump(&scan, max(from, l.start), never); err != nil {
		return err
	}
	for more := true; more && scan.more() && scan.next < limit; {
		// A batch that is passed over is checked too, since its timestamp may be what is damaged.
		b, err := scan.take()
		if err == nil && b.LastOffset() >= l.start && b.MaxTimestamp() >= *floor {
			err = b.Each(func(r *batch.Record) bool {
				if r.Offset >= l.start && r.Offset < limit && r.Timestamp >= *floor {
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
