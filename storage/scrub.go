package storage

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/volume"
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

// scrubProgress is how far the present pass over the log has come.
type scrubProgress struct {
	// segment is being checked, as far as point. Between segments it is nil, and
	// offset says where the pass goes on.
	segment *segment.Segment
	point   segment.Progress
	offset  int64
	// paced is set once the next step has reserved its share of the volume's scrub rate.
	paced    bool
	failures int
}

func (l *Log) scrubDue() int64 {
	if l.maintenanceJob != nil || l.swap != nil {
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
		p.segment, p.point, p.offset = s, s.Start(), s.Base
	}
	if !p.paced {
		p.paced = true
		l.schedule.scrubAt = l.folder.Volume.ReserveScrub(min(s.Size-p.point.Position, scrubStepBytes), l.now)
		if l.schedule.scrubAt > l.now {
			return nil
		}
	}
	t := &scrubTask{folder: l.folder.Folder, info: s.Info, point: p.point}
	for i := range t.pending {
		t.pending[i] = s.Indexes[i].Pending
	}
	return l.newJob(t, l.folder.Volume.Workers)
}

func (l *Log) endScrubPass() {
	l.scrub, l.schedule.scrubAt = scrubProgress{}, never
	if l.config.ScrubIntervalMs > 0 && l.size > 0 {
		l.schedule.scrubAt = after(l.now, min(l.config.ScrubIntervalMs, longestWait))
	}
}

// scrubTask checks the next few megabytes of a segment, and at its end the indexes.
type scrubTask struct {
	folder *volume.Folder
	info   segment.Info
	point  segment.Progress
	// pending is the unwritten end of the offset and time indexes. The transaction
	// index is only read, and checked, when the log is opened.
	pending [segment.TxnIndex][]byte
}

func (t *scrubTask) run() error {
	err := segment.Scan(t.folder, t.info.LogName(), &t.info, func(scan *segment.Scanner) error {
		scan.Progress = t.point
		for stop := scan.Position + scrubStepBytes; scan.More() && scan.Position < stop; t.point = scan.Progress {
			if _, err := scan.Take(); err != nil {
				return err
			}
		}
		if scan.More() {
			return nil
		}
		return scan.CheckEnd(&t.info)
	})
	for i := 0; i < len(t.pending) && err == nil && t.point.Position == t.info.Size; i++ {
		err = t.info.IndexSums[i].Verify(t.folder, t.info.IndexName(i), t.pending[i])
	}
	return err
}

func (t *scrubTask) finish(l *Log, err error) {
	p := &l.scrub
	l.maintenanceJob, p.paced = nil, false
	switch {
	case l.segments[l.find(t.info.Base)] != p.segment:
		// Retention has removed the segment meanwhile.
	case segment.AsDamage(err) != nil:
		l.fail(l.stopIfDamaged(err))
	case errors.Is(err, segment.ErrIndex):
		l.stopToRebuild(t.info.Base, err)
	case err != nil:
		l.folder.Warn("the scrub cannot read a segment", err)
		if t.point.Position > p.point.Position {
			p.failures = 0
		}
		p.point, l.schedule.scrubAt = t.point, l.now+scrubRetryMs
		l.scrubFailed(err)
	case t.point.Position < t.info.Size, t.info.Size < p.segment.Size && p.segment != l.active():
		p.point, p.failures = t.point, 0
	case p.segment == l.active():
		l.endScrubPass()
	default:
		*p = scrubProgress{offset: t.info.Next}
	}
}

// scrubFailed gives up on a file that keeps failing. A .log file then counts as damaged, and an index is rebuilt.
func (l *Log) scrubFailed(err error) {
	p, s := &l.scrub, l.scrub.segment
	path := l.folder.Path(s.LogName())
	inData := isFaultOf(path, err)
	if !inData && !isFaultOf(l.folder.Path(s.IndexName(segment.OffsetIndex)), err) && !isFaultOf(l.folder.Path(s.IndexName(segment.TimeIndex)), err) {
		return
	}
	p.failures++
	switch {
	case p.failures < scrubAttempts:
	case inData:
		l.fail(l.stopIfDamaged(&segment.Damage{File: path, Position: p.point.Position, Offset: p.point.Next, Reason: err.Error(), Unreadable: true, Segment: s.Base}))
	default:
		l.stopToRebuild(s.Base, err)
	}
}

// isFaultOf reports whether err is the disk's error for that file. A lack of descriptors
// or of memory does not count, since it is not the file's fault.
func isFaultOf(path string, err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Path == path && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM)
}
