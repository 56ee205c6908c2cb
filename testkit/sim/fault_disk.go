package sim

import (
	"path"
	"slices"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// checksumStart is where a batch's checksum lies. Kafka's format leaves the offset,
// length and epoch before it unprotected, so a reader cannot be kept from seeing
// a flip there.
const checksumStart = 17

func (f *fault) wipe() {
	b := f.victim()
	if !b.lose(history.DiskLoss) {
		return
	}
	defer f.crash(b, false)()
	f.report("%s gets an empty disk", b.name)
	b.disk.Wipe()
	f.stayDown()
}

// sicken marks a disk as failing until cure is called.
func (b *broker) sicken() (cure func()) {
	b.sickDisk++
	// A disk that is short of room gives up what was set aside.
	clear(b.inherited)
	b.interrupted = true
	if b.life != nil {
		b.life.excused = true
	}
	return func() { b.sickDisk-- }
}

func (f *fault) fillDisk() {
	b := f.victim()
	if b.sickDisk > 0 {
		return
	}
	defer b.sicken()()
	f.report("the disk of %s is full", b.name)
	// It fills at a stroke, or is left just above the reserve for the producers to fill.
	spare := sched.Pick(f.Loop, 0, f.plan.settings.Limits.DiskReserve)
	b.disk.SetCapacity(b.disk.Used() + spare + 1 + f.Loop.Rand.Int64N(500))
	f.burst()
	f.linger()
	f.report("the disk of %s has room", b.name)
	b.disk.SetCapacity(0)
}

func (f *fault) failDisk() {
	b := f.victim()
	if b.sickDisk > 0 {
		return
	}
	defer b.sicken()()
	syncs, oneIn := f.Loop.OneIn(2) && b.lose(history.PowerLoss), sched.Pick(f.Loop, 1, 4, 20)
	f.report("the disk of %s fails one operation in %d, syncs included: %v", b.name, oneIn, syncs)
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if (syncs || op != simdisk.OpSync && op != simdisk.OpSyncDir) && f.Loop.OneIn(oneIn) {
			return simdisk.ErrIO
		}
		return nil
	})
	f.burst()
	f.linger()
	f.report("the disk of %s works", b.name)
	b.disk.SetFault(nil)
}

func (f *fault) flipBit() {
	b := f.victim()
	f.flipInBatch(b, b.segments())
}

// flipInBatch damages one of the segments, if the plan allows, and reports whether it did.
func (f *fault) flipInBatch(b *broker, segments []string) bool {
	if len(segments) == 0 || !b.mayRot() {
		return false
	}
	name := sched.Pick(f.Loop, segments...)
	data, err := vfs.ReadFile(b.disk.Mount(), name)
	var positions []int
	for rest := data; err == nil; {
		var next batch.Batch
		if next, rest, err = batch.Split(rest); err == nil {
			positions = append(positions, len(data)-len(rest)-1-f.Loop.Rand.IntN(len(next)-checksumStart))
		}
	}
	return len(positions) > 0 && f.flip(b, name, int64(sched.Pick(f.Loop, positions...)))
}

// flipSideBit damages an index, a checkpoint, a snapshot or the stored metadata,
// and often restarts the broker so that the file is read.
func (f *fault) flipSideBit() {
	b := f.victim()
	files := slices.DeleteFunc(b.disk.Files(), func(file simdisk.FileInfo) bool {
		beside := path.Dir(file.Path) != dataDir && path.Ext(file.Path) != ".log"
		return file.Size == 0 || !beside && path.Base(file.Path) != "cluster.metadata"
	})
	if len(files) == 0 || !b.mayRot() {
		return
	}
	file := sched.Pick(f.Loop, files...)
	f.flip(b, file.Path, f.Loop.Rand.Int64N(file.Size))
	if f.Loop.OneIn(2) {
		f.kill(b)
	}
}

func (b *broker) mayRot() bool {
	othersLost := slices.ContainsFunc(b.brokers, func(other *broker) bool { return other != b && other.loss != nil })
	return b.sickDisk == 0 && !othersLost && b.affordable(history.DiskLoss)
}

func (f *fault) flip(b *broker, name string, position int64) bool {
	if !b.lose(history.DiskLoss) {
		return false
	}
	b.loss.rotten = true
	f.workload.Damaged()
	f.flipByte(b, name, position)
	return true
}

func (f *fault) flipByte(b *broker, name string, position int64) {
	f.report("byte %d of %s on %s", position, name, b.name)
	if err := b.disk.FlipBit(name, position); err != nil {
		f.Fail("flip a bit: %w", err)
	}
}
