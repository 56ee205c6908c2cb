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
	// A sound disk is looked at once in calmPause, and when half of its room has been
	// written. One in trouble, or that has had an error, once in alertPause.
	calmPause  = time.Second
	alertPause = 250 * time.Millisecond
	// Errors at strikesToFail looks make a disk failing. It is forgiven after cleanToHeal
	// looks in a row without one.
	strikesToFail = 2
	cleanToHeal   = 8
	// A full disk takes records again with one marginShare more than its reserve free, so
	// that leadership does not go to and fro.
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
	reserve func() int64
	room    *SpaceBudget
	volume  volume
	stage   *stage.Stage
	born    time.Time

	full           bool
	strikes, clean int

	ctx   *stage.Context
	alarm *stage.Alarm
	// again is set if a look was asked for during one.
	looking, again bool
}

type hurry struct{}

// Watch looks at the disk once, which may wait for it, and spawns an actor that goes on
// doing so. A broker that starts on a full disk so has the ballast's room from the start.
func Watch(st *stage.Stage, config Config) *SpaceBudget {
	w := &watcher{reserve: config.Reserve, room: NewSpaceBudget(), volume: volume{fs: config.FS, dir: config.Dir, logger: st.Logger()}, stage: st, born: st.Runtime().Now()}
	w.judge(w.volume.look(w.reserve(), false), false)
	ref := st.Spawn("disk", func() stage.Actor { return w })
	w.room.hurry = func() { ref.Send(hurry{}) }
	return w.room
}

// Start implements [stage.Actor].
func (w *watcher) Start(ctx *stage.Context) {
	w.ctx, w.alarm, w.looking = ctx, ctx.NewAlarm(w.look), false
	w.plan()
}

// Receive implements [stage.Actor].
func (w *watcher) Receive(*stage.Context, any) {
	// In trouble the next look is near, and errors must not be counted faster than that.
	if w.strikes == 0 {
		w.look()
	}
}

// Stop implements [stage.Actor].
func (*watcher) Stop(*stage.Context) {}

func (w *watcher) alert() bool { return w.full || w.strikes > 0 }

func (w *watcher) plan() {
	pause := calmPause
	if w.alert() {
		pause = alertPause
	}
	w.alarm.By(w.ctx.Now().Add(pause))
}

func (w *watcher) look() {
	w.again = w.looking
	if w.looking {
		return
	}
	w.looking = true
	var (
		seen    sight
		reserve = w.reserve()
		failed  = w.room.failed.Swap(false)
		test    = w.room.suspect.Swap(false) || w.alert()
		ballast = !test && w.ctx.Now().Sub(w.born) >= ballastDelay
	)
	w.ctx.Go(func() {
		seen = w.volume.look(reserve, test)
		if ballast {
			w.volume.layBallast(&seen)
		}
	}, func() {
		w.looking = false
		w.judge(seen, failed)
		w.plan()
		if w.again && w.strikes == 0 {
			w.look()
		}
	})
}

// judge updates the SpaceBudget. failed says that a write to a log has failed since the last look.
func (w *watcher) judge(s sight, failed bool) {
	noSpace := errors.Is(s.err, vfs.ErrNoSpace)
	if failed || s.err != nil && !noSpace {
		w.strikes, w.clean = min(w.strikes+1, strikesToFail), 0
	} else if w.clean = min(w.clean+1, cleanToHeal); w.clean == cleanToHeal {
		w.strikes = 0
	}
	if !s.measured {
		s.free = math.MaxInt64
	}
	w.full = noSpace || s.free < s.reserve || w.full && s.free-s.reserve < s.reserve/marginShare

	r, floor, copyFloor := w.room, s.reserve, s.reserve+s.reserve/marginShare
	if w.full {
		floor, copyFloor = math.MaxInt64, s.reserve/2
	}
	moveFloor := s.reserve + s.headroom
	if w.full || s.free < moveFloor || r.LowSpace() && s.free-moveFloor < s.reserve/marginShare {
		moveFloor = math.MaxInt64
	}
	r.floors[Moves].Store(moveFloor)
	r.copyFloor.Store(copyFloor)
	r.floors[Records].Store(floor)
	r.floors[InSyncCopies].Store(s.reserve / 2)
	r.floors[CoordinatorState].Store(s.ballast / 2)
	r.lookAt.Store(s.free/2 + s.reserve/2)
	r.free.Store(s.free)
	w.announce(s)
}

func (w *watcher) announce(s sight) {
	state := metadata.DiskSound
	if w.strikes == strikesToFail {
		state = metadata.DiskFailing
	} else if w.full {
		state = metadata.DiskFull
	}
	if w.room.state.Swap(int32(state)) == int32(state) {
		return
	}
	switch log := w.stage.Logger().With("folder", w.volume.dir); state {
	case metadata.DiskSound:
		log.Info("the disk takes writes again")
	case metadata.DiskFull:
		log.Error("the disk is full: producers are refused until there is room. Delete topics or records, shorten retention, or enlarge the volume",
			"free_bytes", s.free, "setting", "disk.reserve.bytes", "reserve_bytes", s.reserve, "error", s.err)
	case metadata.DiskFailing:
		log.Error("the disk fails writes: this broker hands its partitions to others where it can", "error", s.err)
	}
}
