package vfs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestReadingChangesNoInode(t *testing.T) {
	dir := t.TempDir()
	file, longAgo := filepath.Join(dir, "file"), time.Unix(1e9, 0)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(WriteFile(OS, file, []byte("text")))
	check(os.Chtimes(file, longAgo, time.Now()))
	check(os.Chtimes(dir, longAgo, time.Now()))
	_, err := ReadFile(OS, file)
	check(err)
	_, err = OS.List(dir)
	check(err)
	for _, path := range []string{dir, file} {
		var info unix.Stat_t
		check(unix.Stat(path, &info))
		if read := time.Unix(info.Atim.Unix()); !read.Equal(longAgo) {
			t.Errorf("%s was marked as read at %v", path, read)
		}
	}
}
