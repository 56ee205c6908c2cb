package disk

import (
	"errors"
	"math"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	// A sound disk is checked every normalInterval, and also when half of its free space has
	// been written. One that is full or has had an error is checked every alertInterval.
	normalInterval = time.Second
	alertInterval  = 250 * time.Millisecond
	// A disk counts as failing once errorsToFail checks have found an error, and as sound
	// again after cleanChecksToRecover checks in a row without one.
	errorsToFail         = 2
	cleanChecksToRecover = 8
	// A full disk takes records again only when its free space exceeds the reserve by
	// reserve/marginShare, so that leadership does not move back and forth.
	marginShare = 4
	// ballastDelay keeps the ballast out of the way of a broker's start.
	ballastDelay = 2 * time.Second
)

// Config says what to watch.
type Config struct {
	FS  vfs.FS
	Dir string
	// Reserve gives the present value of disk.reserve.bytes.
	Reserve func() int64
}

// watcher is the actor. Its state outlasts a restart, as its lives never overlap.
type watcher struct {
	reserve   func() int64
	budget    *SpaceBudget
	volume    volume
	startedAt time.Time

	full                     bool
	errorChecks, cleanChecks int

	ctx   *stage.Context
	alarm *stage.Alarm
	// recheck is set if a check was asked for while one was under way.
	checking, recheck bool
}

type checkNow struct{}

// Watch checks the disk once, and spawns an actor that goes on doing so. The first check waits
// for the disk, so that a broker which starts on a full one has the ballast's space at once.
func Watch(st *stage.Stage, config Config) *SpaceBudget {
	w := &watcher{reserve: config.Reserve, budget: NewSpaceBudget(), volume: volume{fs: config.FS, dir: config.Dir, logger: st.Logger()}, startedAt: st.Runtime().Now()}
	w.updateBudget(w.volume.measure(w.reserve(), false), false)
	ref := st.Spawn("disk", func() stage.Actor { return w })
	w.budget.requestCheck = func() { ref.Send(checkNow{}) }
	return w.budget
}

func (w *watcher) Start(ctx *stage.Context) {
	w.ctx, w.alarm, w.checking = ctx, ctx.NewAlarm(w.check), false
	w.scheduleCheck()
}

func (w *watcher) Receive(*stage.Context, any) {
	// After an error the next check is due soon, and errors must not be counted more often than that.
	if w.errorChecks == 0 {
		w.check()
	}
}

func (*watcher) Stop(*stage.Context) {}

func (w *watcher) alert() bool { return w.full || w.errorChecks > 0 }

func (w *watcher) scheduleCheck() {
	pause := normalInterval
	if w.alert() {
		pause = alertInterval
	}
	w.alarm.By(w.ctx.Now().Add(pause))
}

func (w *watcher) check() {
	w.recheck = w.checking
	if w.checking {
		return
	}
	w.checking = true
	var (
		measured measurement
		reserve  = w.reserve()
		failed   = w.budget.failed.Swap(false)
		test     = w.budget.probeWanted.Swap(false) || w.alert()
		ballast  = !test && w.ctx.Now().Sub(w.startedAt) >= ballastDelay
	)
	w.ctx.Go(func() {
		measured = w.volume.measure(reserve, test)
		if ballast {
			w.volume.createBallast(&measured)
		}
	}, func() {
		w.checking = false
		w.updateBudget(measured, failed)
		w.scheduleCheck()
		if w.recheck && w.errorChecks == 0 {
			w.check()
		}
	})
}

// updateBudget sets the thresholds from a measurement. failed says that a write to a log has failed since the last check.
func (w *watcher) updateBudget(s measurement, failed bool) {
	noSpace := errors.Is(s.err, vfs.ErrNoSpace)
	if failed || s.err != nil && !noSpace {
		w.errorChecks, w.cleanChecks = min(w.errorChecks+1, errorsToFail), 0
	} else {
		w.cleanChecks = min(w.cleanChecks+1, cleanChecksToRecover)
	}
	if w.cleanChecks == cleanChecksToRecover {
		w.errorChecks = 0
	}
	if !s.measured {
		s.free = math.MaxInt64
	}
	w.full = noSpace || s.free < s.reserve || w.full && s.free-s.reserve < s.reserve/marginShare

	b, floor, compactionFloor := w.budget, s.reserve, s.reserve+s.reserve/marginShare
	if w.full {
		floor, compactionFloor = math.MaxInt64, s.reserve/2
	}
	moveFloor := s.reserve + s.headroom
	if w.full || s.free < moveFloor || b.LowSpace() && s.free-moveFloor < s.reserve/marginShare {
		moveFloor = math.MaxInt64
	}
	b.floors[Moves].Store(moveFloor)
	b.compactionFloor.Store(compactionFloor)
	b.floors[Records].Store(floor)
	b.floors[InSyncCopies].Store(s.reserve / 2)
	b.floors[CoordinatorState].Store(s.ballast / 2)
	b.checkAt.Store(s.free/2 + s.reserve/2)
	b.free.Store(s.free)
	w.updateState(s)
}

func (w *watcher) updateState(s measurement) {
	state := metadata.DiskSound
	if w.errorChecks == errorsToFail {
		state = metadata.DiskFailing
	} else if w.full {
		state = metadata.DiskFull
	}
	if w.budget.state.Swap(int32(state)) == int32(state) {
		return
	}
	switch log := w.volume.logger.With("folder", w.volume.dir); state {
	case metadata.DiskSound:
		log.Info("the disk takes writes again")
	case metadata.DiskFull:
		log.Error("the disk is full: producers are refused until there is room. Delete topics or records, shorten retention, or enlarge the volume",
			"free_bytes", s.free, "setting", "disk.reserve.bytes", "reserve_bytes", s.reserve, "error", s.err)
	case metadata.DiskFailing:
		log.Error("the disk fails writes: this broker hands its partitions to others where it can", "error", s.err)
	}
}
