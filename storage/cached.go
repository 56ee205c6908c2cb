package storage

import "github.com/troupe-mq/troupe/storage/vfs"

// maxLoads bounds the threads that wait for the disk on behalf of readers, in all
// logs. At the bound, a read waits for the disk itself.
const maxLoads = 64

// cachedFile reads only from the page cache, and remembers what it last asked for.
type cachedFile struct {
	vfs.File
	position int64
	size     int
}

func (f *cachedFile) ReadAt(p []byte, position int64) (int, error) {
	f.position, f.size = position, len(p)
	return f.ReadCachedAt(p, position)
}

// loader gives a function that brings those bytes into the cache. It takes over the
// caller's use of the handle.
func (f *cachedFile) loader(h *handle) func() {
	file, position, size := f.File, f.position, f.size
	h.cache.loads.Add(1)
	return func() {
		defer h.cache.loads.Add(-1)
		defer h.release()
		_, _ = file.ReadAt(make([]byte, size), position) // the next read meets any error again
	}
}
