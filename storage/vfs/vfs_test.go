package vfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/storage/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVectorWriteOfMoreBuffersThanOneCallTakes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	f, err := vfs.OS.Open(path, vfs.Create)
	must(t, err)
	var buffers [][]byte
	for i := range 2500 {
		buffers = append(buffers, bytes.Repeat([]byte{byte(i)}, i%7))
	}
	must(t, f.WriteVectorAt(buffers, 3))
	must(t, f.Sync())
	must(t, f.Close())
	got, err := vfs.ReadFile(vfs.OS, path)
	must(t, err)
	if want := append(make([]byte, 3), bytes.Join(buffers, nil)...); !bytes.Equal(got, want) {
		t.Fatalf("the file's %d bytes differ from the %d written", len(got), len(want))
	}
}

func TestLockKeepsOutASecondHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	held, err := vfs.OS.Lock(path)
	must(t, err)
	if _, err := vfs.OS.Lock(path); !errors.Is(err, vfs.ErrLocked) {
		t.Fatalf("second lock: %v", err)
	}
	must(t, held.Close())
	held, err = vfs.OS.Lock(path)
	must(t, err)
	must(t, held.Close())
}

func TestFormat(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	must(t, vfs.MkdirAll(vfs.OS, dir))
	must(t, vfs.MkdirAll(vfs.OS, dir))
	path := filepath.Join(dir, "f")
	v1, v2 := vfs.Format{Magic: "TEST", Version: 1}, vfs.Format{Magic: "TEST", Version: 2}
	var got string
	if err := v1.Read(vfs.OS, path, &got); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("missing file: %v", err)
	}
	must(t, v2.Write(vfs.OS, path, "hello"))
	if err := v2.Read(vfs.OS, path, &got); err != nil || got != "hello" {
		t.Fatalf("read %q, %v", got, err)
	}
	if err := v1.Read(vfs.OS, path, &got); !errors.Is(err, vfs.ErrNewerFormat) {
		t.Fatalf("older reader: %v", err)
	}
	entries, err := vfs.OS.List(dir)
	must(t, err)
	if want := []vfs.Entry{{Name: "f", Size: 16}}; !slices.Equal(entries, want) {
		t.Fatalf("folder holds %v", entries)
	}
	frame := v1.Encode([]byte("hello"))
	for i := range frame {
		flipped := bytes.Clone(frame)
		flipped[i] ^= 4
		for _, bad := range [][]byte{flipped, frame[:i]} {
			if _, err := v1.Decode(bad); !errors.Is(err, vfs.ErrCorrupt) {
				t.Fatalf("damage at byte %d: %v", i, err)
			}
		}
	}
	if space, err := vfs.OS.Space(dir); err != nil || space.Usable <= 0 || space.Usable > space.Total {
		t.Fatalf("space %+v, %v", space, err)
	}
}
