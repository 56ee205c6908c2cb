package sim

import (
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
	b.disk.SetCapacity(b.disk.Used() + 1 + f.Loop.Rand.Int64N(500))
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
	segments := b.segments()
	othersLost := slices.ContainsFunc(f.brokers, func(other *broker) bool { return other != b && other.loss != nil })
	if len(segments) == 0 || b.sickDisk > 0 || othersLost || !b.affordable(history.DiskLoss) {
		return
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
	if len(positions) == 0 || !b.lose(history.DiskLoss) {
		return
	}
	position := sched.Pick(f.Loop, positions...)
	b.loss.rotten = true
	f.report("byte %d of %s on %s", position, name, b.name)
	if err := b.disk.FlipBit(name, int64(position)); err != nil {
		f.Fail("flip a bit: %w", err)
	}
}
