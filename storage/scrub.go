package storage

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	scrubStepBytes = 4 << 20
	// firstScrubMs bounds the wait for the first pass, or a broker that restarts
	// often would never make one.
	firstScrubMs = 60 * minute
	// A place that cannot be read in scrubAttempts tries, scrubRetryMs apart, is damage.
	scrubAttempts = 3
	scrubRetryMs  = 10_000
)

// errIndex is a fault that opening the log again repairs.
var errIndex = errors.New("the index does not match its checksum, and is rebuilt when the log is next opened")

// scrubProgress is how far the present pass over the log has come.
type scrubProgress struct {
	// segment is being checked, as far as point. Between segments it is nil, and
	// offset says where the pass goes on.
	segment *segment
	point   scanPoint
	offset  int64
	// paced is set once the next step has its turn among all logs.
	paced    bool
	failures int
}

func (l *Log) scheduleScrub() {
	if interval := l.config.ScrubIntervalMs; l.schedule.scrubAt == never && interval > 0 && l.size > 0 {
		wait := min(interval, firstScrubMs)
		l.schedule.scrubAt = l.now + wait - l.folder.spread%(wait/2+1)
	}
}

func (l *Log) scrubDue() int64 {
	if l.tending != nil || l.swap != nil {
		return never
	}
	return l.schedule.scrubAt
}

func (l *Log) planScrub() *Job {
	p := &l.scrub
	s := l.segments[l.find(p.offset)]
	if s.Size == 0 {
		l.endScrubPass()
		return nil
	}
	if p.segment != s {
		p.segment, p.point, p.offset = s, s.firstPoint(), s.Base
	}
	if !p.paced {
		p.paced = true
		l.schedule.scrubAt = l.folder.store.reserveScrub(min(s.Size-p.point.position, scrubStepBytes), l.now)
		if l.schedule.scrubAt > l.now {
			return nil
		}
	}
	t := &scrubTask{folder: l.folder, info: s.segmentInfo, point: p.point}
	for i := range t.pending {
		t.pending[i] = s.indexes[i].pending
	}
	return l.newJob(t)
}

func (l *Log) endScrubPass() {
	l.scrub, l.schedule.scrubAt = scrubProgress{}, never
	if l.config.ScrubIntervalMs > 0 && l.size > 0 {
		l.schedule.scrubAt = after(l.now, min(l.config.ScrubIntervalMs, longestWait))
	}
}

// scrubTask checks the next few megabytes of a segment, and at its end the indexes.
type scrubTask struct {
	folder *folder
	info   segmentInfo
	point  scanPoint
	// pending is the unwritten end of the offset and time indexes. The transaction
	// index is only read, and checked, when the log is opened.
	pending [abortIndex][]byte
}

func (t *scrubTask) run() error {
	err := t.folder.scan(&t.info, func(scan *scanner) error {
		scan.scanPoint = t.point
		for stop := scan.position + scrubStepBytes; scan.more() && scan.position < stop; t.point = scan.scanPoint {
			if _, err := scan.take(); err != nil {
				return err
			}
		}
		if scan.more() {
			return nil
		}
		return scan.matches(&t.info)
	})
	for i := 0; i < len(t.pending) && err == nil && t.point.position == t.info.Size; i++ {
		err = t.folder.checkIndex(&t.info, i, t.pending[i])
	}
	return err
}

// checkIndex compares an index's file, followed by its unwritten end, with its sum.
func (f *folder) checkIndex(info *segmentInfo, i int, pending []byte) error {
	want, name := info.Indexes[i], info.name(indexSuffixes[i])
	sum := crc32.New(castagnoli)
	if written := want.Size - int64(len(pending)); written > 0 {
		err := f.with(name, vfs.ReadOnly, func(file vfs.File) error {
			_, err := io.CopyBuffer(sum, io.NewSectionReader(file, 0, written), make([]byte, min(written, 32<<10)))
			return err
		})
		if tolerateLostIndex(err) != nil {
			return err
		}
	}
	if crc32.Update(sum.Sum32(), castagnoli, pending) != want.CRC {
		return fmt.Errorf("%s: %w", f.path(name), errIndex)
	}
	return nil
}

func (t *scrubTask) finish(l *Log, err error) {
	p := &l.scrub
	l.tending, p.paced = nil, false
	switch {
	case l.segments[l.find(t.info.Base)] != p.segment:
		// Retention has removed the segment meanwhile.
	case asDamage(err) != nil:
		l.fail(l.noticed(err))
	case errors.Is(err, errIndex):
		l.suspect(t.info.Base)
		l.fail(err)
	case err != nil:
		l.folder.warn("the scrub cannot read a segment", err)
		if t.point.position > p.point.position {
			p.failures = 0
		}
		p.point, l.schedule.scrubAt = t.point, l.now+scrubRetryMs
		l.scrubFailed(err)
	case t.point.position < t.info.Size:
		p.point, p.failures = t.point, 0
	case p.segment == l.active():
		l.endScrubPass()
	case t.info.Size < p.segment.Size:
		p.point, p.failures = t.point, 0
	default:
		*p = scrubProgress{offset: t.info.Next}
	}
}

// scrubFailed gives up on a file that keeps failing. A segment's is damage, and an index is rebuilt.
func (l *Log) scrubFailed(err error) {
	p, s := &l.scrub, l.scrub.segment
	inData := isFaultOf(s.data.path, err)
	if !inData && !isFaultOf(s.indexes[offsetIndex].file.path, err) && !isFaultOf(s.indexes[timeIndex].file.path, err) {
		return
	}
	p.failures++
	switch {
	case p.failures < scrubAttempts:
	case inData:
		l.fail(l.noticed(&Damage{File: s.data.path, Position: p.point.position, Offset: p.point.next, Reason: err.Error(), Unreadable: true, segment: s.Base}))
	default:
		l.suspect(s.Base)
		l.fail(err)
	}
}

// scan reads a segment outside the cache of open files.
func (f *folder) scan(info *segmentInfo, use func(*scanner) error) error {
	name, opened := info.name(logSuffix), false
	err := f.with(name, vfs.ReadOnly, func(file vfs.File) error {
		opened = true
		scan := newScanner(file, f.path(name), info, politeIO)
		defer scan.close()
		return use(&scan)
	})
	if !opened && errors.Is(err, fs.ErrNotExist) {
		return missingSegment(f, info.Base)
	}
	return err
}
