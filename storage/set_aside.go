package storage

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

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

// setAside makes the pieces durable outside the partition's folder. A full disk does not stop the cut.
func (r *recovery) setAside(pieces []piece) error {
	if len(pieces) == 0 {
		return nil
	}
	f := r.folder
	set, err := setaside.Add(f.disk, f.dir, r.now, func(dir string) error {
		for _, p := range pieces {
			if err := r.keep(p, filepath.Join(dir, fileName(p.offset, logSuffix))); err != nil {
				return err
			}
		}
		return nil
	})
	switch logger := f.store.options.Logger; {
	case errors.Is(err, vfs.ErrNoSpace):
		logger.Error("the disk is too full to set aside the records that are cut from a log", "folder", f.dir, "from", pieces[0].offset)
	case err != nil:
		return err
	default:
		logger.Warn("set aside the records that are cut from a log, as they may have been committed; delete the set once it is not needed",
			"folder", f.dir, "from", pieces[0].offset, "set", set, "read_with", "troupe log dump "+set)
	}
	return nil
}

// keep links a whole segment, which takes no time and no room, and copies part of one.
func (r *recovery) keep(p piece, path string) error {
	f := r.folder
	if p.position == 0 && vfs.Link(f.disk, f.path(p.name), path) == nil {
		return f.syncData(p.name)
	}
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
