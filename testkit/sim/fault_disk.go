package sim

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// checksumStart is the position of a batch's checksum. It does not cover the offset, length and epoch before it,
// so no broker could detect a flip there.
const checksumStart = 17

func (f *fault) wipe() {
	b := f.victim()
	if !b.tryLose(history.DiskLoss) {
		return
	}
	defer f.crash(b, false)()
	f.report("%s gets an empty disk", b.name)
	b.disk.Wipe()
	f.stayDown()
}

// markDiskFaulty marks a disk as failing until undo is called.
func (b *broker) markDiskFaulty() (undo func()) {
	b.diskFaults++
	// A broker that is short of space deletes what it had set aside.
	clear(b.batchesAtStart)
	b.interrupted = true
	if b.proc != nil {
		b.proc.diskFailed = true
	}
	return func() { b.diskFaults-- }
}

func (f *fault) fillDisk() {
	b := f.victim()
	if b.diskFaults > 0 {
		return
	}
	defer b.markDiskFaulty()()
	f.report("the disk of %s is full", b.name)
	// The disk is either full at once, or left just above the reserve for the producers to fill.
	spare := sched.Pick(f.Loop, 0, f.plan.settings.Limits.DiskReserve)
	b.disk.SetCapacity(b.disk.Used() + spare + 1 + f.Loop.Rand.Int64N(500))
	f.burst()
	f.waitLong()
	f.report("the disk of %s has room", b.name)
	b.disk.SetCapacity(0)
}

func (f *fault) failDisk() {
	b := f.victim()
	if b.diskFaults > 0 {
		return
	}
	defer b.markDiskFaulty()()
	syncs, oneIn := f.Loop.OneIn(2) && b.tryLose(history.PowerLoss), sched.Pick(f.Loop, 1, 4, 20)
	f.report("the disk of %s fails one operation in %d, syncs included: %v", b.name, oneIn, syncs)
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if (syncs || op != simdisk.OpSync && op != simdisk.OpSyncDir) && f.Loop.OneIn(oneIn) {
			return simdisk.ErrIO
		}
		return nil
	})
	f.burst()
	f.waitLong()
	f.report("the disk of %s works", b.name)
	b.disk.SetFault(nil)
}

func (f *fault) flipBit() {
	b := f.victim()
	f.flipInBatch(b, b.segments())
}

// flipInBatch damages one of the segments, if the plan allows, and reports whether it did.
func (f *fault) flipInBatch(b *broker, segments []string) bool {
	if len(segments) == 0 || !b.mayCorrupt() {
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
	if len(files) == 0 || !b.mayCorrupt() {
		return
	}
	file := sched.Pick(f.Loop, files...)
	f.flip(b, file.Path, f.Loop.Rand.Int64N(file.Size))
	if f.Loop.OneIn(2) {
		f.crashAndRestart(b, false)
	}
}

func (b *broker) mayCorrupt() bool {
	othersLost := slices.ContainsFunc(b.brokers, func(other *broker) bool { return other != b && other.loss != nil })
	return b.diskFaults == 0 && !othersLost && b.withinGuarantees(history.DiskLoss)
}

func (f *fault) flip(b *broker, name string, position int64) bool {
	if !b.tryLose(history.DiskLoss) {
		return false
	}
	b.loss.corrupt = true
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

// readDamagedBatch flips a bit in a leader's log, and then has a consumer or a coordinator read
// that log from its start. The leader must step down at once, and not wait for the scrub.
func (f *fault) readDamagedBatch() {
	p, topic := f.partition(), f.image.TopicByID(f.target.Topic)
	if p.Leader == messages.NoNode || !f.aloneInHealthyCluster() {
		return
	}
	b, folder := f.broker(p.Leader), path.Join(dataDir, messages.PartitionName(topic.Name, f.target.Index))
	if !f.flipInBatch(b, slices.DeleteFunc(b.segments(), func(name string) bool { return path.Dir(name) != folder })) {
		return
	}
	undisturbed := func(d time.Duration) bool {
		return !f.await(d, func(e event) bool { return e.kind == beganFault }) && !f.healing
	}
	if !undisturbed(workload.ServedUnchecked) {
		return
	}
	if coordination.IsInternalTopic(topic.Name) {
		coordinator := fmt.Sprint("group ", f.target.Index)
		if topic.Name == coordination.Transactions.Topic {
			coordinator = fmt.Sprint("txn ", f.target.Index)
		}
		for _, actor := range b.proc.node.Stage().Actors() {
			if actor.Name() == coordinator {
				f.panicIn(b, actor)
			}
		}
	} else {
		f.workload.Reread(f.target)
	}
	// A batch before the log's start is never read.
	mayBeTrimmed := !coordination.IsInternalTopic(topic.Name) && (f.plan.Admin || f.plan.Topics[0].Retention)
	if undisturbed(time.Second) && !mayBeTrimmed && f.partition().LeaderEpoch == p.LeaderEpoch {
		if _, damaged := b.readLogs(); path.Dir(damaged) == folder {
			f.Fail("%s still leads with %s, a second after a reader met the damage", b.name, damaged)
		}
	}
}
