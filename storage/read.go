package storage

import (
	"errors"
	"io"
	"math"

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
		e.whole = e.needsWholeCheck()
		slow := cold || e.bytesToVerify() > inlineCheckBytes
		switch {
		case slow && !cold && !e.whole && r.verifiedRecently(&e):
		case slow && q.NoWait:
			return Slice{Check: l.newCheck(e)}, nil
		default:
			err = e.verify(source, &e.segment.Info, l.epochs, &vfs.Yielder{})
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
