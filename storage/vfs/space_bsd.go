//go:build unix && !linux

package vfs

import "golang.org/x/sys/unix"

// blockSize returns the unit of the block counts. macOS has no Frsize: its Bsize is that
// unit, and the best size for a transfer is in Iosize.
func blockSize(s *unix.Statfs_t) int64 { return int64(s.Bsize) }
