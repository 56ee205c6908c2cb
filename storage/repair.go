package storage

import (
	"errors"
	"io"
	"path"
	"slices"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// repair makes the folder hold exactly c. The order matters: first a checkpoint
// that claims no more than c, and only then the cutting of files.
func (r *recovery) repair(c *logState) error {
	f := r.folder
	if r.limit != never {
		c.roll(f)
	}
	end := c.end()
	c.start = min(c.start, end)
	c.highWatermark = max(min(c.highWatermark, end), c.start)
	c.cleaned, c.purged, c.epochs = min(c.cleaned, end), min(c.purged, end), c.epochs.before(end)
	c.synced, c.recoveryPoint = min(c.synced, end), min(c.recoveryPoint, end)
	c.producers.SetHighWatermark(c.highWatermark)
	if c.swapListed || c.start != c.durableStart {
		c.dirty.checkpointNow()
	}

	syncFailed := r.has(volume.UnsyncedFlag) || f.SyncFailed.Load()
	if syncFailed {
		f.SyncFailed.Store(true)
		if err := r.rewriteTail(c); err != nil {
			return err
		}
	}
	if r.rewound {
		if err := r.saveRebuilt(c); err != nil {
			return err
		}
	}
	if err := r.removeLeftovers(c); err != nil {
		return err
	}
	if err := r.shorten(c); err != nil {
		return err
	}
	// The flag is removed only after the batches with gaps have been.
	c.gapsFlagged = r.has(gapsFlag) && r.tailGaps
	if r.has(gapsFlag) && !r.tailGaps {
		if err := errors.Join(f.Remove(gapsFlag), f.SyncNames()); err != nil {
			return err
		}
	}
	// Only now has each byte that the failed fsync covered been either written again or cut.
	if syncFailed {
		f.SyncFailed.Store(false)
		if err := f.Remove(volume.UnsyncedFlag); err != nil {
			return err
		}
	}
	if r.cutBytes > 0 && r.limit == never {
		f.Volume.Logger.Warn("cut a torn tail off the log", "folder", f.Dir, "bytes", r.cutBytes, "end", end)
	}
	return nil
}

// rewriteTail writes all past the recovery point again. After a failed fsync the
// kernel marks those pages as clean, so no later fsync would store them.
func (r *recovery) rewriteTail(c *logState) error {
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
		err := f.With(s.LogName(), vfs.ReadWrite, func(file vfs.File) error {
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
func (r *recovery) saveRebuilt(c *logState) error {
	f := r.folder
	if c.guessedStart > 0 {
		if err := errors.Join(f.Touch(segment.FileName(c.guessedStart, guessedSuffix)), f.SyncNames()); err != nil {
			return err
		}
	}
	for _, s := range c.segments[r.rewoundTo:] {
		for i := range s.Indexes {
			x, name := &s.Indexes[i], s.IndexName(i)
			if x.Size() == 0 {
				continue
			}
			if err := vfs.ReplaceFile(f.Disk, f.Path(name), x.Pending); err != nil {
				return err
			}
			x.MarkSynced(x.Size())
			r.sizes[name] = x.Size()
		}
	}
	t := c.planSync(f, true)
	if err := t.run(); err != nil {
		return err
	}
	t.recordSuccess(c)
	r.tailGaps = false
	return nil
}

// removeLeftovers removes the files that are no part of c: what was cut, and what a
// crash kept an earlier job from removing.
func (r *recovery) removeLeftovers(c *logState) error {
	var leftovers []string
	var epochFlag string
	if c.end() > c.recoveryPoint && c.LastEpoch() >= 0 {
		// The flags of later epochs are about to be removed, so the last batch's epoch needs its own.
		epochFlag = segment.FileName(int64(c.LastEpoch()), epochSuffix)
		if !r.has(epochFlag) && c.LastEpoch() > r.saved.Epochs.at(c.recoveryPoint) {
			if err := r.folder.Touch(epochFlag); err != nil {
				return err
			}
			c.dirty.obsolete = append(c.dirty.obsolete, epochFlag)
		}
	}
	for _, entry := range r.entries {
		number, suffix, ours := segment.ParseFileName(entry.Name)
		s := c.segments[c.find(number)]
		switch {
		case !ours:
		case entry.Name == epochFlag, entry.Name == r.startFlag:
			c.dirty.obsolete = append(c.dirty.obsolete, entry.Name)
		case suffix == segment.LogSuffix && (s.Base != number || s.Size == 0 && entry.Size > 0):
			leftovers = append(leftovers, entry.Name)
			if number >= c.active().Base {
				r.cutBytes += entry.Size
			}
		case suffix == segment.ProducersSuffix || slices.Contains(segment.IndexSuffixes[:], suffix):
			if s.Base != number || suffix == segment.IndexSuffixes[segment.TxnIndex] && s.IndexSums[segment.TxnIndex].Size == 0 {
				leftovers = append(leftovers, entry.Name)
			}
		case suffix == epochSuffix, suffix == suspectSuffix, suffix == startSuffix, suffix == guessedSuffix && number != c.guessedStart,
			slices.Contains([]string{swapSuffix, deletedSuffix, vfs.TempSuffix}, path.Ext(suffix)):
			leftovers = append(leftovers, entry.Name)
		}
	}
	if len(leftovers) == 0 {
		return nil
	}
	// The newest go first, so that a crash here leaves a log with no hole.
	slices.Reverse(leftovers)
	for _, name := range leftovers {
		if err := r.folder.Remove(name); err != nil {
			return err
		}
		delete(r.sizes, name)
	}
	return r.folder.SyncNames()
}

// shorten trims the files. For a cut, it first creates the next segment's file. Then no later
// Open appends to the file that was cut, and one that finds that file uncut repeats the cut.
func (r *recovery) shorten(c *logState) error {
	if r.limit == never {
		return r.trimFiles(c)
	}
	c.dirty.names = true
	next := c.active().LogName()
	err := r.folder.Touch(next)
	if err != nil && !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	if trimErr := r.trimFiles(c); trimErr != nil || err == nil {
		return trimErr
	}
	return r.folder.Touch(next) // The trimming may have made room for it.
}

// trimFiles cuts each file to what c has in it.
func (r *recovery) trimFiles(c *logState) error {
	for _, s := range c.segments {
		name := s.LogName()
		if extra := r.sizes[name] - s.Size; extra > 0 {
			if err := r.truncate(name, s.Size); err != nil {
				return err
			}
			// A cut past the recovery point is not synced, since a failover should not wait for much new
			// data. After a power loss, either the next segment's base repeats the cut, or the log is as before.
			r.cutBytes += extra
			if r.limit == never || s.Next <= c.recoveryPoint {
				if err := r.folder.SyncData([]string{name}, nil); err != nil {
					return err
				}
			}
		}
		for i := range s.Indexes {
			x, name := &s.Indexes[i], s.IndexName(i)
			var err error
			if r.sizes[name] > x.Written {
				err = r.truncate(name, x.Written)
			} else if !r.has(name) && s.Size > 0 && i != segment.TxnIndex {
				err = r.folder.Touch(name)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *recovery) truncate(name string, size int64) error {
	return r.folder.With(name, vfs.ReadWrite, func(file vfs.File) error { return file.Truncate(size) })
}
