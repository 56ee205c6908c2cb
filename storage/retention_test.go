package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func TestRetentionByTimeUnderASlowReader(t *testing.T) {
	config := smallConfig()
	config.RetentionMs = 10_000
	r := newRig(t, 1, config)
	r.fill(10)
	want := join(r.batches())
	slice, err := r.Read(0, 10, anyBytes, true)
	r.must(errors.Join(err, r.pass(4000)))
	r.fill(5)
	r.must(r.pass(6000))
	r.wantRange(0, 15)
	r.must(r.pass(1))
	r.wantRange(10, 15)
	r.must(r.pass(4000))
	r.wantRange(15, 15)
	if _, err := r.Read(14, 15, 100, true); !errors.Is(err, storage.ErrOutOfRange) || len(r.files(".log")) > 0 {
		t.Fatalf("%v, with files %v", err, r.files(".log"))
	}
	got := make([]byte, slice.Lease.Len())
	if _, err := slice.Lease.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the lease lost its bytes: %v", err)
	}
	slice.Lease.Release()
	if r.disk.OpenFiles() != 0 {
		t.Fatalf("%d files are open", r.disk.OpenFiles())
	}
	r.restart()
	r.wantRange(15, 15)
	if r.LastEpoch() != 0 {
		t.Fatal("an emptied log forgot its last epoch")
	}
}

func TestASegmentThatCannotBeRemovedIsTriedAgain(t *testing.T) {
	config := smallConfig()
	config.RetentionMs = 10_000
	r := newRig(t, 1, config)
	r.fill(25)
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		if op == simdisk.OpRemove && path == segmentPath(0, ".log") {
			return simdisk.ErrIO
		}
		return nil
	})
	r.must(r.pass(20_000))
	if len(r.files(".log")) != 1 {
		t.Fatalf("one file that fails leaves %v", r.files(".log"))
	}
	r.disk.SetFault(nil)
	r.must(r.pass(r.config.CheckpointMs))
	if len(r.files(".log")) != 0 {
		t.Fatalf("a disk that works again keeps %v", r.files(".log"))
	}
}

func TestASegmentThatExpiresUnsyncedIsNeverSynced(t *testing.T) {
	config := smallConfig()
	config.RetentionBytes = 1000
	r := newRig(t, 1, config)
	r.fill(15)
	r.must(r.pass(config.RetentionCheckMs))
	r.fill(40)
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		if op == simdisk.OpSync && path == segmentPath(20, ".log") {
			return simdisk.ErrIO
		}
		return nil
	})
	r.now += config.RetentionCheckMs
	r.must(r.work())
	r.disk.PowerLoss()
	r.boot()
	r.wantRange(40, 55)
}

func TestRecordsThatArriveExpiredStayForACheckInterval(t *testing.T) {
	r := newRig(t, 1, storage.DefaultConfig())
	r.append(keyed(1000, nil, "k", "v"))
	r.SetHighWatermark(1)
	r.must(r.pass(r.config.RetentionCheckMs))
	r.wantRange(0, 1)
	r.must(r.pass(1))
	r.wantRange(1, 1)
}

func TestRetentionBySizeStopsAtTheHighWatermark(t *testing.T) {
	config := smallConfig()
	config.RetentionBytes = 500
	r := newRig(t, 1, config)
	r.fill(15)
	for range 30 {
		r.append(keyed(r.now, nil, "k", "v"))
	}
	r.must(r.work())
	r.wantRange(10, 45)
}

func TestAdvanceStartBecomesDurable(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(25)
	r.AdvanceStart(13)
	if r.DurableStartOffset() != 0 {
		t.Fatal("durable before any job")
	}
	r.must(r.work())
	if r.DurableStartOffset() != 13 || len(r.files(".log")) != 2 {
		t.Fatalf("durable start %d, files %v", r.DurableStartOffset(), r.files(".log"))
	}
	r.disk.PowerLoss()
	r.boot()
	r.wantRange(13, 25)
}

func TestRollByAgeAndFlushByTime(t *testing.T) {
	config := smallConfig()
	config.SegmentMs, config.FlushMs = 1000, 300
	r := newRig(t, 1, config)
	r.fill(1)
	r.must(r.work())
	r.now -= 3_600_000 // Setting the clock back must not put the flush off.
	r.must(r.pass(299))
	if r.SyncedOffset() != 0 {
		t.Fatal("synced early")
	}
	r.must(r.pass(1))
	if r.SyncedOffset() != 1 {
		t.Fatal("not synced")
	}
	for i, now := range []int64{launch + 1000, launch + 1001} {
		r.now = now
		r.fill(1)
		if len(r.files(".log")) != i+1 {
			t.Fatalf("segments %v", r.files(".log"))
		}
	}
}

func TestManyPartitionsAreCheap(t *testing.T) {
	const partitions, maxOpen = 200, 16
	r := newRig(t, 1, smallConfig())
	r.store = volume.New(r.fs, volume.Options{MaxOpenFiles: maxOpen})
	syncs := 0
	r.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpSync || op == simdisk.OpSyncDir {
			syncs++
		}
		return nil
	})
	var logs []*storage.Log
	var leases []messages.Lease
	for i := range partitions {
		path := fmt.Sprintf("/data/p-%d", i)
		r.must(r.fs.Mkdir(path))
		var err error
		r.Log, err = storage.Open(r.store, path, r.config, r.now)
		r.must(err)
		if _, timer := r.NextDue(r.now); timer {
			t.Fatal("an empty log wants a timer")
		}
		r.fill(1)
		slice, err := r.Read(0, 1, 100, true)
		r.must(err)
		logs, leases = append(logs, r.Log), append(leases, slice.Lease)
	}
	if syncs > 0 || r.disk.OpenFiles() > maxOpen {
		t.Fatalf("%d syncs, %d open files", syncs, r.disk.OpenFiles())
	}
	for i, lease := range leases {
		got := make([]byte, lease.Len())
		r.Log = logs[i]
		if _, err := lease.ReadAt(got, 0); err != nil || !bytes.Equal(got, r.batches()[0]) {
			t.Fatalf("lease %d: %v", i, err)
		}
		lease.Release()
		r.must(r.pass(r.config.CheckpointMs))
		if _, timer := r.NextDue(r.now); timer {
			t.Fatal("an idle log wants a timer")
		}
	}
	r.must(r.store.Close())
	if r.disk.OpenFiles() != 0 {
		t.Fatalf("%d files stay open", r.disk.OpenFiles())
	}
}

// stalledRig returns a log whose sync job has been handed out and has not run, as on a saturated
// disk. Offsets 0 and 1 are an idempotent batch and an open transaction, and a segment has ten batches.
func stalledRig(t *testing.T, seed uint64, checkpointed bool) (r *rig, stalled *storage.Job) {
	config := smallConfig()
	config.RetentionBytes = 2000
	r = newRig(t, seed, config)
	r.append(keyed(r.now, &batch.Producer{ID: 1}, "k", strings.Repeat("v", 31)))
	r.append(keyed(r.now, &batch.Producer{ID: 2, Transactional: true}, "k", strings.Repeat("v", 31)))
	if checkpointed {
		r.fill(13)
		r.must(r.work())
	}
	r.fill(25 - int(r.EndOffset()))
	return r, r.NextJob(r.now)
}

func TestExpiredSegmentsAreDeletedWhileASyncIsStalled(t *testing.T) {
	for _, checkpointed := range []bool{false, true} {
		r, stalled := stalledRig(t, 1, checkpointed)
		r.disk.SetFault(func(op simdisk.Op, path string) error {
			if op == simdisk.OpSync && !strings.Contains(path, "troupe.checkpoint") {
				t.Errorf("the deletion waited for a sync of %s", path)
			}
			return nil
		})
		for range 50 {
			r.fill(10)
			r.must(r.work())
			if segments := r.files(".log"); len(segments) > 3 {
				t.Fatalf("retention.bytes allows three segments, and the folder has %v", segments)
			}
		}
		r.disk.SetFault(nil)
		r.must(errors.Join(r.run(stalled), r.work()))
		if indexes := r.files(".index"); len(indexes) != 3 {
			t.Fatalf("after the sync, the folder has %v", indexes)
		}
		r.disk.PowerLoss()
		r.boot()
		r.wantRange(500, 525)
	}
}

func TestDeletingAheadOfASyncSurvivesACrashAtEveryStep(t *testing.T) {
	// The log's new start lies before, at and after the ends of the stored checkpoint and of the stalled one.
	for _, more := range []int{10, 20, 40} {
		for variant := range 4 {
			checkpointed, losePower := variant&1 != 0, variant&2 != 0
			for step, finished := 1, false; !finished; step++ {
				r, stalled := stalledRig(t, uint64(step), checkpointed)
				r.epoch++
				r.fill(more)
				end, synced, want := r.EndOffset(), r.SyncedOffset(), r.Producers()
				r.disk.CrashAfter(step)
				_ = errors.Join(r.work(), r.run(stalled), r.work()) // They fail once the process has died.
				_, err := r.fs.List("/")
				finished, synced = err == nil, max(synced, r.SyncedOffset())
				r.disk.Kill()
				if losePower {
					r.disk.PowerLoss()
				}
				r.boot()
				r.must(r.work())
				if r.EndOffset() < synced || !losePower && r.EndOffset() != end || len(r.batches()) != int(r.EndOffset()-r.StartOffset()) {
					t.Fatalf("%d more, variant %d, step %d: the log spans %d to %d, and was synced to %d of %d", more, variant, step, r.StartOffset(), r.EndOffset(), synced, end)
				}
				// A cut replays from the snapshot at the log's start.
				r.restart()
				if r.EndOffset() > r.StartOffset()+2 {
					r.must(r.run(r.Truncate(r.StartOffset()+2, r.now)))
				}
				if r.EndOffset() >= 2 && (!slices.Equal(r.Producers(), want) || r.LastEpoch() < 0) {
					t.Fatalf("%d more, variant %d, step %d: epoch %d, and producers %+v, want %+v", more, variant, step, r.LastEpoch(), r.Producers(), want)
				}
			}
		}
	}
}

func TestADeletionAndASyncMayEndInEitherOrder(t *testing.T) {
	orders := map[string]func(deletion, stalled *storage.Job){
		"the deletion last": func(deletion, stalled *storage.Job) {
			stalled.Run()
			deletion.Run()
		},
		"both at once": func(deletion, stalled *storage.Job) {
			var both sync.WaitGroup
			both.Go(deletion.Run)
			both.Go(stalled.Run)
			both.Wait()
		},
	}
	for name, run := range orders {
		for _, more := range []int{10, 20, 40} {
			for _, checkpointed := range []bool{false, true} {
				r, stalled := stalledRig(t, 1, checkpointed)
				r.fill(more)
				deletion, want := r.NextJob(r.now), r.Producers()
				run(deletion, stalled)
				r.must(errors.Join(r.Finish(stalled, r.now), r.Finish(deletion, r.now)))
				start, synced := r.StartOffset(), r.SyncedOffset()
				r.disk.PowerLoss()
				r.boot()
				if r.Err() != nil || r.StartOffset() != start || r.EndOffset() < synced || !slices.Equal(r.Producers(), want) {
					t.Fatalf("%s, %d more: the log spans %d to %d, want %d to at least %d (%v, producers %+v)", name, more, r.StartOffset(), r.EndOffset(), start, synced, r.Err(), r.Producers())
				}
			}
		}
	}
}
