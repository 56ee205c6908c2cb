package disk_test

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
)

func TestRecordsSetAsideGoOldestFirstBeforeWritesAreRefused(t *testing.T) {
	s := start(t)
	fs := s.disk.Mount()
	var sets []string
	for i, partition := range []string{"/data/b-0", "/data/c-0", "/data/a-0"} {
		set, err := setaside.Add(fs, partition, int64(i), false, func(dir string) error { return vfs.WriteFile(fs, dir+"/records", make([]byte, 2000)) })
		s.must(err)
		sets = append(sets, set)
	}
	for _, step := range []struct {
		free int64
		gone int
	}{{10_000, 0}, {9999, 1}, {7000, 3}} {
		s.leave(step.free)
		for range 12 {
			s.Advance(250 * time.Millisecond)
			s.expect(metadata.DiskSound, true, all...)
		}
		if left, err := setaside.List(fs, "/data"); err != nil || !slices.Equal(left, sets[step.gone:]) {
			t.Fatalf("with %d bytes free: %v are left, %v", step.free, left, err)
		}
	}
}
