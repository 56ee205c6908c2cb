package storage

import (
	"io"
	"slices"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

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

// needsWholeCheck reports whether a reader enters a segment with gaps that was not verified lately. There
// an offset can change and still be in order. Only the sum of all the headers shows that.
func (e *extent) needsWholeCheck() bool {
	s := e.segment
	lately := e.now < s.VerifiedUntil && e.now >= s.VerifiedUntil-wholeCheckMs
	return s.Gaps && e.from.Position == 0 && s.Size <= wholeCheckBytes && !lately
}

func (e *extent) bytesToVerify() int64 {
	if e.whole {
		return e.segment.Size
	}
	return e.to.Position - e.from.Position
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
