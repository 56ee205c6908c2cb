package sim

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// The faults in this file start a copy of a broker's folder on a spare host, from
// which every broker can be reached.

// startCopy runs a process on a backup, until end is called.
func (f *fault) startCopy(of *broker, backup *simdisk.Disk, registry *simregistry.Registry) (guest *broker, end func()) {
	guest = &broker{world: f.world, id: of.id, host: f.plan.Brokers + 1, name: "the copy", disk: backup, registry: registry}
	f.spareHostInUse = true
	guest.start()
	return guest, func() {
		guest.exit(false)
		f.spareHostInUse = false
	}
}

// startTwice starts an old copy of a running broker's folder, which must give way. It
// may rightly take over from a broker that fails, so it ends when another fault begins.
func (f *fault) startTwice() {
	b := f.victim()
	backup := f.backUp(b)
	if backup == nil || f.spareHostInUse || !f.calm() {
		return
	}
	f.report("a copy of %s starts", b.name)
	original := b.life
	guest, end := f.startCopy(b, backup, f.registry)
	defer end()
	f.await(2*time.Second, func(e event) bool { return e.kind == beganFault })
	if guest.life != nil && guest.life.ready || b.life != original {
		f.Fail("an old copy of %s has displaced it", b.name)
	}
}

// drill restores one broker's backup against a registry of its own, and deletes a topic there.
// The simulated peer link asks for no secret, as every backup holds that.
func (f *fault) drill() {
	b := f.victim()
	backup := f.backUp(b)
	if backup == nil || f.spareHostInUse {
		return
	}
	f.report("a copy of %s starts with a registry of its own", b.name)
	registry := simregistry.New(f.Loop)
	guest, end := f.startCopy(b, backup, registry)
	defer end()
	f.orderRestores(registry, true, func() bool { return guest.life != nil && !guest.life.ready && !f.healing })
	if l := guest.life; l != nil && l.ready {
		f.report("the copy deletes the topics")
		request := kmsg.NewPtrDeleteTopicsRequest()
		for _, t := range f.plan.Topics {
			request.TopicNames = append(request.TopicNames, t.Name)
		}
		l.node.Controller().Admin(request, time.Second, func(kmsg.Response, messages.Code) {})
		f.linger()
	}
	for _, b := range f.brokers {
		if b.life != nil && b.life.ready && b.life.node.View().Position.Generation > f.image.Position.Generation {
			f.Fail("%s has taken its metadata from a drill", b.name)
		}
	}
}
