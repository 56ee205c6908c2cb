package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// noAccessTime keeps the first read after a write from changing the file's inode. A restart
// would otherwise write two inodes for each partition.
const noAccessTime = unix.O_NOATIME

// maxVector is the kernel's IOV_MAX.
const maxVector = 1024

// vectors exists because unix.Pwritev allocates for more than eight buffers.
var vectors = sync.Pool{New: func() any { return new([maxVector]unix.Iovec) }}

func (f *osFile) WriteVectorAt(buffers [][]byte, position int64) error {
	if len(buffers) == 1 {
		_, err := f.WriteAt(buffers[0], position)
		return err
	}
	array := vectors.Get().(*[maxVector]unix.Iovec)
	defer vectors.Put(array)
	for written := 0; ; { // written counts the bytes of buffers[0] that are done
		for len(buffers) > 0 && written >= len(buffers[0]) {
			written -= len(buffers[0])
			buffers = buffers[1:]
		}
		if len(buffers) == 0 {
			return nil
		}
		vector := array[:min(len(buffers), maxVector)]
		for i := range vector {
			b := buffers[i]
			if i == 0 {
				b = b[written:]
			}
			vector[i].Base = unsafe.SliceData(b)
			vector[i].SetLen(len(b))
		}
		n, err := f.pwritev(vector, position)
		clear(vector)
		if err != nil {
			return &fs.PathError{Op: "write", Path: f.Name(), Err: err}
		}
		written += n
		position += int64(n)
	}
}

func (f *osFile) pwritev(vector []unix.Iovec, position int64) (int, error) {
	defer runtime.KeepAlive(f)
	for {
		// The kernel takes the position as two words, and ignores the second on 64 bits.
		n, _, errno := unix.Syscall6(unix.SYS_PWRITEV, f.fd, uintptr(unsafe.Pointer(&vector[0])),
			uintptr(len(vector)), uintptr(position), uintptr(position>>32), 0)
		switch {
		case errno == unix.EINTR:
		case errno != 0:
			return 0, errno
		case n == 0:
			return 0, io.ErrShortWrite
		default:
			return int(n), nil
		}
	}
}

// Sync uses fdatasync, which covers the size but spares the write of the file's times.
func (f *osFile) Sync() error {
	defer runtime.KeepAlive(f)
	for {
		switch err := unix.Fdatasync(int(f.fd)); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

func (f *osFile) ReadCachedAt(p []byte, position int64) (int, error) {
	defer runtime.KeepAlive(f)
	switch n, err := unix.Preadv2(int(f.fd), [][]byte{p}, position, unix.RWF_NOWAIT); {
	case err == nil && n == len(p):
		return n, nil
	case err == nil || errors.Is(err, unix.EAGAIN):
		return 0, ErrNotCached
	default: // Not every file system has the flag. Any other error comes again.
		return f.ReadAt(p, position)
	}
}

// yieldCore cannot fail. It keeps Go's processor, as it is back in a moment.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// writeBack waits until the disk has taken a range. A failure is reported only once,
// so a later Sync would not show it.
func writeBack(fd uintptr, position, size int64) error {
	err := unix.SyncFileRange(int(fd), position, size, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINTR) {
		return nil // the Sync does it all
	}
	return os.NewSyscallError("sync_file_range", err)
}

// blockSize returns the unit of the block counts. On Linux, Bsize is only the best size
// for a transfer, which on virtiofs is 256 blocks. The kernel fills in Frsize for a
// file system that gives none.
func blockSize(s *unix.Statfs_t) int64 {
	return int64(s.Frsize) //nolint:unconvert // The field's type differs between processors.
}
