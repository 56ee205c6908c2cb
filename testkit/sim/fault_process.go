package sim

import (
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// crash ends a broker's process, and gives the function that lets it start again.
// A power loss that the settings do not survive becomes a kill.
func (f *fault) crash(b *broker, powerLost bool) (revive func()) {
	powerLost = powerLost && b.lose(history.PowerLoss)
	if powerLost {
		f.report("%s loses power", b.name)
	} else {
		f.report("%s is killed", b.name)
	}
	b.exit(powerLost)
	return b.keepDown()
}

func (b *broker) keepDown() (revive func()) {
	b.keptDown++
	return func() {
		b.keptDown--
		b.start()
	}
}

// stayDown is as likely to end before the controller notices as after.
func (f *fault) stayDown() {
	if f.Loop.OneIn(2) {
		f.hold(5*time.Millisecond, 500*time.Millisecond)
	} else {
		f.linger()
	}
}

func (f *fault) kill(b *broker) {
	defer f.crash(b, false)()
	f.stayDown()
}

func (f *fault) cutPower(b *broker) {
	if !b.lose(history.PowerLoss) {
		return
	}
	defer f.crash(b, true)()
	f.stayDown()
}

func (f *fault) crashAll() {
	power := f.Loop.OneIn(2)
	var revivals []func()
	for _, b := range f.brokers {
		revivals = append(revivals, f.crash(b, power))
	}
	for _, i := range f.Loop.Rand.Perm(len(revivals)) {
		f.hold(5*time.Millisecond, 2*time.Second)
		revivals[i]()
	}
}

// crashAtWrite stops a process between two changes to its disk, such as in the
// middle of a segment roll or a truncation.
func (f *fault) crashAtWrite() {
	b := f.victim()
	l := b.life
	if l == nil || b.sickDisk > 0 {
		return
	}
	left := 1 + f.Loop.Rand.IntN(20)
	b.sickDisk++
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op >= simdisk.OpCreate && b.life == l && left > 0 {
			left--
			if left == 0 {
				// Nothing that the process does from here on may show.
				l.Kill()
				b.net.Exit(b.id, false)
				f.Wake()
			}
		}
		if left == 0 && b.life == l {
			return simdisk.ErrDead
		}
		return nil
	})
	f.workload.Burst(f.target)
	f.Await(4*time.Second, func() bool { return left == 0 || f.healing })
	b.disk.SetFault(nil)
	b.sickDisk--
	if left == 0 && b.life == l {
		b.interrupted = true
		defer f.crash(b, f.Loop.OneIn(2))()
		f.stayDown()
	}
}

func (f *fault) restart() {
	b := f.victim()
	if !b.stoppable() {
		return
	}
	defer b.keepDown()()
	f.beginStop(b)
	f.awaitExit(b)
	f.stayDown()
}

func (b *broker) stoppable() bool {
	return b.life != nil && b.life.ready && !b.life.leaving && !b.life.Paused()
}

// beginStop is SIGTERM.
func (f *fault) beginStop(b *broker) {
	f.report("%s is told to stop", b.name)
	l := b.life
	l.leaving = true
	l.node.Drain(func() { l.AfterFunc(0, l.stop) })
}

// awaitExit waits for a broker that is kept down.
func (f *fault) awaitExit(b *broker) {
	for b.life != nil {
		f.Sleep(20 * time.Millisecond)
	}
}

func (f *fault) pause(b *broker) {
	l := b.life
	if l == nil || l.Paused() {
		return
	}
	f.report("%s is paused", b.name)
	l.Pause()
	defer l.link.Silence()()
	f.linger()
	f.report("%s resumes", b.name)
	l.Resume()
	f.net.Resumed()
}

// jumpClock stays within message.timestamp.after.max.ms of the clients' clock.
func (f *fault) jumpClock() {
	b := f.victim()
	jump := f.Loop.Between(time.Second, 50*time.Minute)
	b.skew = sched.Pick(f.Loop, -jump, jump)
	f.report("the clock of %s is off by %v", b.name, b.skew)
	if b.life != nil {
		b.life.Skew = b.skew
	}
}

func (f *fault) panicActor() {
	b := f.victim()
	for range 1 + f.Loop.Rand.IntN(3) {
		if l := b.life; l != nil && l.node != nil {
			if actors := l.node.Stage().Actors(); len(actors) > 0 {
				f.panicIn(b, sched.Pick(f.Loop, actors...))
			}
		}
		f.hold(time.Millisecond, 500*time.Millisecond)
	}
}

func (f *fault) panicIn(b *broker, actor *stage.Ref) {
	f.report("%q panics on %s", actor.Name(), b.name)
	b.life.downUntil = f.Loop.Elapsed() + 6*time.Second
	actor.Do(func() { panic(injectedPanic) })
}
