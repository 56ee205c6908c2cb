package storage

import "github.com/troupe-mq/troupe/storage/vfs"

// maxLoads bounds the threads that wait for the disk to find a reader's batches, in all
// logs. At the bound, a read waits for that itself.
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

// loader gives a function that brings a range of a file into the cache. It takes over
// the caller's use of the handle.
func (f *folder) loader(h *handle, file vfs.File, from, to int64) func() {
	h.cache.loads.Add(1)
	return func() {
		defer h.cache.loads.Add(-1)
		defer h.release()
		buffer := scanBuffers.Get().(*[longRead]byte)
		defer scanBuffers.Put(buffer)
		var courtesy vfs.Courtesy
		for ; from < to; from += politeIO {
			if _, err := file.ReadAt(buffer[:min(politeIO, to-from)], from); err != nil {
				return // the read meets it again
			}
			courtesy.Offer(f.disk)
		}
	}
}
