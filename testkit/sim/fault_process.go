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
func (f *fault) crash(b *broker, powerLost bool) (restart func()) {
	powerLost = powerLost && b.tryLose(history.PowerLoss)
	if powerLost {
		f.report("%s loses power", b.name)
	} else {
		f.report("%s is killed", b.name)
	}
	b.exit(powerLost)
	return b.keepDown()
}

func (b *broker) keepDown() (restart func()) {
	b.keptDown++
	return func() {
		b.keptDown--
		b.start()
	}
}

// stayDown waits while a broker is down. Half of the waits end before the controller can notice.
func (f *fault) stayDown() {
	if f.Loop.OneIn(2) {
		f.wait(5*time.Millisecond, 500*time.Millisecond)
	} else {
		f.waitLong()
	}
}

func (f *fault) crashAndRestart(b *broker, powerLost bool) {
	defer f.crash(b, powerLost)()
	f.stayDown()
}

func (f *fault) cutPower() {
	if b := f.victim(); b.tryLose(history.PowerLoss) {
		f.crashAndRestart(b, true)
	}
}

func (f *fault) crashAll() {
	power := f.Loop.OneIn(2)
	var restarts []func()
	for _, b := range f.brokers {
		restarts = append(restarts, f.crash(b, power))
	}
	for _, i := range f.Loop.Rand.Perm(len(restarts)) {
		f.wait(5*time.Millisecond, 2*time.Second)
		restarts[i]()
	}
}

// crashAtWrite stops a process between two changes to its disk, such as in the
// middle of a segment roll or a truncation.
func (f *fault) crashAtWrite() {
	b := f.victim()
	proc := b.proc
	if proc == nil || b.diskFaults > 0 {
		return
	}
	left := 1 + f.Loop.Rand.IntN(20)
	b.diskFaults++
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op >= simdisk.OpCreate && b.proc == proc && left > 0 {
			left--
			if left == 0 {
				// The process finishes its current step, so we keep the rest of that step from having any effect.
				proc.Kill()
				b.net.Exit(b.id, false)
				f.Wake()
			}
		}
		if left == 0 && b.proc == proc {
			return simdisk.ErrDead
		}
		return nil
	})
	f.workload.Burst(f.target)
	f.Await(4*time.Second, func() bool { return left == 0 || f.healing })
	b.disk.SetFault(nil)
	b.diskFaults--
	if left == 0 && b.proc == proc {
		b.interrupted = true
		f.crashAndRestart(b, f.Loop.OneIn(2))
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
	return b.proc != nil && b.proc.ready && !b.proc.leaving && !b.proc.Paused()
}

// beginStop does what SIGTERM does.
func (f *fault) beginStop(b *broker) {
	f.report("%s is told to stop", b.name)
	proc := b.proc
	proc.leaving = true
	proc.node.Drain(func() { proc.AfterFunc(0, proc.stop) })
}

// awaitExit waits for a broker that is kept down.
func (f *fault) awaitExit(b *broker) {
	for b.proc != nil {
		f.Sleep(20 * time.Millisecond)
	}
}

func (f *fault) pause(b *broker) {
	proc := b.proc
	if proc == nil || proc.Paused() {
		return
	}
	f.report("%s is paused", b.name)
	proc.Pause()
	defer proc.link.SuspendRenewal()()
	f.waitLong()
	f.report("%s resumes", b.name)
	proc.Resume()
	f.net.RetryStalled()
}

// jumpClock stays within message.timestamp.after.max.ms of the clients' clock.
func (f *fault) jumpClock() {
	b := f.victim()
	jump := f.Loop.Between(time.Second, 50*time.Minute)
	b.skew = sched.Pick(f.Loop, -jump, jump)
	f.report("the clock of %s is off by %v", b.name, b.skew)
	if b.proc != nil {
		b.proc.Skew = b.skew
	}
}

func (f *fault) panicActor() {
	b := f.victim()
	for range 1 + f.Loop.Rand.IntN(3) {
		if proc := b.proc; proc != nil && proc.node != nil {
			if actors := proc.node.Stage().Actors(); len(actors) > 0 {
				f.panicIn(b, sched.Pick(f.Loop, actors...))
			}
		}
		f.wait(time.Millisecond, 500*time.Millisecond)
	}
}

func (f *fault) panicIn(b *broker, actor *stage.Ref) {
	f.report("%q panics on %s", actor.Name(), b.name)
	b.proc.downUntil = f.Loop.Elapsed() + 6*time.Second
	actor.Do(func() { panic(injectedPanic) })
}
