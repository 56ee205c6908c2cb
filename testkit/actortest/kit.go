// Package actortest tests actors without goroutines or sleeps. A [Kit] delivers one
// message at a time, in an order drawn from a seed, on a clock that moves only when
// the test says so. The same seed gives the same run.
//
// It runs plain protoactor actors, with their children, supervisors and receive
// timeouts. An actor under test must not block or start goroutines, and should take
// its time from [Kit.Now] and [Kit.AfterFunc]. A future that an actor makes with
// RequestFuture expires on the virtual clock, with actor.ErrDeadLetter.
package actortest

import (
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// seedVariable names the environment variable that overrides every seed.
const seedVariable = "ACTORTEST_SEED"

// maxSteps is how many steps may pass with the clock standing still. Actors that
// need more are keeping each other busy for ever.
const maxSteps = 5_000_000

// Kit is a scheduler and a clock for one test. Only the test's goroutine may use it.
type Kit struct {
	t       testing.TB
	loop    *sched.Loop
	process *sched.Process
	system  *actor.ActorSystem
}

// New makes a kit with seed 1, or with the seed in ACTORTEST_SEED.
func New(t testing.TB) *Kit {
	t.Helper()
	seed, _ := chosenSeed(t)
	return NewSeeded(t, seed)
}

// NewSeeded makes a kit with the given seed.
func NewSeeded(t testing.TB, seed uint64) *Kit {
	loop := sched.New(seed)
	return &Kit{t: t, loop: loop, process: loop.NewProcess()}
}

// Explore runs test as a subtest under each seed from 1 to seeds, and so under as
// many orders of delivery. It stops at the first failure, and says how to repeat it.
func Explore(t *testing.T, seeds int, test func(t *testing.T, kit *Kit)) {
	t.Helper()
	first, chosen := chosenSeed(t)
	if chosen {
		seeds = 1
	}
	for i := range uint64(max(seeds, 0)) {
		seed := first + i
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, NewSeeded(t, seed)) }) {
			t.Logf("replay: %s=%d go test -run '^%s$'", seedVariable, seed, t.Name())
			return
		}
	}
}

func chosenSeed(t testing.TB) (seed uint64, chosen bool) {
	t.Helper()
	text := os.Getenv(seedVariable)
	if text == "" {
		return 1, false
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number, not %q", seedVariable, text)
	}
	return seed, true
}

// Step delivers at most one message, or fires one timer that is due. It reports
// false when there is nothing to do without moving the clock.
func (k *Kit) Step() bool { return k.loop.Step(k.loop.Elapsed()) }

// Settle steps until there is nothing to do without moving the clock.
func (k *Kit) Settle() {
	k.t.Helper()
	k.Advance(0)
}

// Advance moves the clock forward by d, and does all that falls due on the way.
func (k *Kit) Advance(d time.Duration) {
	k.t.Helper()
	k.run(d, func() bool { return false })
}

// Until runs the actors and the clock until done reports true, which it is asked
// after every step. The test fails if that takes more virtual time than limit.
func (k *Kit) Until(limit time.Duration, done func() bool) {
	k.t.Helper()
	if !k.run(limit, done) {
		k.t.Fatalf("the condition did not hold within %v of virtual time", limit)
	}
}

func (k *Kit) run(d time.Duration, done func() bool) bool {
	k.t.Helper()
	at := k.loop.Elapsed()
	limit := at + d
	for steps := 0; !done(); steps++ {
		if !k.loop.Step(limit) {
			k.loop.MoveTo(limit)
			return done()
		}
		if now := k.loop.Elapsed(); now != at {
			at, steps = now, 0
		} else if steps == maxSteps {
			k.t.Fatalf("the actors never rest: %d steps at virtual time %v", maxSteps, at)
		}
	}
	return true
}

// Now reads the virtual clock.
func (k *Kit) Now() time.Time { return k.process.Now() }

// AfterFunc calls f when the clock has moved by d, unless stop is called first.
// Timers with one deadline fire in the order in which they were set.
func (k *Kit) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	return k.process.AfterFunc(d, f).Stop
}

// Logger writes to the test's output, with the virtual time.
func (k *Kit) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(k.t.Output(), &slog.HandlerOptions{
		ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
			if len(groups) == 0 && a.Key == slog.TimeKey {
				return slog.Duration(slog.TimeKey, k.loop.Elapsed())
			}
			return a
		},
	}))
}

// Runtime puts the broker's own actors under the kit. Like them, its type may
// change in any release.
func (k *Kit) Runtime() stage.Runtime { return k.process }
