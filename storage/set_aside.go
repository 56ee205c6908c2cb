package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// fileRange is a segment's file from a position on. Its first batch starts at or after offset.
type fileRange struct {
	name           string
	position, size int64
	offset         int64
}

// rangesFrom returns the segments that reach past an offset, whole.
func (r *recovery) rangesFrom(offset int64) (ranges []fileRange) {
	var bases []int64
	for _, info := range r.saved.Segments {
		bases = append(bases, info.Base)
	}
	bases = slices.Concat(bases, r.tail, []int64{never})
	for i, base := range bases[:len(bases)-1] {
		if name := segment.FileName(base, segment.LogSuffix); bases[i+1] > offset && r.sizes[name] > 0 {
			ranges = append(ranges, fileRange{name: name, size: r.sizes[name], offset: base})
		}
	}
	return ranges
}

// setAsideRest sets aside what the folder holds beyond the end of c, if that may be committed.
func (r *recovery) setAsideRest(c *logState) error {
	var ranges []fileRange
	last := c.active()
	for _, p := range r.rangesFrom(c.end()) {
		if p.offset == last.Base {
			p.position, p.offset = last.Size, last.Next
		}
		if p.position < p.size {
			ranges = append(ranges, p)
		}
	}
	if r.limit != never {
		if c.end() >= r.keepBelow {
			return nil
		}
		return r.setAside(ranges)
	}
	// A tail that looks torn may instead have a flipped bit, with committed batches after it.
	for _, p := range ranges {
		intact := false
		err := segment.Scan(r.folder, p.name, &segment.Info{Base: p.offset, Size: p.size}, func(scan *segment.Scanner) (err error) {
			scan.Position = p.position
			intact, err = scan.SkipToIntact(never)
			return err
		})
		if err != nil {
			return err
		}
		if intact {
			return r.setAside(ranges)
		}
	}
	return nil
}

// setAside makes the ranges durable outside the partition's folder. A full disk does not
// stop the cut, and costs only the ranges that do not fit.
func (r *recovery) setAside(ranges []fileRange) error {
	if len(ranges) == 0 {
		return nil
	}
	f, logger := r.folder, r.folder.Volume.Logger
	var lost []string
	set, err := setaside.Add(f.Disk, f.Dir, r.now, r.redundant, func(dir string) (err error) {
		lost, err = r.linkOrCopy(ranges, dir)
		if len(lost) == len(ranges) {
			return vfs.ErrNoSpace
		}
		return err
	})
	switch {
	case errors.Is(err, vfs.ErrNoSpace):
		logger.Error("the disk is too full to set aside the records that are cut from a log", "folder", f.Dir, "from", ranges[0].offset)
		return nil
	case err != nil:
		return err
	case len(lost) > 0:
		logger.Error("the disk is too full to set aside all the records that are cut from a log", "folder", f.Dir, "offsets_not_kept", strings.Join(lost, ", "))
	}
	logger.Warn("set aside the records that are cut from a log, as they may have been committed; delete the set once it is not needed",
		"folder", f.Dir, "from", ranges[0].offset, "set", set, "read_with", "troupe log dump "+set)
	return nil
}

// linkOrCopy first links the whole segments, which takes no time and no room, and then copies
// the other ranges. It returns the offsets of each range that did not fit.
func (r *recovery) linkOrCopy(ranges []fileRange, dir string) (lost []string, err error) {
	f := r.folder
	path := func(p fileRange) string { return filepath.Join(dir, segment.FileName(p.offset, segment.LogSuffix)) }
	var linked []string
	for _, p := range ranges {
		if p.position == 0 && vfs.Link(f.Disk, f.Path(p.name), path(p)) == nil {
			linked = append(linked, p.name)
		}
	}
	if err := f.SyncData(linked, nil); err != nil {
		return nil, err
	}
	for i, p := range ranges {
		if slices.Contains(linked, p.name) {
			continue
		}
		err := vfs.With(f.Disk, path(p), vfs.Overwrite, func(to vfs.File) error { return r.copyRange(to, p) })
		if errors.Is(err, vfs.ErrNoSpace) {
			offsets := fmt.Sprintf("%d to the end", p.offset)
			if i+1 < len(ranges) {
				offsets = fmt.Sprintf("%d to %d", p.offset, ranges[i+1].offset-1)
			}
			lost, err = append(lost, offsets), f.Disk.RemoveAll(path(p))
		}
		if err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// copyRange copies and syncs a range of a segment.
func (r *recovery) copyRange(to vfs.File, p fileRange) error {
	return r.folder.With(p.name, vfs.ReadOnly, func(from vfs.File) error {
		buffer, w := make([]byte, segment.BackgroundIO), vfs.PacedWriter{File: to}
		for at := p.position; at < p.size; at += segment.BackgroundIO {
			chunk := buffer[:min(segment.BackgroundIO, p.size-at)]
			if n, err := from.ReadAt(chunk, at); n < len(chunk) {
				// In a damaged log, a bad sector is copied as zeros, so that the log can heal and the later batches are kept.
				if r.keepBelow != never {
					return &fs.PathError{Op: "set aside", Path: r.folder.Path(p.name), Err: err}
				}
				clear(chunk[n:])
			}
			if !r.folder.Volume.Spend(int64(len(chunk))) {
				return vfs.ErrNoSpace
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
		}
		return to.Sync()
	})
}
