package sim

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// controller gives the process that last took the lock, if it still runs.
func (w *world) controller() *life {
	if w.image.Controller == messages.NoNode {
		return nil
	}
	return w.broker(w.image.Controller).life
}

func (f *fault) stopRegistry() {
	f.report("it stops")
	restart := f.registry.Stop()
	f.linger()
	f.report("it is back")
	restart()
	if f.Loop.OneIn(2) {
		// Restarting Consul ends its sessions.
		for _, b := range f.brokers {
			if b.life != nil {
				b.life.link.Expire()
			}
		}
	}
}

func (f *fault) loseLock() {
	if l := f.controller(); l != nil {
		f.report("the session of %s ends", l.name)
		l.link.Expire()
	}
}

func (f *fault) loseAnswer() {
	f.waylay(8*time.Second, func(from *simregistry.Client, _ registry.Commit) (simregistry.Fate, bool) {
		fate := simregistry.Fate{LoseAnswer: true}
		if f.Loop.OneIn(2) {
			fate.Delay = f.Loop.Between(time.Millisecond, 2*time.Second)
		}
		f.report("%s is not told of its write, which lands after %v", f.owner(from), fate.Delay)
		return fate, true
	})
}

// forgetRegistry has the registry lose some or all of the metadata, and then restores it.
func (f *fault) forgetRegistry() {
	var backup registry.MetadataLog
	if f.Loop.OneIn(2) {
		backup = f.registry.Backup()
		f.linger()
	}
	// A restore finds only what some broker has stored, and a rollback shows only
	// to a controller that can reach a broker which is ahead.
	if !f.calm() || backup.Head != nil && backup.Head.Position == f.image.Position {
		return
	}
	f.report("it goes back to %+v", backup.Head)
	f.forgetful = true
	f.registry.Replace(backup)
	f.linger()
	f.orderRestores(f.registry, false, func() bool { return f.forgetful })
}
