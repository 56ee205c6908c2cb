package storage

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// fileCache keeps the most recently used files of all logs open.
type fileCache struct {
	disk   vfs.FS
	logger *slog.Logger
	// loads counts the calls of [Slice.Load] that are owed or running.
	loads atomic.Int32

	mu sync.Mutex
	// open counts all open files. It exceeds limit only while all are in use.
	open, limit int
	// idle is the sentinel of a ring of open files not in use, the oldest next.
	idle handle
}

// handle is a file that is opened when it is needed. Only the log's owner may
// acquire it; any goroutine may release it.
type handle struct {
	cache *fileCache
	path  string

	// The cache's lock guards these.
	file       vfs.File
	users      int
	retired    bool
	prev, next *handle
}

func (c *fileCache) init(disk vfs.FS, options StoreOptions) {
	c.disk, c.logger, c.limit = disk, options.Logger, options.MaxOpenFiles
	c.idle.prev, c.idle.next = &c.idle, &c.idle
}

// acquire gives the file, which stays open until release.
func (h *handle) acquire(mode vfs.Mode) (vfs.File, error) {
	c := h.cache
	c.mu.Lock()
	if file := h.file; file != nil {
		h.users++
		if h.users == 1 {
			h.leaveRing()
		}
		c.mu.Unlock()
		return file, nil
	}
	c.open++
	evicted := c.evict()
	c.mu.Unlock()
	c.discard(evicted)

	file, err := c.disk.Open(h.path, mode)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.open--
		return nil, err
	}
	h.file, h.users = file, 1
	return file, nil
}

func (h *handle) release() {
	c := h.cache
	var done vfs.File
	c.mu.Lock()
	h.users--
	if h.users == 0 && h.retired {
		done = h.take()
	} else if h.users == 0 {
		h.prev, h.next = c.idle.prev, &c.idle
		h.prev.next, h.next.prev = h, h
		done = c.evict()
	}
	c.mu.Unlock()
	c.discard(done)
}

// retire closes the file as soon as nobody uses it.
func (h *handle) retire() {
	var done vfs.File
	h.cache.mu.Lock()
	h.retired = true
	if h.file != nil && h.users == 0 {
		h.leaveRing()
		done = h.take()
	}
	h.cache.mu.Unlock()
	h.cache.discard(done)
}

func (h *handle) leaveRing() {
	h.prev.next, h.next.prev = h.next, h.prev
	h.prev, h.next = nil, nil
}

func (h *handle) take() vfs.File {
	file := h.file
	h.file = nil
	h.cache.open--
	return file
}

// evict takes out the oldest idle file if too many are open.
func (c *fileCache) evict() vfs.File {
	oldest := c.idle.next
	if c.open <= c.limit || oldest == &c.idle {
		return nil
	}
	oldest.leaveRing()
	return oldest.take()
}

// discard may only log a failure: durability rests on fsync, never on close.
func (c *fileCache) discard(file vfs.File) {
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
