package storage_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// dataFolder opens logs as a broker does.
type dataFolder struct {
	rig
	dir *datadir.Dir
}

func openDataFolder(t tester, disk vfs.FS, path string) *dataFolder {
	d := &dataFolder{rig: rig{t: t, now: launch}}
	var err error
	d.dir, err = datadir.Open(disk, path, func() uint64 { return 1 })
	d.must(err)
	d.store = volume.New(disk, volume.Options{ClosedCleanly: d.dir.TakeClosedCleanly})
	return d
}

func partitionID(index int) messages.PartitionID {
	return messages.PartitionID{Topic: messages.UUID{1}, Index: int32(index)}
}

func (d *dataFolder) open(index int) *storage.Log {
	path, err := d.dir.Partition("t", partitionID(index))
	d.must(err)
	d.Log, err = storage.Open(d.store, path, storage.DefaultConfig(), d.now)
	d.must(err)
	return d.Log
}

// create makes logs of some batches each, and stops cleanly.
func (d *dataFolder) create(logs, batches int) {
	var records []datadir.LogRecord
	for i := range logs {
		d.open(i)
		d.fill(batches)
		d.must(d.Close())
		records = append(records, datadir.LogRecord{
			Folder: datadir.Folder{Topic: "t", ID: partitionID(i)}, Extent: datadir.Extent{End: messages.EpochEnd{EndOffset: int64(batches)}},
		})
	}
	d.must(errors.Join(d.dir.MarkClean(1, metadata.SupportedLevel, records), d.dir.Close()))
}

func TestOpeningAndClosingAnIdleLogSyncsAndWritesNothing(t *testing.T) {
	const open, list, read = simdisk.OpOpen, simdisk.OpList, simdisk.OpRead
	for batches, want := range [][]simdisk.Op{{open, list}, {open, list, open, list, read}} {
		disk := simdisk.New(1)
		openDataFolder(t, disk.Mount(), "/data").create(1, batches)
		d := openDataFolder(t, disk.Mount(), "/data")
		var ops []simdisk.Op
		disk.SetFault(func(op simdisk.Op, _ string) error { ops = append(ops, op); return nil })
		d.must(d.open(0).Close())
		if !slices.Equal(ops, want) {
			t.Errorf("with %d batches: %v, want %v", batches, ops, want)
		}
		// This run may have left a checkpoint whose name is not durable.
		d.open(0)
		if batches > 0 && !slices.Contains(ops, simdisk.OpSyncDir) {
			t.Errorf("a second opening did not sync the folder: %v", ops)
		}
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleLogIsSmall(t *testing.T) {
	const count = 500
	for batches, most := range map[int]int{0: 1500, 300: 1600} {
		disk := simdisk.New(1)
		d := openDataFolder(t, disk.Mount(), "/data")
		logs := make([]*storage.Log, count)
		for i := range logs {
			logs[i] = d.open(i)
			d.fill(batches)
			d.must(d.pass(storage.DefaultConfig().CheckpointMs))
		}
		d.must(d.store.Close())
		with := liveHeap()
		runtime.KeepAlive(logs)
		d.rig = rig{}
		each := (with - liveHeap()) / count
		runtime.KeepAlive(d)
		t.Logf("a log of %d batches holds %d bytes", batches, each)
		if each > most {
			t.Errorf("that is more than %d", most)
		}
	}
}

// BenchmarkRestart opens and closes 200 logs after a clean stop.
func BenchmarkRestart(b *testing.B) {
	const count = 200
	for batches := range 2 {
		path := b.TempDir()
		openDataFolder(b, vfs.OS, path).create(count, batches)
		b.Run(fmt.Sprint(batches, " batches"), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				d := openDataFolder(b, vfs.OS, path)
				b.StartTimer()
				for i := range count {
					d.must(d.open(i).Close())
				}
				b.StopTimer()
				d.must(errors.Join(d.dir.KeepClean(), d.dir.Close()))
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "µs/log")
		})
	}
}
