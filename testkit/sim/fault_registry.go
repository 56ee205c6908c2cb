package sim

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// controller gives the process that last took the lock, if it still runs.
func (w *world) controller() *brokerProcess {
	if w.image.Controller == messages.NoNode {
		return nil
	}
	return w.broker(w.image.Controller).proc
}

func (f *fault) stopRegistry() {
	f.report("it stops")
	restart := f.registry.Stop()
	f.checkHealthFails("the registry is down")
	f.waitLong()
	f.report("it is back")
	restart()
	if f.Loop.OneIn(2) {
		// Restarting Consul ends its sessions.
		for _, b := range f.brokers {
			if b.proc != nil {
				b.proc.link.Expire()
			}
		}
	}
}

func (f *fault) loseLock() {
	if proc := f.controller(); proc != nil {
		f.report("the session of %s ends", proc.name)
		proc.link.Expire()
	}
}

func (f *fault) loseAnswer() {
	f.interceptWrite(8*time.Second, func(from *simregistry.Client, _ registry.Commit) (simregistry.AppendFault, bool) {
		failure := simregistry.AppendFault{LoseAnswer: true}
		if f.Loop.OneIn(2) {
			failure.Delay = f.Loop.Between(time.Millisecond, 2*time.Second)
		}
		f.report("%s is not told of its write, which lands after %v", f.owner(from), failure.Delay)
		return failure, true
	})
}

// rollBackRegistry has the registry lose some or all of the metadata, and then restores it.
func (f *fault) rollBackRegistry() {
	var backup registry.MetadataLog
	if f.Loop.OneIn(2) {
		backup = f.registry.Backup()
		f.waitLong()
	}
	// A restore finds only what some broker has stored, and a controller detects a rollback only if it reaches a
	// broker that is ahead. So the cluster must be healthy.
	if !f.aloneInHealthyCluster() || backup.Head != nil && backup.Head.Position == f.image.Position {
		return
	}
	f.report("it goes back to %+v", backup.Head)
	f.registryLostData = true
	f.registry.Replace(backup)
	f.checkHealthFails("the registry has lost metadata")
	f.waitLong()
	f.orderRestores(f.registry, false, func() bool { return f.registryLostData })
}
