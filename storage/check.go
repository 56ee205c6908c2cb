package storage

import (
	"io"
	"slices"

	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	// inlineCheckBytes is the most that the owner checks itself. That takes less time
	// than handing the work to another goroutine.
	inlineCheckBytes = 64 << 10
	// wholeCheckBytes is the largest segment with gaps that is checked whole when a
	// reader enters it. A larger one would hold up the other partitions of the fetch.
	wholeCheckBytes = 16 << 20
	// wholeCheckMs is how long such a check holds good.
	wholeCheckMs = minute
	// maxChecks bounds the checks that run at once, in all logs.
	maxChecks = 64
)

// Check is a read whose batches have yet to be checked. Call Run once, on any
// goroutine, and then give it to [Log.ServeChecked].
type Check struct {
	extent
	folder *folder
	file   vfs.File
	// info and epochs say what the batches should be.
	info   segmentInfo
	epochs epochs
	err    error
}

// extent is the batches that answer a read from an offset.
type extent struct {
	segment  *segment
	offset   int64
	from, to boundary
	// whole says that all of the segment is checked with them.
	whole bool
	// at is the time of the read.
	at int64
}

// needsWholeCheck reports whether a reader enters a segment with gaps that was not checked lately. There
// an offset can change and still be in order. Only the sum of all the headers shows that.
func (e *extent) needsWholeCheck() bool {
	s := e.segment
	lately := e.at < s.checkedUntil && e.at >= s.checkedUntil-wholeCheckMs
	return s.Gaps && e.from.position == 0 && s.Size <= wholeCheckBytes && !lately
}

// checkedRange gives what must be checked before the extent is served.
func (e *extent) checkedRange(info *segmentInfo) (from, to boundary) {
	if e.whole {
		return boundary{next: info.Base}, boundary{next: info.Next, position: info.Size}
	}
	return e.from, e.to
}

func (e *extent) checkedBytes() int64 {
	from, to := e.checkedRange(&e.segment.segmentInfo)
	return to.position - from.position
}

// verify checks each batch's CRC, and its length, offset and leader epoch, which no CRC covers.
func (e *extent) verify(file io.ReaderAt, info *segmentInfo, known epochs, betweenBatches func()) error {
	from, to := e.checkedRange(info)
	scan := newScanner(file, e.segment.data.path, info, int(min(to.position-from.position, politeIO)))
	defer scan.close()
	scan.position, scan.next = from.position, from.next
	for scan.position < to.position {
		b, err := scan.header()
		if err != nil {
			return err
		}
		if int64(b.Size()) > to.position-scan.position {
			return scan.damage("the batch runs into the next one")
		}
		if b, err = scan.whole(b); err != nil {
			return err
		}
		// The epochs of what lies before the log's start may be forgotten.
		if epoch := known.at(b.LastOffset()); epoch >= 0 {
			if err := scan.epochWithin(b, epoch, epoch); err != nil {
				return err
			}
		}
		scan.pass(b)
		betweenBatches()
	}
	switch {
	case from.position == 0 && to.position == info.Size:
		return scan.matches(info)
	case scan.next > to.next, scan.next < to.next && (!info.Gaps || to.position == info.Size):
		return scan.disorder("an offset before this position has changed")
	}
	return nil
}

// newCheck takes over the caller's use of the segment's file.
func (l *Log) newCheck(e extent, file vfs.File) *Check {
	return &Check{extent: e, folder: l.folder, file: file, info: e.segment.segmentInfo, epochs: slices.Clone(l.epochs), err: errUnfinished}
}

// Run checks the batches, which also brings them into the page cache.
func (c *Check) Run() {
	c.folder.store.checks <- struct{}{}
	defer func() { <-c.folder.store.checks }()
	defer c.segment.data.release()
	var courtesy vfs.Courtesy
	batches := 0
	c.err = c.verify(c.file, &c.info, c.epochs, func() {
		batches++
		if batches%32 == 0 {
			courtesy.Offer(c.folder.disk)
		}
	})
}

// Holds reports whether the checked batches are still part of the log. A cut, retention
// or compaction may have taken their segment since.
func (l *Log) Holds(c *Check) bool { return l.segments[l.find(c.offset)] == c.segment }

// ServeChecked ends the read that gave a check. The check has run, and the log [Log.Holds] it.
func (l *Log) ServeChecked(c *Check, limit int64) (Slice, error) {
	if err := l.usable(); err != nil {
		return Slice{}, err
	}
	if c.err != nil {
		return Slice{}, l.readFailed(&c.extent, c.err)
	}
	file, err := c.segment.data.acquire(vfs.ReadWrite)
	if err != nil {
		return Slice{}, l.noticed(l.explainOpen(c.segment, err))
	}
	return l.lease(&c.extent, file, limit)
}

// readFailures is a run of reads of one segment to which the disk gave errors.
type readFailures struct {
	segment     *segment
	first, last int64
	// offset is where the last of them began. A read that gets past there ends the run.
	offset int64
}

// served notes that the extent was read well.
func (l *Log) served(e *extent) {
	if e.whole {
		e.segment.checkedUntil = e.at + wholeCheckMs
	}
	if run := &l.readFailures; run.segment == e.segment && e.offset <= run.offset && run.offset < e.to.next {
		*run = readFailures{}
	}
}

// readFailed stops the log if err is damage, or if the segment's file has given readers
// errors for as long as the scrub would try.
func (l *Log) readFailed(e *extent, err error) error {
	if !isFaultOf(e.segment.data.path, err) {
		return l.noticed(err)
	}
	run, s := &l.readFailures, e.segment
	if run.segment != s || l.now-run.last > scrubRetryMs {
		run.segment, run.first = s, l.now
	}
	run.last, run.offset = l.now, e.offset
	if run.last-run.first < (scrubAttempts-1)*scrubRetryMs {
		return err
	}
	return l.noticed(&Damage{File: s.data.path, Position: e.from.position, Offset: max(e.from.next, s.Base), Reason: err.Error(), Unreadable: true, segment: s.Base})
}
