package storage_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func (r *rig) shorten(path string, size int64) {
	f, err := r.disk.Mount().Open(path, vfs.ReadWrite)
	r.must(err)
	r.must(errors.Join(f.Truncate(size), f.Close()))
}

func TestTornTailIsCut(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(13)
	r.restart()
	r.fill(3)
	r.disk.Kill()
	r.shorten(segmentPath(10, ".log"), 570)
	r.boot()
	r.wantRange(0, 15)
	if size := len(r.disk.Contents(segmentPath(10, ".log"))); size != 500 || r.Err() != nil || r.HighWatermark() != 13 {
		t.Fatalf("%d bytes are left, high watermark %d, error %v", size, r.HighWatermark(), r.Err())
	}
}

func TestDamageIsReportedAndNeverCutUnasked(t *testing.T) {
	for name, c := range map[string]struct {
		harm                   func(r *rig)
		base, position, offset int64
	}{
		"short last segment": {func(r *rig) { r.shorten(segmentPath(20, ".log"), 300) }, 20, 300, 23},
		"missing first":      {func(r *rig) { r.must(r.fs.Remove(segmentPath(0, ".log"))) }, 0, 0, 0},
		"missing middle":     {func(r *rig) { r.must(r.fs.Remove(segmentPath(10, ".log"))) }, 10, 0, 10},
		"missing last":       {func(r *rig) { r.must(r.fs.Remove(segmentPath(20, ".log"))) }, 20, 0, 20},
		"flipped record":     {func(r *rig) { r.must(r.disk.FlipBit(segmentPath(10, ".log"), 480)) }, 10, 400, 14},
		"flipped offset":     {func(r *rig) { r.must(r.disk.FlipBit(segmentPath(10, ".log"), 405)) }, 10, 400, 10},
	} {
		t.Run(name, func(t *testing.T) {
			config := smallConfig()
			config.ScrubIntervalMs = 1000
			r := newRig(t, 1, config)
			r.fill(25)
			all := r.batches()
			r.must(r.Close())
			c.harm(r)
			r.boot()
			if err := r.pass(2000); !errors.As(err, new(*segment.Damage)) || r.Close() == nil {
				t.Fatalf("no damage found: %v", err)
			}
			before := r.disk.Files()
			r.disk.PowerLoss()
			r.boot()
			d := r.Damage()
			if d == nil || d.File != segmentPath(c.base, ".log") || d.Position != c.position || d.Offset != c.offset {
				t.Fatalf("after a restart: %v", d)
			}
			if _, err := r.Read(0, 1, 100, true); err == nil || r.HighWatermark() != 25 || r.EndOffset() != 25 || !slices.Equal(r.disk.Files(), before) {
				t.Fatal("the damaged log was read or changed, or forgot what it should hold")
			}
			r.must(r.run(r.CutDamage(r.now)))
			r.wantRange(0, c.offset)
			r.must(r.AppendReplicated(join(all[c.offset:]), 0, 25, r.now))
			r.restart()
			r.must(r.pass(2000))
			if !bytes.Equal(join(r.batches()), join(all)) {
				t.Fatal("the healed log differs")
			}
		})
	}
}

func TestRestoringTheFileEndsTheDamage(t *testing.T) {
	config := smallConfig()
	config.ScrubIntervalMs = 1000
	r := newRig(t, 1, config)
	r.fill(25)
	backup, err := vfs.ReadFile(r.fs, segmentPath(0, ".log"))
	r.must(errors.Join(err, r.disk.FlipBit(segmentPath(0, ".log"), 80)))
	if r.pass(2000) == nil {
		t.Fatal("no damage found")
	}
	r.must(vfs.WriteFile(r.fs, segmentPath(0, ".log"), backup))
	r.reopen()
	r.must(r.pass(2000))
	r.wantRange(0, 25)
}

// After a scrub, no flipped bit in any file may change what the log says.
func TestAnyFlippedBitIsFoundOrHarmless(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := smallConfig()
		config.ScrubIntervalMs = 1000
		m := &machine{rig: newRig(t, rapid.Uint64().Draw(t, "disk"), config), t: t}
		for range 6 {
			m.must(errors.Join(m.lead(), m.follow(), m.commit()))
		}
		m.must(m.Close())
		file := rapid.SampledFrom(slices.DeleteFunc(m.disk.Files(), func(f simdisk.FileInfo) bool { return f.Size == 0 })).Draw(t, "file")
		m.must(m.disk.FlipBit(file.Path, m.between(0, file.Size-1)))
		m.boot()
		err := m.pass(2000)
		if damaged := m.Damage() != nil; damaged != strings.HasSuffix(file.Path, ".log") {
			t.Fatalf("after a flip in %s: %v", file.Path, err)
		} else if damaged {
			m.must(m.run(m.CutDamage(m.now)))
			m.model = m.model.below(m.EndOffset())
		} else if err != nil {
			m.reopen()
		}
		m.must(m.pass(2000))
		m.wantModel(m.model)
		m.wantTimes(m.between(launch, launch+50), noLimit)
	})
}

func TestAStampThatBeginsWithTwentyDigitsIsNotTheLogs(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	const stamp = dir + "/01234567890143218765abcdefabcdef.topic"
	r.must(vfs.WriteFile(r.fs, stamp, nil))
	r.fill(3)
	r.must(r.run(r.Reset(10, r.now)))
	r.restart()
	_, err := vfs.ReadFile(r.fs, stamp)
	r.must(err)
}

func TestFlippedEpochOrOffsetPastTheRecoveryPointIsCut(t *testing.T) {
	for _, position := range []int64{205, 214} {
		r := newRig(t, 1, smallConfig())
		r.fill(3)
		r.must(r.disk.FlipBit(segmentPath(0, ".log"), position))
		r.reopen()
		r.wantRange(0, 2)
	}
}

func TestACutTakesNoProducerStateFromADamagedBatch(t *testing.T) {
	const producerEpochAt = 52
	for _, checkpointed := range []bool{false, true} {
		r := newRig(t, 1, smallConfig())
		r.append(sent(1, 0, 0, false))
		r.fill(3)
		if checkpointed {
			r.restart()
		}
		r.must(r.disk.FlipBit(segmentPath(0, ".log"), producerEpochAt))
		if err := r.run(r.Truncate(r.EndOffset()-1, r.now)); r.Damage() == nil {
			t.Fatalf("the cut gave %v, and the producers %+v", err, r.Producers())
		}
	}
}

func TestFailedSyncIsNotRetriedIntoSuccess(t *testing.T) {
	for _, newProcess := range []bool{false, true} {
		config := smallConfig()
		config.FlushMessages = 1
		r := newRig(t, 1, config)
		r.fill(3)
		broken := false
		r.disk.SetFault(func(op simdisk.Op, _ string) error {
			broken = broken || op == simdisk.OpSync
			if broken {
				return simdisk.ErrIO
			}
			return nil
		})
		err := r.work()
		r.disk.SetFault(nil)
		if !errors.Is(err, simdisk.ErrIO) || r.AckableOffset() != 0 || r.NextJob(r.now) != nil || r.Append([]storage.Entry{{Batch: at(0, 0)}}, 0, r.now) == nil {
			t.Fatalf("the log went on after %v", err)
		}
		if newProcess {
			r.disk.Kill()
			r.boot()
		} else {
			r.reopen()
		}
		r.must(r.work())
		if r.AckableOffset() != 3 {
			t.Fatalf("ackable offset %d", r.AckableOffset())
		}
		r.disk.PowerLoss()
		r.boot()
		r.wantRange(0, 3)
	}
}

func TestInterruptedCutRemembersAFailedSync(t *testing.T) {
	for step := 1; step < 20; step++ {
		r := newRig(t, 1, smallConfig())
		r.fill(15)
		r.disk.SetFault(func(op simdisk.Op, _ string) error {
			if op == simdisk.OpSync {
				return simdisk.ErrIO
			}
			return nil
		})
		r.NextJob(r.now).Run()
		r.disk.SetFault(nil)
		r.disk.CrashAfter(step)
		r.Truncate(3, r.now).Run()
		r.disk.Kill()
		r.boot()
		r.restart()
		if got := len(r.batches()); int64(got) != r.EndOffset() || got < 3 {
			t.Fatalf("step %d: %d batches up to offset %d", step, got, r.EndOffset())
		}
	}
}

func TestACutMakesItsOwnRoomOnAFullDisk(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(5)
	r.reopen()
	full := true
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		full = full && op != simdisk.OpTruncate
		if full && op == simdisk.OpCreate && path == segmentPath(2, ".log") {
			return vfs.ErrNoSpace
		}
		return nil
	})
	r.must(r.run(r.Truncate(2, r.now)))
	r.wantRange(0, 2)
}

func TestAnInterruptedCutLeavesNoGapUnmarked(t *testing.T) {
	for step := 1; step < 20; step++ {
		r := newRig(t, 1, smallConfig())
		afterGap := at(0, 0)
		afterGap.SetBaseOffset(1)
		afterGap.SetLeaderEpoch(0)
		r.must(r.AppendReplicated(afterGap, 0, 5, r.now))
		r.disk.CrashAfter(step)
		r.Truncate(0, r.now).Run()
		r.disk.Kill()
		found, err := storage.Inspect(r.disk.Mount(), dir, 0, func(storage.StoredBatch) error { return nil })
		r.must(err)
		r.boot()
		if found.End != r.EndOffset() {
			t.Fatalf("step %d: the inspection ends at %d, and recovery at %d", step, found.End, r.EndOffset())
		}
	}
}

func TestInterruptedResetOfANewPartitionIsDurableOnceSeen(t *testing.T) {
	for seed := range uint64(100) {
		r := newRig(t, seed, smallConfig())
		r.disk.CrashAfter(1 + int(seed%8))
		_ = r.run(r.Reset(50, r.now)) // It fails wherever the process dies.
		r.disk.Kill()
		r.boot()
		start := r.DurableStartOffset()
		r.disk.PowerLoss()
		r.boot()
		r.wantRange(start, start)
	}
}

func TestNewerCheckpointIsRefusedUntouched(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(3)
	r.must(errors.Join(r.Close(), vfs.Format{Magic: "TRCP", Version: 2}.Write(r.fs, dir+"/troupe.checkpoint", nil)))
	before := r.disk.Files()
	if err := r.tryBoot(); !errors.Is(err, vfs.ErrNewerFormat) || !slices.Equal(r.disk.Files(), before) {
		t.Fatal(err)
	}
}

func TestSegmentsAloneMakeALog(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.epoch = 4
	r.fill(35)
	r.must(r.Close())
	for _, path := range r.files("") {
		if !strings.HasSuffix(path, ".log") || path == segmentPath(0, ".log") {
			r.must(r.fs.Remove(path))
		}
	}
	r.boot()
	r.wantRange(10, 35)
	if r.LastEpoch() != 4 || len(r.files(".index")) != 3 {
		t.Fatalf("last epoch %d, indexes %v", r.LastEpoch(), r.files(".index"))
	}
}

func TestAStartThatNoCheckpointGaveIsInDoubtUntilConfirmed(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(25)
	for _, c := range []struct {
		removed []string
		inDoubt bool
	}{
		{[]string{dir + "/troupe.checkpoint"}, false},
		{[]string{dir + "/troupe.checkpoint", segmentPath(0, ".log")}, true},
		{nil, true},
	} {
		r.must(r.Close())
		for _, path := range c.removed {
			r.must(r.fs.Remove(path))
		}
		r.boot()
		r.disk.PowerLoss()
		r.boot()
		if r.StartInDoubt() != c.inDoubt {
			t.Fatalf("without %v, in doubt: %v", c.removed, r.StartInDoubt())
		}
	}
	r.ConfirmStart()
	r.must(errors.Join(r.run(r.Truncate(22, r.now)), r.Close()))
	r.boot()
	r.wantRange(10, 22)
	if r.StartInDoubt() || len(r.files(".guessed")) > 0 {
		t.Fatal("the doubt is back")
	}
}

func TestOpenReadsNothingBeforeTheRecoveryPoint(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(95)
	r.must(r.work())
	r.fill(2)
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		if op == simdisk.OpRead && path < segmentPath(90, "") {
			return simdisk.ErrIO
		}
		return nil
	})
	r.reopen()
	r.wantRange(0, 97)
}

func TestCutsBelowTheRecoveryPoint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{rig: newRig(t, rapid.Uint64().Draw(t, "disk"), smallConfig()), t: t}
		for range 3 {
			for range 5 {
				m.must(errors.Join(m.lead(), m.commit(), m.doWork()))
			}
			m.restart()
			offset := m.between(0, m.EndOffset()-1)
			m.must(m.run(m.Truncate(offset, m.now)))
			m.model = m.model.below(offset)
			m.wantModel(m.model)
			m.must(m.retry())
		}
	})
}

func TestAppendsAfterACutNeverShowThroughALease(t *testing.T) {
	for _, cut := range []int64{0, 2} {
		r := newRig(t, 1, smallConfig())
		r.fill(5)
		old := join(r.batches())
		slice, err := r.Read(0, 5, anyBytes, true)
		r.must(err)
		job := r.Truncate(cut, r.now)
		if _, err := r.Read(0, 1, 100, true); !errors.Is(err, storage.ErrBusy) {
			t.Fatal(err)
		}
		r.must(r.run(job))
		r.reopen()
		for range 5 {
			r.append(keyed(r.now, &batch.Producer{ID: -1}, "new", "data"))
		}
		seen := make([]byte, slice.Lease.Len())
		if n, _ := slice.Lease.ReadAt(seen, 0); !bytes.HasPrefix(old, seen[:n]) {
			t.Fatalf("cut at %d: the lease shows new data", cut)
		}
		slice.Lease.Release()
	}
}

func TestOpeningAgainFencesTheOldLogAndItsJobs(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(15)
	old, job := r.Log, r.NextJob(r.now)
	var err error
	r.Log, err = storage.Open(r.store, dir, r.config, r.now)
	r.must(err)
	before := r.disk.Files()
	job.Run()
	if err := old.Append([]storage.Entry{{Batch: at(0, 0)}}, 0, r.now); !errors.Is(err, volume.ErrClosed) || !slices.Equal(r.disk.Files(), before) {
		t.Fatalf("the old log still works: %v", err)
	}
	old.Abandon()
	r.fill(1)
}
