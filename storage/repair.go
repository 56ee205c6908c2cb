package storage

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// repair makes the folder hold exactly c. The order matters: first a checkpoint
// that claims no more than c, and only then the cutting of files.
func (r *recovery) repair(c *contents) error {
	f := r.folder
	if r.limit != never {
		c.roll(f)
	}
	end := c.end()
	c.start = min(c.start, end)
	c.highWatermark = max(min(c.highWatermark, end), c.start)
	c.cleaned, c.purged, c.epochs = min(c.cleaned, end), min(c.purged, end), c.epochs.before(end)
	c.synced, c.recoveryPoint = min(c.synced, end), min(c.recoveryPoint, end)
	c.producers.settle(c.highWatermark)
	if c.swapListed || c.start != c.durableStart {
		c.owed.checkpointNow()
	}

	doubtful := r.has(unsyncedMark) || f.syncFailed.Load()
	if doubtful {
		f.syncFailed.Store(true)
		if err := r.rewriteTail(c); err != nil {
			return err
		}
	}
	if r.rewound {
		if err := r.saveRebuilt(c); err != nil {
			return err
		}
	}
	if err := r.removeStrays(c); err != nil {
		return err
	}
	if err := r.shorten(c); err != nil {
		return err
	}
	// The mark goes after the gaps that it vouches for.
	c.gapsMarked = r.has(gapsMark) && r.tailGaps
	if r.has(gapsMark) && !r.tailGaps {
		if err := errors.Join(f.remove(gapsMark), f.disk.SyncDir(f.dir)); err != nil {
			return err
		}
	}
	// Only now is each doubtful byte either written again or gone.
	if doubtful {
		if err := f.clearSyncFailure(); err != nil {
			return err
		}
	}
	if c.cutBytes > 0 && r.limit == never {
		f.store.options.Logger.Warn("cut a torn tail off the log", "folder", f.dir, "bytes", c.cutBytes, "end", end)
	}
	if r.limit != never {
		c.cutBytes = 0
	}
	return nil
}

// rewriteTail writes all past the recovery point again. After a failed fsync the
// kernel calls those pages clean, so no later fsync would store them.
func (r *recovery) rewriteTail(c *contents) error {
	f := r.folder
	last := r.saved.Segments[len(r.saved.Segments)-1]
	for _, s := range c.segments[c.find(last.Base):] {
		var from int64
		if s.Base == last.Base {
			from = last.Size
		}
		if s.Base < last.Base || s.Size <= from {
			continue
		}
		err := f.with(s.name(logSuffix), vfs.ReadWrite, func(file vfs.File) error {
			_, err := io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, s.Size-from))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// saveRebuilt stores the indexes of the replayed segments, and a checkpoint to
// match. Each index is replaced whole, since the old checkpoint may yet apply to it.
func (r *recovery) saveRebuilt(c *contents) error {
	f := r.folder
	for _, s := range c.segments[r.rewoundTo:] {
		for i := range s.indexes {
			x, name := &s.indexes[i], s.name(indexSuffixes[i])
			if x.size() == 0 {
				continue
			}
			if err := vfs.ReplaceFile(f.disk, f.path(name), x.pending); err != nil {
				return err
			}
			x.markSynced(x.size())
			r.sizes[name] = x.size()
		}
	}
	t := c.planSync(f, true)
	if err := t.run(); err != nil {
		return err
	}
	t.settle(c)
	r.tailGaps = false
	return nil
}

// removeStrays removes the files that are no part of c: what was cut, and what a
// crash kept an earlier job from removing.
func (r *recovery) removeStrays(c *contents) error {
	var strays []string
	var epochMark string
	if c.end() > c.recoveryPoint && c.lastEpoch() >= 0 {
		// The marks of later epochs go, and the last batch's may have had none of its own.
		epochMark = fileName(int64(c.lastEpoch()), epochSuffix)
		if !r.has(epochMark) && c.lastEpoch() > r.saved.Epochs.at(c.recoveryPoint) {
			if err := r.folder.touch(epochMark); err != nil {
				return err
			}
			c.owed.trash = append(c.owed.trash, epochMark)
		}
	}
	for _, entry := range r.entries {
		number, suffix, ours := parseFileName(entry.Name)
		s := c.segments[c.find(number)]
		switch {
		case !ours:
		case entry.Name == epochMark, entry.Name == r.startMark:
			c.owed.trash = append(c.owed.trash, entry.Name)
		case suffix == logSuffix && (s.Base != number || s.Size == 0 && entry.Size > 0):
			strays = append(strays, entry.Name)
			if number >= c.active().Base {
				c.cutBytes += entry.Size
			}
		case suffix == producersSuffix || slices.Contains(indexSuffixes[:], suffix):
			if s.Base != number || suffix == abortsSuffix && s.Indexes[abortIndex].Size == 0 {
				strays = append(strays, entry.Name)
			}
		case suffix == epochSuffix, suffix == suspectSuffix, suffix == startSuffix, isLeftover(suffix):
			strays = append(strays, entry.Name)
		}
	}
	if len(strays) == 0 {
		return nil
	}
	// The newest go first, so that a crash here leaves a log with no hole.
	slices.Reverse(strays)
	if err := r.folder.remove(strays...); err != nil {
		return err
	}
	for _, name := range strays {
		delete(r.sizes, name)
	}
	return r.folder.disk.SyncDir(r.folder.dir)
}

func isLeftover(suffix string) bool {
	return strings.HasSuffix(suffix, swapSuffix) || strings.HasSuffix(suffix, deletedSuffix) || strings.HasSuffix(suffix, vfs.TempSuffix)
}

// shorten trims the files. A cut first makes the next segment's, so that no later Open
// can append to the one that is cut, or take a cut that never reached the disk for done.
func (r *recovery) shorten(c *contents) error {
	if r.limit == never {
		return r.trimFiles(c)
	}
	c.owed.names = true
	next := c.active().name(logSuffix)
	err := r.folder.touch(next)
	if err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	if trimErr := r.trimFiles(c); trimErr != nil || err == nil {
		return trimErr
	}
	return r.folder.touch(next) // The trimming may have made room for it.
}

// trimFiles cuts each file to what c has in it.
func (r *recovery) trimFiles(c *contents) error {
	for _, s := range c.segments {
		name := s.name(logSuffix)
		if extra := r.sizes[name] - s.Size; extra > 0 {
			if err := r.truncate(name, s.Size); err != nil {
				return err
			}
			// A failover should not wait for a sync of much new data. If such a cut is
			// lost, the base of the next segment repeats it, or the log is as before.
			c.cutBytes += extra
			if r.limit == never || s.Next <= c.recoveryPoint {
				if err := r.folder.syncData(name); err != nil {
					return err
				}
			}
		}
		for i := range s.indexes {
			x, name := &s.indexes[i], s.name(indexSuffixes[i])
			var err error
			if r.sizes[name] > x.written {
				err = r.truncate(name, x.written)
			} else if !r.has(name) && s.Size > 0 && i != abortIndex {
				err = r.folder.touch(name)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *recovery) truncate(name string, size int64) error {
	return r.folder.with(name, vfs.ReadWrite, func(file vfs.File) error { return file.Truncate(size) })
}
