package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// piece is a segment's file from a position on. The piece's first batch starts at or after offset.
type piece struct {
	name           string
	position, size int64
	offset         int64
}

// mayBeCommitted gives the offset below which the log's records may be committed. The
// high watermark on the disk lags, so that includes all that the log held when it was opened.
func (l *Log) mayBeCommitted() int64 {
	if l.damage != nil {
		return never
	}
	return max(l.highWatermark, l.inherited)
}

// piecesFrom gives the segments that reach past an offset, whole.
func (r *recovery) piecesFrom(offset int64) (pieces []piece) {
	var bases []int64
	for _, info := range r.saved.Segments {
		bases = append(bases, info.Base)
	}
	bases = slices.Concat(bases, r.tail, []int64{never})
	for i, base := range bases[:len(bases)-1] {
		if name := fileName(base, logSuffix); bases[i+1] > offset && r.sizes[name] > 0 {
			pieces = append(pieces, piece{name: name, size: r.sizes[name], offset: base})
		}
	}
	return pieces
}

// piecesAfter gives what the folder holds beyond the end of c.
func (r *recovery) piecesAfter(c *contents) (pieces []piece) {
	last := c.active()
	for _, p := range r.piecesFrom(c.end()) {
		if p.offset == last.Base {
			p.position, p.offset = last.Size, last.Next
		}
		if p.position < p.size {
			pieces = append(pieces, p)
		}
	}
	return pieces
}

// setAsideRest keeps what is about to be cut to make the folder hold c, if that may be committed.
func (r *recovery) setAsideRest(c *contents) error {
	pieces := r.piecesAfter(c)
	if r.limit != never {
		if c.end() >= r.keepBelow {
			return nil
		}
		return r.setAside(pieces)
	}
	// A tail that looks torn may instead have a flipped bit, with committed batches after it.
	for _, p := range pieces {
		intact := false
		err := r.folder.with(p.name, vfs.ReadOnly, func(file vfs.File) (err error) {
			scan := newScanner(file, r.folder.path(p.name), &segmentInfo{Base: p.offset, Size: p.size}, politeIO)
			defer scan.close()
			scan.position = p.position
			intact, err = scan.skipToIntact(never)
			return err
		})
		if err != nil {
			return err
		}
		if intact {
			return r.setAside(pieces)
		}
	}
	return nil
}

// setAside makes the pieces durable outside the partition's folder. A full disk does not
// stop the cut, and costs only the pieces that do not fit.
func (r *recovery) setAside(pieces []piece) error {
	if len(pieces) == 0 {
		return nil
	}
	f, logger := r.folder, r.folder.store.options.Logger
	var lost []string
	set, err := setaside.Add(f.disk, f.dir, r.now, r.redundant, func(dir string) (err error) {
		lost, err = r.keep(pieces, dir)
		if len(lost) == len(pieces) {
			return vfs.ErrNoSpace
		}
		return err
	})
	switch {
	case errors.Is(err, vfs.ErrNoSpace):
		logger.Error("the disk is too full to set aside the records that are cut from a log", "folder", f.dir, "from", pieces[0].offset)
		return nil
	case err != nil:
		return err
	case len(lost) > 0:
		logger.Error("the disk is too full to set aside all the records that are cut from a log", "folder", f.dir, "offsets_not_kept", strings.Join(lost, ", "))
	}
	logger.Warn("set aside the records that are cut from a log, as they may have been committed; delete the set once it is not needed",
		"folder", f.dir, "from", pieces[0].offset, "set", set, "read_with", "troupe log dump "+set)
	return nil
}

// keep first links the whole segments, which takes no time and no room, and then copies
// the other pieces. It gives the offsets of each piece that did not fit.
func (r *recovery) keep(pieces []piece, dir string) (lost []string, err error) {
	f := r.folder
	path := func(p piece) string { return filepath.Join(dir, fileName(p.offset, logSuffix)) }
	var linked []string
	for _, p := range pieces {
		if p.position == 0 && vfs.Link(f.disk, f.path(p.name), path(p)) == nil {
			linked = append(linked, p.name)
		}
	}
	if err := f.syncData(linked...); err != nil {
		return nil, err
	}
	for i, p := range pieces {
		if slices.Contains(linked, p.name) {
			continue
		}
		err := r.copyTo(path(p), p)
		if errors.Is(err, vfs.ErrNoSpace) {
			offsets := fmt.Sprintf("%d to the end", p.offset)
			if i+1 < len(pieces) {
				offsets = fmt.Sprintf("%d to %d", p.offset, pieces[i+1].offset-1)
			}
			lost, err = append(lost, offsets), f.disk.RemoveAll(path(p))
		}
		if err != nil {
			return nil, err
		}
	}
	return lost, nil
}

func (r *recovery) copyTo(path string, p piece) error {
	f := r.folder
	to, err := f.disk.Open(path, vfs.Overwrite)
	if err != nil {
		return err
	}
	err = f.with(p.name, vfs.ReadOnly, func(from vfs.File) error { return r.copyPiece(&vfs.Trickle{File: to}, from, p) })
	if err == nil {
		err = to.Sync()
	}
	return errors.Join(err, to.Close())
}

func (r *recovery) copyPiece(to io.Writer, from io.ReaderAt, p piece) error {
	buffer := scanBuffers.Get().(*[longRead]byte)
	defer scanBuffers.Put(buffer)
	for at := p.position; at < p.size; at += politeIO {
		chunk := buffer[:min(politeIO, p.size-at)]
		if n, err := from.ReadAt(chunk, at); n < len(chunk) {
			// A bad sector must not keep a damaged log from healing, nor cost the batches after it.
			if r.keepBelow != never {
				return &fs.PathError{Op: "set aside", Path: r.folder.path(p.name), Err: err}
			}
			clear(chunk[n:])
		}
		if spend := r.folder.store.options.Spend; spend != nil && !spend(int64(len(chunk))) {
			return vfs.ErrNoSpace
		}
		if _, err := to.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
