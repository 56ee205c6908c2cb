package sim

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// The faults in this file are an operator's mistakes with the folders of stopped brokers.

const cleanStopFile = dataDir + "/troupe.clean"

// shutDown stops brokers, most often cleanly, and gives the functions that let each start again.
func (f *fault) shutDown(brokers ...*broker) (revivals []func()) {
	together := f.Loop.OneIn(2)
	for _, b := range brokers {
		if f.Loop.OneIn(4) || !b.stoppable() {
			revivals = append(revivals, f.crash(b, false))
			continue
		}
		revivals = append(revivals, b.keepDown())
		f.beginStop(b)
		if !together {
			f.awaitExit(b)
		}
	}
	for _, b := range brokers {
		f.awaitExit(b)
	}
	return revivals
}

// withAll gives a broker alone, or else last after all the others.
func (f *fault) withAll(b *broker) []*broker {
	if f.Loop.OneIn(2) {
		return []*broker{b}
	}
	return append(slices.DeleteFunc(slices.Clone(f.brokers), func(other *broker) bool { return other == b }), b)
}

// tamper stops a broker, perhaps with the whole cluster, changes its folder, and starts
// it first. Where the rules promise to notice such a change, which noticed says of the
// stopped broker, it may cost no record of which another replica has a copy.
func (f *fault) tamper(b *broker, noticed func() bool, change func()) {
	revivals := f.shutDown(f.withAll(b)...)
	if noticed() && b.loseSpare() || b.lose(history.DiskLoss) {
		b.loss.hidden, b.tampered = true, true
		change()
	}
	for _, revive := range slices.Backward(revivals) {
		revive()
		f.stayDown()
	}
}

func (b *broker) stoppedCleanly() bool { return b.disk.Contents(cleanStopFile) != nil }

// backUp gives a copy of a broker's disk that has since grown old, or nil.
func (f *fault) backUp(b *broker) *simdisk.Disk {
	if b.loss != nil || b.sickDisk > 0 || !b.registered() {
		return nil
	}
	f.report("%s is backed up", b.name)
	backup := b.disk.Backup()
	f.burst()
	f.hold(100*time.Millisecond, 3*time.Second)
	return backup
}

// someFolder picks one of the partition folders on a disk, or gives "".
func (f *fault) someFolder(disk *simdisk.Disk) string {
	files := slices.DeleteFunc(disk.Files(), func(file simdisk.FileInfo) bool { return path.Dir(path.Dir(file.Path)) != dataDir })
	if len(files) == 0 {
		return ""
	}
	return path.Dir(sched.Pick(f.Loop, files...).Path)
}

func (f *fault) restorePartition() {
	b := f.victim()
	if backup := f.backUp(b); backup != nil {
		f.tamper(b, b.stoppedCleanly, func() { f.putBack(b, f.someFolder(backup), backup) })
	}
}

func (f *fault) restoreDataFolder() {
	b := f.victim()
	backedUp, backup := b.life, f.backUp(b)
	if backup == nil {
		return
	}
	if f.Loop.OneIn(2) {
		f.shutDown(b)[0]()
		f.linger()
	}
	// A copy from the last run looks like a power cut.
	older, starts := b.life != backedUp && b.registered(), b.starts
	f.tamper(b, func() bool { return older }, func() {
		f.putBack(b, dataDir, backup)
		b.loss.outdated = b.loss.spare && b.starts == starts
	})
}

func (f *fault) putBack(b *broker, folder string, backup *simdisk.Disk) {
	if folder != "" {
		f.report("%s of %s is put back", folder, b.name)
		b.disk.Restore(folder, backup)
	}
}

func (f *fault) removePartition() {
	b := f.victim()
	f.tamper(b, b.stoppedCleanly, func() {
		if folder := f.someFolder(b.disk); folder != "" {
			f.report("%s of %s is removed", folder, b.name)
			b.disk.Delete(folder)
		}
	})
}

// spoilFile deletes any one file, or damages one of the broker's own. Other faults damage the rest.
func (f *fault) spoilFile() {
	b, own := f.victim(), f.Loop.OneIn(3)
	f.tamper(b, b.stoppedCleanly, func() {
		files := slices.DeleteFunc(b.disk.Files(), func(file simdisk.FileInfo) bool {
			return (path.Dir(file.Path) == dataDir) != own || strings.Contains(file.Path, setaside.Folder)
		})
		// A log with a hole cannot lead, so another copy must be sure to last.
		if len(files) == 0 || !own && !b.loss.spare && !b.mayRot() {
			return
		}
		b.loss.rotten = b.loss.rotten || !own
		file := sched.Pick(f.Loop, files...)
		b.spoilt = append(b.spoilt, file.Path)
		if path.Ext(file.Path) == ".topic" {
			b.spoilt = append(b.spoilt, path.Dir(file.Path))
		}
		if own && file.Size > 0 && f.Loop.OneIn(2) {
			f.flipByte(b, file.Path, f.Loop.Rand.Int64N(file.Size))
			return
		}
		f.report("%s of %s is deleted", file.Path, b.name)
		b.disk.Delete(file.Path)
	})
}

// startEmpty starts one broker, or all, without their volumes, and then mounts those one
// at a time. That may cost no record, whatever the minimum ISR.
func (f *fault) startEmpty() {
	// A partition with one replica could come to lie on a folder that is then given up.
	sole := func(t workload.TopicPlan) bool { return t.Replicas == 1 }
	if slices.ContainsFunc(f.plan.Topics, sole) || f.plan.Admin && f.plan.Promise.MinISR == 1 || !f.lossless() {
		return
	}
	brokers := f.withAll(f.victim())
	revivals, volumes := f.shutDown(brokers...), map[*broker]*simdisk.Disk{}
	if f.lossless() {
		for _, b := range brokers {
			f.report("%s starts on an empty folder", b.name)
			volumes[b], b.tampered = b.disk.Backup(), true
			b.disk.Delete(dataDir)
			b.noteLoss(loss{counted: true, hidden: true, spare: true, unmounted: true})
		}
	}
	for _, revive := range revivals {
		revive()
	}
	f.linger()
	for len(volumes) > 0 {
		if b := sched.Pick(f.Loop, brokers...); volumes[b] != nil && f.mount(b, volumes[b]) {
			delete(volumes, b)
			f.stayDown()
		}
		f.Sleep(100 * time.Millisecond)
	}
}

// mount puts a broker's real folder back, unless a partition depends on the one in its place.
func (f *fault) mount(b *broker, volume *simdisk.Disk) bool {
	if !b.dispensable() || b.aloneInSync() {
		return false
	}
	defer f.shutDown(b)[0]()
	if !b.dispensable() || b.aloneInSync() {
		return false
	}
	f.putBack(b, dataDir, volume)
	b.noteLoss(loss{counted: true, hidden: true, spare: true})
	return true
}
