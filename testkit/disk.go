package testkit

import "github.com/troupe-mq/troupe/storage/vfs"

// unsyncedFS is a disk without fsync. Only a power cut could show the difference.
type unsyncedFS struct{ vfs.FS }

func (unsyncedFS) SyncDir(string) error { return nil }

func (fs unsyncedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := fs.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{f}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }
