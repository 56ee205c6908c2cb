package simdisk_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func TestRestoreBringsBackOneFolderDurably(t *testing.T) {
	disk := simdisk.New(1)
	write := func(text string, names ...string) {
		t.Helper()
		for _, name := range names {
			if err := errors.Join(vfs.MkdirAll(disk.Mount(), name[:2]), vfs.WriteFile(disk.Mount(), name, []byte(text))); err != nil {
				t.Fatal(err)
			}
		}
	}
	write("old", "/a/1", "/b/1")
	backup := disk.Backup()
	write("newer", "/a/1", "/a/2", "/b/1", "/c/1")

	disk.Restore("/a", backup)
	disk.Restore("/c", backup)
	want := []simdisk.FileInfo{{Path: "/a/1", Size: 3}, {Path: "/b/1", Size: 5}}
	if got := disk.Files(); !slices.Equal(got, want) || disk.Used() != 8 {
		t.Fatalf("the disk holds %v, in %d bytes", got, disk.Used())
	}
	disk.Delete("/b")
	disk.PowerLoss()
	if got := disk.Files(); !slices.Equal(got, want[:1]) || string(disk.Contents("/a/1")) != "old" || len(backup.Files()) != 2 {
		t.Fatalf("after a power loss the disk holds %v, and the backup %v", got, backup.Files())
	}
}
