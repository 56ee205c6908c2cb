package volume

import (
	"bytes"
	"io"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Lease turns the caller's use of the handle into a lease on a range of the file. One fetch
// can name more partitions than the process may open files, so when the cache is full of
// leased files, Lease copies the bytes and releases the file.
func (h *Handle) Lease(position int64, size int) (messages.Lease, error) {
	if !h.cache.overfull() {
		return &fileLease{handle: h, file: h.File, position: position, size: size}, nil
	}
	defer h.Release()
	data := make([]byte, size)
	if n, err := h.File.ReadAt(data, position); n < size {
		return nil, err
	}
	return copiedLease{bytes.NewReader(data)}, nil
}

// fileLease keeps its file open, so the bytes outlive the file's name.
type fileLease struct {
	handle   *Handle
	file     vfs.File
	position int64
	size     int
}

func (l *fileLease) Len() int { return l.size }

func (l *fileLease) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > int64(l.size) {
		return 0, io.EOF
	}
	n, err := l.file.ReadAt(p[:min(len(p), l.size-int(offset))], l.position+offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (l *fileLease) Descriptor() (fd uintptr, position int64, ok bool) {
	fd, ok = l.file.Descriptor()
	return fd, l.position, ok
}

// Release clears the handle, so that a second call cannot close a file under another lease.
func (l *fileLease) Release() {
	if h := l.handle; h != nil {
		l.handle = nil
		h.Release()
	}
}

type copiedLease struct{ *bytes.Reader }

func (copiedLease) Descriptor() (fd uintptr, position int64, ok bool) { return 0, 0, false }
func (copiedLease) Release()                                          {}
