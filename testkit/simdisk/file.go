package simdisk

import (
	"errors"
	"io"
	"io/fs"

	"github.com/troupe-mq/troupe/storage/vfs"
)

type file struct {
	mount    *mount
	node     *node
	name     string
	writable bool
	closed   bool
}

func (f *file) admit(op Op) error {
	switch {
	case f.closed:
		return fs.ErrClosed
	case !f.writable && (op == OpWrite || op == OpTruncate):
		return fs.ErrPermission
	}
	return f.mount.admit(op, f.name)
}

func (f *file) ReadAt(p []byte, position int64) (n int, err error) {
	f.mount.mu.Lock()
	defer f.mount.mu.Unlock()
	if err := f.admit(OpRead); err != nil {
		return 0, pathError(OpRead, f.name, err)
	}
	if position < 0 {
		return 0, pathError(OpRead, f.name, fs.ErrInvalid)
	}
	f.node.cachedAt = f.mount.evictions
	if position < int64(len(f.node.data)) {
		n = copy(p, f.node.data[position:])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) ReadCachedAt(p []byte, position int64) (int, error) {
	f.mount.mu.Lock()
	cached := f.node.cachedAt == f.mount.evictions
	f.mount.mu.Unlock()
	if !cached {
		return 0, vfs.ErrNotCached
	}
	return f.ReadAt(p, position)
}

func (f *file) WriteAt(p []byte, position int64) (int, error) {
	return f.write([][]byte{p}, position)
}

func (f *file) WriteVectorAt(buffers [][]byte, position int64) error {
	_, err := f.write(buffers, position)
	return err
}

func (f *file) write(buffers [][]byte, position int64) (written int, err error) {
	m := f.mount
	m.mu.Lock()
	defer m.mu.Unlock()
	var allowed int64
	for _, b := range buffers {
		allowed += int64(len(b))
	}
	if err = f.admit(OpWrite); err != nil {
		if f.closed || !f.writable || errors.Is(err, ErrDead) {
			return 0, pathError(OpWrite, f.name, err)
		}
		allowed = m.random.Int64N(allowed + 1)
	}
	before := len(f.node.data)
	if room := max(m.capacity-m.used, 0) + int64(before) - position; m.capacity > 0 && allowed > room {
		allowed, err = max(room, 0), vfs.ErrNoSpace
	}
	for _, b := range buffers {
		b = b[:min(len(b), int(allowed)-written)]
		if len(b) > 0 {
			f.node.write(b, int(position)+written)
			written += len(b)
		}
	}
	f.account(before)
	return written, pathError(OpWrite, f.name, err)
}

func (f *file) account(before int) {
	if !f.node.unlinked {
		f.mount.used += int64(len(f.node.data) - before)
	}
}

func (f *file) Truncate(size int64) error {
	f.mount.mu.Lock()
	defer f.mount.mu.Unlock()
	if err := f.admit(OpTruncate); err != nil {
		return pathError(OpTruncate, f.name, err)
	}
	before := len(f.node.data)
	f.node.truncate(int(size))
	f.account(before)
	return nil
}

func (f *file) Size() (int64, error) {
	f.mount.mu.Lock()
	defer f.mount.mu.Unlock()
	if err := f.admit(OpList); err != nil {
		return 0, pathError(OpList, f.name, err)
	}
	return int64(len(f.node.data)), nil
}

func (f *file) Sync() error {
	f.mount.mu.Lock()
	defer f.mount.mu.Unlock()
	err := f.admit(OpSync)
	if err == nil {
		f.node.sync()
	} else if !f.closed && !errors.Is(err, ErrDead) {
		f.node.failSync()
	}
	return pathError(OpSync, f.name, err)
}

func (f *file) Descriptor() (uintptr, bool) { return 0, false }

func (f *file) Close() error {
	f.mount.mu.Lock()
	defer f.mount.mu.Unlock()
	if f.closed {
		return &fs.PathError{Op: "close", Path: f.name, Err: fs.ErrClosed}
	}
	f.closed = true
	if f.mount.mountedIn == f.mount.generation {
		f.mount.openFiles--
	}
	return nil
}
