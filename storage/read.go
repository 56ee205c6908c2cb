package storage

import (
	"errors"
	"io"
	"math"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// Slice is the result of a read.
type Slice struct {
	// Lease is nil if there is nothing to read. The receiver must release it.
	Lease messages.Lease
	// NextOffset is where the next read goes on.
	NextOffset int64
	// More says that the size bound or the end of a segment held batches back.
	More bool
	// Load is set, and nothing else, if the read would have waited for the disk.
	// The receiver must call it once, on any goroutine, and may then try again.
	Load func()
	// Check is set, and nothing else, if the read has found the batches, and checking
	// them would have taken long or waited for the disk. The receiver must run it.
	Check *Check
}

// Query asks for whole batches of one segment, from the first that ends at or after Offset.
type Query struct {
	// The batches all end below Limit.
	Offset, Limit int64
	// MaxBytes bounds them together, except that AtLeastOne allows a first batch of any size.
	MaxBytes   int
	AtLeastOne bool
	// Fresh says that they were appended a moment ago, and need no check.
	Fresh bool
	// NoWait leaves slow work to [Slice.Load] or [Slice.Check].
	NoWait bool
	// NoLoad makes an exception to NoWait for the few small reads that locate the batches.
	NoLoad bool
	// Now is the time, which decides whether an earlier check still counts.
	Now int64
}

// Serve returns the batches that are asked for, checked unless they are fresh.
func (l *Log) Serve(q Query) (Slice, error) {
	offset, limit := q.Offset, min(q.Limit, l.end())
	if err := l.usable(); err != nil {
		return Slice{}, err
	}
	if offset < l.start || offset > l.end() {
		return Slice{}, ErrOutOfRange
	}
	if offset >= limit {
		return Slice{NextOffset: offset}, nil
	}
	e := extent{segment: l.segments[l.find(offset)], offset: offset, now: q.Now}
	var err error
	if e.data, err = e.segment.Acquire(); err != nil {
		return Slice{}, l.stopIfDamaged(err)
	}
	if l.readers == nil {
		l.readers = new(readers)
	}
	r, loads := l.readers, l.folder.Volume.Loads
	var source io.ReaderAt = e.data.File
	if q.NoWait && !q.NoLoad && len(loads) < cap(loads) {
		r.cached.File, source = e.data.File, &r.cached
	}
	err = l.locate(&e, source, limit, int64(min(max(q.MaxBytes, 0), math.MaxInt32)), q.AtLeastOne)
	if errors.Is(err, vfs.ErrNotCached) {
		r.noteMiss(&e)
		return Slice{Load: r.cached.loader(e.data, loads)}, nil
	}
	found, cold := e.to.Position > e.from.Position, r.isCold(&e)
	if err == nil && found && (cold || !q.Fresh) {
		// In a segment with gaps, an offset can change and still be in order. Only the sum of all the
		// headers shows that, so a reader that enters one has it verified whole, unless that was done lately.
		s := e.segment
		lately := e.now < s.VerifiedUntil && e.now >= s.VerifiedUntil-wholeCheckMs
		e.whole = s.Gaps && e.from.Position == 0 && s.Size <= wholeCheckBytes && !lately
		slow := cold || e.to.Position-e.from.Position > inlineCheckBytes || e.whole && s.Size > inlineCheckBytes
		switch {
		case slow && !cold && !e.whole && r.verifiedRecently(&e):
		case slow && q.NoWait:
			return Slice{Check: l.newCheck(e)}, nil
		default:
			err = e.verify(source, &s.Info, l.epochs, &vfs.Yielder{})
		}
		if errors.Is(err, vfs.ErrNotCached) {
			r.noteMiss(&e)
			return Slice{Check: l.newCheck(e)}, nil
		}
	}
	if err != nil || !found {
		e.data.Release()
		return Slice{NextOffset: offset, More: err == nil && !q.AtLeastOne}, l.readFailed(&e, err)
	}
	return l.lease(&e, limit)
}

// extent is the batches that answer a read from an offset.
type extent struct {
	segment  *segment.Segment
	data     *volume.Handle
	offset   int64
	from, to segment.Boundary
	// whole says that all of the segment is verified with them.
	whole bool
	// now is the time of the read.
	now int64
}

// locate finds where the extent begins and ends.
func (l *Log) locate(e *extent, file io.ReaderAt, limit, maxBytes int64, atLeastOne bool) (err error) {
	s := e.segment
	if c := l.readers.cursorAt(e); c != nil {
		e.from = c.Boundary
	} else if e.from, err = s.FindBoundary(file, e.offset, segment.NoLimit); err != nil {
		return err
	}
	e.to, err = s.FindBoundary(file, limit, e.from.Position+maxBytes)
	if err == nil && e.to.Position <= e.from.Position && atLeastOne {
		e.to, err = s.EndOfBatch(file, e.from, limit)
	}
	return err
}

// lease ends a read that succeeded. It takes over the caller's use of the segment's file.
func (l *Log) lease(e *extent, limit int64) (Slice, error) {
	l.readers.noteServed(e)
	lease, err := e.data.Lease(e.from.Position, int(e.to.Position-e.from.Position))
	return Slice{Lease: lease, NextOffset: e.to.Next, More: e.to.Next < limit}, err
}

// readFailed stops the log if err is damage, or if the segment's file has given readers
// errors for as long as the scrub would try.
func (l *Log) readFailed(e *extent, err error) error {
	if !isFaultOf(e.data.Path, err) {
		return l.stopIfDamaged(err)
	}
	run, s := &l.readers.failures, e.segment
	if run.segment != s || l.now-run.last > scrubRetryMs {
		run.segment, run.first = s, l.now
	}
	run.last, run.offset = l.now, e.offset
	if run.last-run.first < (scrubAttempts-1)*scrubRetryMs {
		return err
	}
	return l.stopIfDamaged(&segment.Damage{File: e.data.Path, Position: e.from.Position, Offset: max(e.from.Next, s.Base), Reason: err.Error(), Unreadable: true, Segment: s.Base})
}

const (
	// inlineCheckBytes is the most that the owner verifies itself. That takes less time
	// than handing the work to another goroutine.
	inlineCheckBytes = 64 << 10
	// wholeCheckBytes is the largest segment with gaps that is verified whole when a
	// reader enters it. A larger one would hold up the other partitions of the fetch.
	wholeCheckBytes = 16 << 20
	// wholeCheckMs is how long such a check counts.
	wholeCheckMs = minute
)

// Check is a read whose batches have yet to be verified. Call Run once, on any
// goroutine, and then give it to [Log.ServeChecked].
type Check struct {
	extent
	folder *volume.Folder
	// info and epochs say what the batches should be.
	info   segment.Info
	epochs epochs
	err    error
}

// verify checks each batch's CRC, and its length, offset and leader epoch, which no CRC covers.
func (e *extent) verify(file io.ReaderAt, info *segment.Info, known epochs, yielder *vfs.Yielder) error {
	from, to := e.from, e.to
	if e.whole {
		from, to = info.Start().Boundary, info.End()
	}
	scan := segment.NewScanner(file, e.data.Path, info, int(min(to.Position-from.Position, segment.BackgroundIO)))
	defer scan.Close()
	scan.Boundary = from
	for scan.Position < to.Position {
		b, err := scan.Header()
		if err != nil {
			return err
		}
		if int64(b.Size()) > to.Position-scan.Position {
			return scan.Damage("the batch runs into the next one")
		}
		if b, err = scan.Verify(b); err != nil {
			return err
		}
		// The epochs of what lies before the log's start may be forgotten.
		if epoch := known.at(b.LastOffset()); epoch >= 0 {
			if err := scan.CheckEpoch(b, epoch, epoch); err != nil {
				return err
			}
		}
		scan.Skip(b)
		yielder.Step()
	}
	switch {
	case from.Position == 0 && to.Position == info.Size:
		return scan.CheckEnd(info)
	case scan.Next > to.Next, scan.Next < to.Next && (!info.Gaps || to.Position == info.Size):
		return scan.OrderDamage("an offset before this position has changed")
	}
	return nil
}

// newCheck takes over the caller's use of the segment's file.
func (l *Log) newCheck(e extent) *Check {
	return &Check{extent: e, folder: l.folder.Folder, info: e.segment.Info, epochs: slices.Clone(l.epochs), err: errUnfinished}
}

// Run verifies the batches, which also brings them into the page cache.
func (c *Check) Run() {
	c.folder.Volume.Checks <- struct{}{}
	defer func() { <-c.folder.Volume.Checks }()
	defer c.data.Release()
	c.err = c.verify(c.data.File, &c.info, c.epochs, &vfs.Yielder{Disk: c.folder.Disk})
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
	if _, err := c.segment.Acquire(); err != nil {
		return Slice{}, l.stopIfDamaged(err)
	}
	l.readers.noteVerified(&c.extent)
	return l.lease(&c.extent, limit)
}
