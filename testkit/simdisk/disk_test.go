package simdisk_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math/bits"
	"testing"

	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, f vfs.File, data []byte, position int64) {
	t.Helper()
	must(t, f.WriteVectorAt([][]byte{data}, position))
}

func TestPowerLossKeepsWhatWasSyncedAndManglesTheRest(t *testing.T) {
	synced, unsynced := bytes.Repeat([]byte{1}, 100), bytes.Repeat([]byte{2}, 500)
	run := func(seed uint64) (tail []byte, nameKept bool) {
		d := simdisk.New(seed)
		disk := d.Mount()
		f, err := disk.Open("/f", vfs.Create)
		must(t, err)
		put(t, f, synced, 0)
		must(t, errors.Join(f.Sync(), disk.SyncDir("/")))
		put(t, f, unsynced, 100)
		must(t, vfs.WriteFile(disk, "/g", nil))
		d.PowerLoss()
		if err := f.Sync(); !errors.Is(err, simdisk.ErrDead) {
			t.Fatalf("a dead process synced: %v", err)
		}
		data, err := vfs.ReadFile(d.Mount(), "/f")
		if err != nil || !bytes.HasPrefix(data, synced) {
			t.Fatalf("seed %d lost synced data: %v", seed, err)
		}
		return data[100:], len(d.Files()) == 2
	}
	seen := map[string]bool{}
	for seed := range uint64(200) {
		tail, nameKept := run(seed)
		if again, _ := run(seed); !bytes.Equal(tail, again) {
			t.Fatalf("seed %d gave two outcomes", seed)
		}
		for outcome, happened := range map[string]bool{
			"lost": len(tail) == 0, "whole": bytes.Equal(tail, unsynced), "cut": len(tail)%500 != 0,
			"holes": bytes.Contains(tail, []byte{0, 2}), "name kept": nameKept, "name lost": !nameKept,
		} {
			if happened {
				seen[outcome] = true
			}
		}
	}
	if len(seen) != 6 {
		t.Fatalf("saw only %v", seen)
	}
}

func TestReplaceFileIsAtomicAtEveryStep(t *testing.T) {
	for seed := range uint64(300) {
		d := simdisk.New(seed)
		disk := d.Mount()
		must(t, vfs.MkdirAll(disk, "/a/b"))
		must(t, vfs.ReplaceFile(disk, "/a/b/f", []byte("old")))
		d.CrashAfter(1 + int(seed%6))
		replaced := vfs.ReplaceFile(disk, "/a/b/f", []byte("newer")) == nil
		d.PowerLoss()
		data, err := vfs.ReadFile(d.Mount(), "/a/b/f")
		if got := string(data); err != nil || got != "newer" && (replaced || got != "old") {
			t.Fatalf("seed %d: %q, %v", seed, got, err)
		}
	}
}

func TestSecondSyncDoesNotStoreWhatTheFirstLost(t *testing.T) {
	d := simdisk.New(1)
	disk := d.Mount()
	f, err := disk.Open("/f", vfs.Create)
	must(t, err)
	put(t, f, []byte("data"), 0)
	d.SetFault(func(simdisk.Op, string) error { return simdisk.ErrIO })
	if err := f.Sync(); !errors.Is(err, simdisk.ErrIO) {
		t.Fatal(err)
	}
	d.SetFault(nil)
	must(t, errors.Join(f.Sync(), disk.SyncDir("/")))
	d.PowerLoss()
	if data, err := vfs.ReadFile(d.Mount(), "/f"); err != nil || len(data) != 0 {
		t.Fatalf("%q, %v", data, err)
	}
}

func TestFullDiskLocksAndFlips(t *testing.T) {
	d := simdisk.New(1)
	disk := d.Mount()
	d.SetCapacity(10)
	if err := vfs.WriteFile(disk, "/f", make([]byte, 11)); !errors.Is(err, vfs.ErrNoSpace) || d.Used() != 10 {
		t.Fatalf("%v with %d bytes used", err, d.Used())
	}
	must(t, d.FlipBit("/f", 3))
	if data, err := vfs.ReadFile(disk, "/f"); err != nil || bits.OnesCount8(data[3]) != 1 {
		t.Fatalf("%v, %v", data, err)
	}
	must(t, disk.Remove("/f"))
	if _, err := disk.Open("/f", vfs.ReadOnly); !errors.Is(err, fs.ErrNotExist) || d.Used() != 0 {
		t.Fatalf("%v with %d bytes used", err, d.Used())
	}
	_, err := disk.Lock("/lock")
	must(t, err)
	if _, err := disk.Lock("/lock"); !errors.Is(err, vfs.ErrLocked) {
		t.Fatal(err)
	}
	d.Kill()
	_, err = d.Mount().Lock("/lock")
	must(t, err)
}
