package vfs

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Docker Desktop's mounts count blocks of 4 KiB, and prefer transfers of 1 MiB.
func TestSpaceIsCountedInBlocksAndNotInTransfers(t *testing.T) {
	got := spaceOf(&unix.Statfs_t{Bsize: 1 << 20, Frsize: 4 << 10, Blocks: 100 << 18, Bfree: 30 << 18, Bavail: 25 << 18})
	if want := (Space{Total: 100 << 30, Usable: 25 << 30}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
