package datadir_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

var first, second = messages.PartitionID{Topic: messages.UUID{1}, Index: 3}, messages.PartitionID{Topic: messages.UUID{2}, Index: 3}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// boot cuts the power and opens the folder.
func boot(t *testing.T, disk *simdisk.Disk) *datadir.Dir {
	t.Helper()
	disk.PowerLoss()
	d, err := datadir.Open(disk.Mount(), "/var/data", rand.Uint64)
	must(t, err)
	return d
}

// use makes a partition, and stores a file in it as durably as a log would.
func use(t *testing.T, disk *simdisk.Disk, d *datadir.Dir, id messages.PartitionID) string {
	t.Helper()
	path, err := d.Partition("a-b", id)
	must(t, err)
	must(t, errors.Join(vfs.ReplaceFile(disk.Mount(), path+"/0.log", []byte("x")), disk.Mount().SyncDir(d.Path())))
	return path
}

func logs(disk *simdisk.Disk) int {
	return len(slices.DeleteFunc(disk.Files(), func(f simdisk.FileInfo) bool { return !strings.HasSuffix(f.Path, ".log") }))
}

func TestIdentityAndLock(t *testing.T) {
	disk := simdisk.New(1)
	d := boot(t, disk)
	if _, err := datadir.Open(disk.Mount(), "/var/data", rand.Uint64); !errors.Is(err, vfs.ErrLocked) {
		t.Fatalf("second open: %v", err)
	}
	want := datadir.Identity{ClusterID: "c", NodeID: 1, DiskID: d.Identity().DiskID}
	must(t, errors.Join(d.Bind("", 1), d.Bind("c", 1), d.Bind("", 1)))
	if d = boot(t, disk); d.Identity() != want || !errors.Is(d.Bind("c", 2), datadir.ErrForeign) || !errors.Is(d.Bind("x", 1), datadir.ErrForeign) {
		t.Fatalf("identity %+v", d.Identity())
	}
	if disk.Wipe(); boot(t, disk).Identity().DiskID == want.DiskID {
		t.Fatal("an empty disk kept its ID")
	}
}

func TestCleanStopCountsOnceAndOnlyWithItsPartitions(t *testing.T) {
	for seed := range uint64(20) {
		disk := simdisk.New(seed)
		d := boot(t, disk)
		path := use(t, disk, d, first)
		_, err := d.Partition("unused", second)
		must(t, errors.Join(err, d.MarkClean(7)))
		if d = boot(t, disk); !d.WasClean() || d.CleanBrokerEpoch() != 7 {
			t.Fatal("a clean stop is not seen")
		}
		if d = boot(t, disk); d.WasClean() || d.CleanBrokerEpoch() != -1 {
			t.Fatal("a crash counts as clean")
		}
		fs := disk.Mount()
		must(t, errors.Join(d.MarkClean(8), fs.Remove(path+"/0.log"), fs.SyncDir(path)))
		if boot(t, disk).WasClean() {
			t.Fatal("clean although a partition was emptied")
		}
	}
}

func TestAnotherTopicsFolderIsKeptAsideUntilItIsRemoved(t *testing.T) {
	disk := simdisk.New(1)
	d := boot(t, disk)
	use(t, disk, d, first)
	use(t, disk, d, second)
	folders, err := d.Partitions()
	if want := []datadir.Folder{{Topic: "a-b", ID: second, Used: true}}; err != nil || !slices.Equal(folders, want) || logs(disk) != 2 {
		t.Fatalf("%v, %v, files %v", folders, err, disk.Files())
	}
	for i, id := range []messages.PartitionID{first, second, second} {
		must(t, d.Remove("a-b", id))
		if d = boot(t, disk); logs(disk) != max(1-i, 0) {
			t.Fatalf("after removal %d: %v", i, disk.Files())
		}
	}
}

func TestInterruptedRemovalLeavesAllOrNothing(t *testing.T) {
	for seed := range uint64(60) {
		disk := simdisk.New(seed)
		d := boot(t, disk)
		use(t, disk, d, first)
		disk.CrashAfter(1 + int(seed%4))
		if d.Remove("a-b", first) == nil {
			t.Fatal("no crash")
		}
		if folders, err := boot(t, disk).Partitions(); err != nil || len(folders) != logs(disk) {
			t.Fatalf("seed %d: %v, files %v", seed, err, disk.Files())
		}
	}
}

func TestForeignFoldersAndBadNamesAreRefusedUntouched(t *testing.T) {
	disk := simdisk.New(1)
	d := boot(t, disk)
	fs := disk.Mount()
	must(t, errors.Join(fs.Mkdir("/var/data/t-3"), vfs.WriteFile(fs, "/var/data/t-3/partition.metadata", nil),
		fs.Mkdir("/kafka"), vfs.WriteFile(fs, "/kafka/meta.properties", nil)))
	before := disk.Files()
	if _, err := datadir.Open(fs, "/kafka", rand.Uint64); !errors.Is(err, datadir.ErrForeign) {
		t.Errorf("Kafka's data folder: %v", err)
	}
	if _, err := d.Partition("t", first); !errors.Is(err, datadir.ErrForeign) {
		t.Errorf("Kafka's partition: %v", err)
	}
	must(t, d.Remove("t", first))
	for _, topic := range []string{"", "../x", "a/b", `a\b`, "a\x00", strings.Repeat("a", 254)} {
		if _, err := d.Partition(topic, first); err == nil || d.Remove(topic, first) == nil {
			t.Errorf("topic %q is accepted", topic)
		}
	}
	if !slices.Equal(disk.Files(), before) {
		t.Errorf("files changed to %v", disk.Files())
	}
}

func TestAPartitionThatComesBackFinishesItsFailedRemoval(t *testing.T) {
	disk := simdisk.New(1)
	d := boot(t, disk)
	use(t, disk, d, first)
	disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpRemove {
			return simdisk.ErrIO
		}
		return nil
	})
	if d.Remove("a-b", first) == nil {
		t.Fatal("the removal did not fail")
	}
	disk.SetFault(nil)
	if use(t, disk, d, first); logs(disk) != 1 {
		t.Fatalf("the disk holds %v", disk.Files())
	}
}
