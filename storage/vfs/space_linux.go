package vfs

import "golang.org/x/sys/unix"

// blockSize returns the unit of the block counts. On Linux, Bsize is only the best size
// for a transfer, which on virtiofs is 256 blocks. The kernel fills in Frsize for a
// file system that gives none.
func blockSize(s *unix.Statfs_t) int64 {
	return int64(s.Frsize) //nolint:unconvert // The field's type differs between processors.
}
