package sim

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
	"github.com/troupe-mq/troupe/testkit/simdisk"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The faults in this file are an operator's mistakes with brokers' folders and their backups.

const cleanStopFile = dataDir + "/troupe.clean"

// shutDown stops brokers, most often cleanly, and gives the functions that let each start again.
func (f *fault) shutDown(brokers ...*broker) (restarts []func()) {
	together := f.Loop.OneIn(2)
	for _, b := range brokers {
		if f.Loop.OneIn(4) || !b.stoppable() {
			restarts = append(restarts, f.crash(b, false))
			continue
		}
		restarts = append(restarts, b.keepDown())
		f.beginStop(b)
		if !together {
			f.awaitExit(b)
		}
	}
	for _, b := range brokers {
		f.awaitExit(b)
	}
	return restarts
}

// aloneOrLast gives, at random, either b alone or all brokers with b last.
func (f *fault) aloneOrLast(b *broker) []*broker {
	if f.Loop.OneIn(2) {
		return []*broker{b}
	}
	return append(slices.DeleteFunc(slices.Clone(f.brokers), func(other *broker) bool { return other == b }), b)
}

// tamper stops a broker, perhaps with the whole cluster, calls change on its files, and starts it before the
// others. detectable reports whether the stopped broker is sure to detect the change. If so, no record that
// another replica holds may be lost.
func (f *fault) tamper(b *broker, detectable func() bool, change func()) {
	restarts := f.shutDown(f.aloneOrLast(b)...)
	if detectable() && b.tryLoseCopied() || b.tryLose(history.DiskLoss) {
		b.loss.undetected, b.tampered = true, true
		change()
	}
	for _, restart := range slices.Backward(restarts) {
		restart()
		f.stayDown()
	}
}

func (b *broker) stoppedCleanly() bool { return b.disk.Contents(cleanStopFile) != nil }

// backUp copies a broker's disk and waits for more writes, so that the copy is stale. It gives nil if the broker
// is unhealthy.
func (f *fault) backUp(b *broker) *simdisk.Disk {
	if b.loss != nil || b.diskFaults > 0 || !b.registered() {
		return nil
	}
	f.report("%s is backed up", b.name)
	backup := b.disk.Backup()
	f.burst()
	f.wait(100*time.Millisecond, 3*time.Second)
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
	backedUp, backup := b.proc, f.backUp(b)
	if backup == nil {
		return
	}
	if f.Loop.OneIn(2) {
		f.shutDown(b)[0]()
		f.waitLong()
	}
	// A backup from the latest run cannot be told from a power loss, so only an older one is detectable.
	older, starts := b.proc != backedUp && b.registered(), b.starts
	f.tamper(b, func() bool { return older }, func() {
		f.putBack(b, dataDir, backup)
		b.loss.outdated = b.loss.copiedElsewhere && b.starts == starts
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

// removeOldest deletes a log's checkpoint and its first segment, which leaves what looks like a whole log.
func (f *fault) removeOldest() {
	b := f.victim()
	f.burst()
	f.waitLong()
	f.tamper(b, b.stoppedCleanly, func() {
		if segments := b.segments(); len(segments) > 0 {
			folder := path.Dir(sched.Pick(f.Loop, segments...))
			oldest := segments[slices.IndexFunc(segments, func(name string) bool { return path.Dir(name) == folder })]
			f.report("%s of %s is deleted, with the checkpoint", oldest, b.name)
			b.disk.Delete(oldest)
			b.disk.Delete(folder + "/troupe.checkpoint")
		}
	})
}

// damageFile deletes any one file, or damages one of the broker's own. Other faults damage the rest.
func (f *fault) damageFile() {
	b, own := f.victim(), f.Loop.OneIn(3)
	f.tamper(b, b.stoppedCleanly, func() {
		files := slices.DeleteFunc(b.disk.Files(), func(file simdisk.FileInfo) bool {
			return (path.Dir(file.Path) == dataDir) != own || strings.Contains(file.Path, setaside.Folder)
		})
		// A replica with a gap in its log cannot lead, so another copy must be sure to survive.
		if len(files) == 0 || !own && !b.loss.copiedElsewhere && !b.mayCorrupt() {
			return
		}
		b.loss.corrupt = b.loss.corrupt || !own
		file := sched.Pick(f.Loop, files...)
		b.damagedPaths = append(b.damagedPaths, file.Path)
		if path.Ext(file.Path) == ".topic" {
			b.damagedPaths = append(b.damagedPaths, path.Dir(file.Path))
		}
		if own && file.Size > 0 && f.Loop.OneIn(2) {
			f.flipByte(b, file.Path, f.Loop.Rand.Int64N(file.Size))
			return
		}
		f.report("%s of %s is deleted", file.Path, b.name)
		b.disk.Delete(file.Path)
	})
}

// startEmpty starts one broker, or all, without their volumes, and then mounts those one at a time. No record may
// be lost, whatever the minimum ISR.
func (f *fault) startEmpty() {
	// A partition with one replica could be placed in the empty folder, and would be lost when the volume is
	// mounted.
	sole := func(t workload.TopicPlan) bool { return t.Replicas == 1 }
	if slices.ContainsFunc(f.plan.Topics, sole) || f.plan.Admin && f.plan.Guarantees.MinISR == 1 || !f.lossless() {
		return
	}
	brokers := f.aloneOrLast(f.victim())
	restarts, volumes := f.shutDown(brokers...), map[*broker]*simdisk.Disk{}
	if f.lossless() {
		for _, b := range brokers {
			f.report("%s starts on an empty folder", b.name)
			volumes[b], b.tampered = b.disk.Backup(), true
			b.disk.Delete(dataDir)
			b.noteLoss(loss{counted: true, undetected: true, copiedElsewhere: true, unmounted: true})
		}
	}
	for _, restart := range restarts {
		restart()
	}
	// A partition that was made on the empty folders has no real folder to wait for.
	onNoVolume := func(p namedPartition) bool {
		inFolder := func(file simdisk.FileInfo) bool { return path.Dir(file.Path) == folderOf(p) }
		return !slices.ContainsFunc(brokers, func(b *broker) bool { return volumes[b] != nil && slices.ContainsFunc(volumes[b].Files(), inFolder) })
	}
	f.waitLong()
	for len(volumes) > 0 {
		if f.healing && f.allRegistered() {
			f.forceElectionsIn(onNoVolume)
		}
		if b := sched.Pick(f.Loop, brokers...); volumes[b] != nil && f.mount(b, volumes[b]) {
			delete(volumes, b)
			f.stayDown()
		}
		f.Sleep(100 * time.Millisecond)
	}
}

// mount puts a broker's real folder back, unless the temporary one holds records that no other replica could
// serve.
func (f *fault) mount(b *broker, volume *simdisk.Disk) bool {
	if !b.fullyCopied() || b.aloneInSync() {
		return false
	}
	defer f.shutDown(b)[0]()
	if !b.fullyCopied() || b.aloneInSync() {
		return false
	}
	f.putBack(b, dataDir, volume)
	b.noteLoss(loss{counted: true, undetected: true, copiedElsewhere: true})
	return true
}

// startCopy runs a process on a backup until end is called. It uses a spare host, which can reach every broker.
func (f *fault) startCopy(of *broker, backup *simdisk.Disk, registry *simregistry.Registry) (clone *broker, end func()) {
	clone = &broker{world: f.world, id: of.id, host: f.plan.Brokers + 1, name: "the copy", disk: backup, registry: registry}
	f.spareHostInUse = true
	clone.start()
	return clone, func() {
		clone.exit(false)
		f.spareHostInUse = false
	}
}

// startTwice starts an old copy of a running broker's folder, which must not displace the original. The copy may
// rightly take over from a broker that fails, so it is stopped when another fault begins.
func (f *fault) startTwice() {
	b := f.victim()
	backup := f.backUp(b)
	if backup == nil || f.spareHostInUse || !f.aloneInHealthyCluster() {
		return
	}
	f.report("a copy of %s starts", b.name)
	original := b.proc
	clone, end := f.startCopy(b, backup, f.registry)
	defer end()
	f.await(2*time.Second, func(e event) bool { return e.kind == beganFault })
	if clone.proc != nil && clone.proc.ready || b.proc != original {
		f.Fail("an old copy of %s has displaced it", b.name)
	}
}

// drill restores one broker's backup against a separate registry, and deletes the topics there, which must not
// affect the real cluster. The simulated peer link checks no secret, since every backup holds the real one anyway.
func (f *fault) drill() {
	b := f.victim()
	backup := f.backUp(b)
	if backup == nil || f.spareHostInUse {
		return
	}
	f.report("a copy of %s starts with a registry of its own", b.name)
	registry := simregistry.New(f.Loop)
	clone, end := f.startCopy(b, backup, registry)
	defer end()
	f.orderRestores(registry, true, func() bool { return clone.proc != nil && !clone.proc.ready && !f.healing })
	if proc := clone.proc; proc != nil && proc.ready {
		f.report("the copy deletes the topics")
		request := kmsg.NewPtrDeleteTopicsRequest()
		for _, t := range f.plan.Topics {
			request.TopicNames = append(request.TopicNames, t.Name)
		}
		proc.node.Controller().Admin(request, time.Second, func(kmsg.Response, messages.Code) {})
		f.waitLong()
	}
	for _, b := range f.brokers {
		if b.proc != nil && b.proc.ready && b.proc.node.View().Position.Generation > f.image.Position.Generation {
			f.Fail("%s has taken its metadata from a drill", b.name)
		}
	}
}
