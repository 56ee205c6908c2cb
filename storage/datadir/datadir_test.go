package datadir_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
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
	want := datadir.Identity{ClusterID: "c", NodeID: 1, DiskID: d.Identity().DiskID, Runs: []messages.UUID{{7}, {8}}}
	must(t, errors.Join(d.Bind(1), d.RecordRun(messages.UUID{7}), d.Stamp("c"), d.Bind(1), d.RecordRun(messages.UUID{8})))
	d = boot(t, disk)
	if !reflect.DeepEqual(d.Identity(), want) || !errors.Is(d.Bind(2), datadir.ErrForeign) {
		t.Fatalf("identity %+v", d.Identity())
	}
	disk.Wipe()
	if boot(t, disk).Identity().DiskID == want.DiskID {
		t.Fatal("an empty disk kept its ID")
	}
}

func TestOnlyTheLastRunsAreKept(t *testing.T) {
	d := boot(t, simdisk.New(1))
	for i := range 300 {
		must(t, d.RecordRun(messages.UUID{byte(i >> 8), byte(i)}))
	}
	if runs := d.Identity().Runs; len(runs) != 256 || runs[0] != (messages.UUID{0, 44}) || runs[255] != (messages.UUID{1, 43}) {
		t.Errorf("%d runs, from %v to %v", len(runs), runs[0], runs[len(runs)-1])
	}
}

func record(id messages.PartitionID, extent datadir.Extent) []datadir.LogRecord {
	return []datadir.LogRecord{{Folder: datadir.Folder{Topic: "a-b", ID: id}, Extent: extent}}
}

func TestCleanStopCountsOnceAndLeavesWhatWasCommitted(t *testing.T) {
	exact := datadir.Extent{Committed: 8, Start: 2, End: messages.EpochEnd{Epoch: 1, EndOffset: 9}}
	for seed := range uint64(20) {
		disk := simdisk.New(seed)
		d := boot(t, disk)
		use(t, disk, d, first)
		must(t, d.MarkClean(7, metadata.SupportedLevel, record(first, exact)))
		must(t, boot(t, disk).KeepClean())
		d = boot(t, disk)
		if d.CleanBrokerEpoch() != 7 || d.TakeExtent(first) != exact || d.TakeExtent(first) != (datadir.Extent{}) {
			t.Fatal("a clean stop is not seen, or its extent is given twice")
		}
		d = boot(t, disk)
		if d.WasClean() || d.CleanBrokerEpoch() != -1 || d.TakeExtent(first) != (datadir.Extent{Committed: 8, Start: 2}) {
			t.Fatal("a crash counts as clean, or forgets what was committed")
		}
	}
}

func TestARemovedFolderIsMissingEvenOnceItIsMadeAgain(t *testing.T) {
	for seed := range uint64(20) {
		disk := simdisk.New(seed)
		d := boot(t, disk)
		path, err := d.Partition("a-b", first)
		must(t, errors.Join(err, d.RecordLogs(record(first, datadir.Extent{}))))
		if boot(t, disk).TakeExtent(first).Missing {
			t.Fatal("a power cut took a folder that was listed")
		}
		must(t, errors.Join(disk.Mount().RemoveAll(path), disk.Mount().SyncDir(d.Path())))
		use(t, disk, boot(t, disk), first)
		if !boot(t, disk).TakeExtent(first).Missing {
			t.Fatal("the loss was forgotten")
		}
	}
}

// The first release's mark names the folders that were in use, and no offsets.
func TestAMarkWithoutOffsetsShowsAnEmptiedFolder(t *testing.T) {
	for _, emptied := range []bool{false, true} {
		disk := simdisk.New(1)
		path, fs := use(t, disk, boot(t, disk), first), disk.Mount()
		mark, err := msgpack.Marshal(map[string]any{"epoch": 7, "folders": []datadir.Folder{{Topic: "a-b", ID: first, Used: true}}})
		must(t, errors.Join(err, vfs.Format{Magic: "TRCS", Version: 1}.Write(fs, "/var/data/troupe.clean", msgpack.RawMessage(mark))))
		if emptied {
			must(t, errors.Join(fs.Remove(path+"/0.log"), fs.SyncDir(path)))
		}
		if d := boot(t, disk); d.CleanBrokerEpoch() != 7 || d.TakeExtent(first) != (datadir.Extent{Missing: emptied}) {
			t.Errorf("emptied: %v", emptied)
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
		d = boot(t, disk)
		if logs(disk) != max(1-i, 0) {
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
	use(t, disk, d, first)
	if logs(disk) != 1 {
		t.Fatalf("the disk holds %v", disk.Files())
	}
}
