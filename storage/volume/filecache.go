package volume

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"sync"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// fileCache keeps the most recently used files of all logs open.
type fileCache struct {
	disk   vfs.FS
	logger *slog.Logger

	mu sync.Mutex
	// open counts all open files. It exceeds limit only while all are in use.
	open, limit int
	// idle is the sentinel of a ring of open files not in use, of which idle.next is the oldest.
	idle Handle
}

// Handle is a file that is opened when it is needed. Only the log's owner may
// acquire it; any goroutine may release it.
type Handle struct {
	Path string
	// File may be used between Acquire and Release.
	File vfs.File

	cache *fileCache
	// The cache's lock guards these, and changes to File.
	users      int32
	retired    bool
	prev, next *Handle
}

// Handle returns a handle for a file of the folder, without opening it.
func (f *Folder) Handle(name string) *Handle {
	return &Handle{Path: f.Path(name), cache: &f.Volume.files}
}

// Acquire opens the file if need be, and keeps it open until Release.
func (h *Handle) Acquire(mode vfs.Mode) error {
	c := h.cache
	c.mu.Lock()
	if h.File != nil {
		h.users++
		if h.users == 1 {
			h.unlink()
		}
		c.mu.Unlock()
		return nil
	}
	c.open++
	evicted := c.evict()
	c.mu.Unlock()
	c.closeFile(evicted)

	file, err := c.disk.Open(h.Path, mode)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.open--
		return err
	}
	h.File, h.users = file, 1
	return nil
}

// Release ends one use of the file.
func (h *Handle) Release() {
	c := h.cache
	var done vfs.File
	c.mu.Lock()
	h.users--
	if h.users == 0 && h.retired {
		done = h.detach()
	} else if h.users == 0 {
		h.prev, h.next = c.idle.prev, &c.idle
		h.prev.next, h.next.prev = h, h
		done = c.evict()
	}
	c.mu.Unlock()
	c.closeFile(done)
}

// Retire closes the file as soon as nobody uses it. The handle may be nil.
func (h *Handle) Retire() {
	if h == nil {
		return
	}
	var done vfs.File
	h.cache.mu.Lock()
	h.retired = true
	if h.File != nil && h.users == 0 {
		h.unlink()
		done = h.detach()
	}
	h.cache.mu.Unlock()
	h.cache.closeFile(done)
}

func (h *Handle) unlink() {
	h.prev.next, h.next.prev = h.next, h.prev
	h.prev, h.next = nil, nil
}

func (h *Handle) detach() vfs.File {
	file := h.File
	h.File = nil
	h.cache.open--
	return file
}

// evict takes out the oldest idle file if too many are open.
func (c *fileCache) evict() vfs.File {
	oldest := c.idle.next
	if c.open <= c.limit || oldest == &c.idle {
		return nil
	}
	oldest.unlink()
	return oldest.detach()
}

// closeFile only logs a failure, since durability rests on fsync and never on close.
func (c *fileCache) closeFile(file vfs.File) {
	if file == nil {
		return
	}
	if err := file.Close(); err != nil {
		c.logger.Warn("cannot close a file", "error", err)
	}
}

// overfull reports whether more files are in use than the cache may hold.
func (c *fileCache) overfull() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open > c.limit
}

// close closes the idle files now, and the others when they are released.
func (c *fileCache) close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = 0
	for file := c.evict(); file != nil; file = c.evict() {
		err = errors.Join(err, file.Close())
	}
	return err
}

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
