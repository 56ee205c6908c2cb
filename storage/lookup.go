package storage

import (
	"errors"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/segment"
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
		// The timestamp is first reached in the index interval that holds reached.Offset.
		reached, found := segment.TimeEntry{Offset: s.Base}, notFound
		var err error
		if timestamp >= 0 {
			_, reached, err = l.searchTimes(s, func(e segment.TimeEntry) bool { return e.Timestamp < timestamp })
		}
		if err != nil {
			return notFound, err
		}
		err = l.records(s, reached.Offset, limit, &timestamp, func(f Found) bool {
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
		// The segment's greatest timestamp may be outside the range. A lookup shows cheaply whether it also occurs inside.
		found, err := l.FindTime(s.MaxTimestamp, limit)
		if err != nil {
			return notFound, err
		}
		if found != notFound {
			greatest = max(greatest, s.MaxTimestamp)
			continue
		}
		// The time index gives the greatest timestamp up to some offset, unless the log starts inside the segment.
		known, _, err := l.searchTimes(s, func(e segment.TimeEntry) bool { return e.Offset < limit })
		if err != nil {
			return notFound, err
		}
		if s.Base < l.start {
			known = segment.TimeEntry{Timestamp: batch.NoTimestamp, Offset: l.start}
		}
		floor := max(known.Timestamp, greatest) + 1
		err = l.records(s, known.Offset, limit, &floor, func(f Found) bool {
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

// SkipGap returns the offset at which the next batch starts, if compaction has removed
// those at an offset. Otherwise it returns that offset.
func (l *Log) SkipGap(offset int64) (int64, error) {
	s := l.segments[l.find(offset)]
	if err := l.usable(); err != nil || !s.Gaps || offset < s.Base || offset >= s.Next {
		return offset, err
	}
	data, err := s.Acquire()
	if err != nil {
		return offset, l.stopIfDamaged(err)
	}
	defer data.Release()
	at, err := s.FindBoundary(data.File, offset, segment.NoLimit)
	if err != nil {
		return offset, l.stopIfDamaged(err)
	}
	scan := s.Scanner(data.File, at, 0)
	defer scan.Close()
	h, err := scan.Header()
	if err != nil {
		return offset, l.stopIfDamaged(err)
	}
	return max(offset, h.BaseOffset()), nil
}

// searchTimes stops the log if the time index is damaged, to have it rebuilt.
func (l *Log) searchTimes(s *segment.Segment, before func(segment.TimeEntry) bool) (last, next segment.TimeEntry, err error) {
	last, next, err = s.SearchTimes(before)
	if errors.Is(err, segment.ErrIndex) {
		l.stopToRebuild(s.Base, err)
	}
	return last, next, err
}

// records visits a segment's records whose timestamp is at least *floor, which visit may raise. It starts
// at the index interval that holds from and stops at limit, and decodes only the batches that have such a record.
func (l *Log) records(s *segment.Segment, from, limit int64, floor *int64, visit func(Found) bool) error {
	data, err := s.Acquire()
	if err != nil {
		return l.stopIfDamaged(err)
	}
	defer data.Release()
	scan := s.Scanner(data.File, s.Start().Boundary, segment.ShortRead)
	defer scan.Close()
	if err := s.Jump(&scan, max(from, l.start), segment.NoLimit); err != nil {
		return err
	}
	for more := true; more && scan.More() && scan.Next < limit; {
		// A batch that is passed over is checked too, since its timestamp may be what is damaged.
		b, err := scan.Take()
		if err == nil && b.LastOffset() >= l.start && b.MaxTimestamp() >= *floor {
			err = b.Each(func(r *batch.Record) bool {
				if r.Offset >= l.start && r.Offset < limit && r.Timestamp >= *floor {
					more = visit(Found{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch()})
				}
				return more
			})
		}
		if err != nil {
			return l.stopIfDamaged(err)
		}
	}
	return nil
}
