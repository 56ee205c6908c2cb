package storage

import (
	"io"
	"slices"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

const (
	// verifiedMs is how long bytes that were verified for one reader may be served to others
	// without another check. They are still in the page cache then. A reader that finds them
	// damaged and keeps asking gets a checked read after this time at the latest.
	verifiedMs = 2000
	// maxVerifiedRanges bounds the ranges that a log remembers. A range grows for a quarter
	// of verifiedMs, so this is enough for four readers at different places.
	maxVerifiedRanges = 16
)

// readers is what a log remembers of its last reads.
type readers struct {
	// cursors has where the last few reads ended, since most readers go on from there.
	cursors [4]cursor
	oldest  int
	// missed is where the last read began that did not find its bytes in the page cache.
	missed cursor
	// verified lists what was lately verified in the background, oldest first.
	verified []verifiedRange
	failures readFailures
	// cached is kept here so that a read allocates none.
	cached cachedFile
}

type cursor struct {
	segment *segment.Segment
	segment.Boundary
	// cold says that the reader has needed the disk in this segment. What it reads next
	// is then verified in the background, with no attempt on the page cache first.
	cold bool
}

// verifiedRange is the positions [from, to) of a segment, all verified at or after a time.
type verifiedRange struct {
	segment         *segment.Segment
	from, to, since int64
}

// readFailures is a run of reads of one segment that met disk errors.
type readFailures struct {
	segment     *segment.Segment
	first, last int64
	// offset is where the last of them began. A read that gets past there ends the run.
	offset int64
}

func (c *cursor) isAt(e *extent) bool { return c.segment == e.segment && c.Next == e.offset }

// cursorAt returns the cursor at which a read begins, or nil.
func (r *readers) cursorAt(e *extent) *cursor {
	for i := range r.cursors {
		if r.cursors[i].isAt(e) {
			return &r.cursors[i]
		}
	}
	return nil
}

func (r *readers) isCold(e *extent) bool {
	c := r.cursorAt(e)
	return c != nil && c.cold
}

func (r *readers) noteMiss(e *extent) { r.missed.segment, r.missed.Next = e.segment, e.offset }

// noteServed records a read that succeeded.
func (r *readers) noteServed(e *extent) {
	s := e.segment
	if e.whole {
		s.VerifiedUntil = e.now + wholeCheckMs
	}
	if run := &r.failures; run.segment == s && e.offset <= run.offset && run.offset < e.to.Next {
		*run = readFailures{}
	}
	// A reader that has reached the last batches finds the next ones in the page cache.
	atTail := len(s.Recent) > 0 && e.to.Position >= s.Recent[0].Position || e.to.Position == s.Size
	r.cursors[r.oldest] = cursor{segment: s, Boundary: e.to, cold: !atTail && (r.isCold(e) || r.missed.isAt(e))}
	r.oldest = (r.oldest + 1) % len(r.cursors)
}

func (r *readers) noteVerified(e *extent) {
	for i := range r.verified {
		if v := &r.verified[i]; v.segment == e.segment && v.to == e.from.Position && e.now >= v.since && e.now-v.since < verifiedMs/4 {
			v.to = e.to.Position
			return
		}
	}
	if len(r.verified) == maxVerifiedRanges {
		r.verified = slices.Delete(r.verified, 0, 1)
	}
	r.verified = append(r.verified, verifiedRange{e.segment, e.from.Position, e.to.Position, e.now})
}

// verifiedRecently reports whether all of an extent was verified within verifiedMs.
func (r *readers) verifiedRecently(e *extent) bool {
	reached := e.from.Position
	for _, v := range r.verified {
		if v.segment == e.segment && v.from <= reached && e.now >= v.since && e.now-v.since < verifiedMs {
			reached = max(reached, v.to)
		}
	}
	return reached >= e.to.Position
}

// cachedFile reads only from the page cache, and remembers what it last asked for.
type cachedFile struct {
	vfs.File
	position int64
	size     int
}

func (f *cachedFile) ReadAt(p []byte, position int64) (int, error) {
	f.position, f.size = position, len(p)
	return f.ReadCachedAt(p, position)
}

// loader returns a function that brings what was last asked for into the page cache. It takes
// over the caller's use of the handle.
func (f *cachedFile) loader(h *volume.Handle, loads volume.Semaphore) func() {
	missed := io.NewSectionReader(f.File, f.position, int64(f.size))
	return func() {
		loads <- struct{}{}
		defer func() { <-loads }()
		defer h.Release()
		_, _ = io.Copy(io.Discard, missed) // The read that follows meets any error again.
	}
}
