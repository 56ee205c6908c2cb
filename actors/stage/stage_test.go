package stage_test

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
)

// script is an actor made of functions. It runs each message that is one.
type script struct {
	start, stop, idle func(*stage.Context)
}

func call(f func(*stage.Context), ctx *stage.Context) {
	if f != nil {
		f(ctx)
	}
}

func (s script) Start(ctx *stage.Context) { call(s.start, ctx) }
func (s script) Stop(ctx *stage.Context)  { call(s.stop, ctx) }
func (s script) Idle(ctx *stage.Context)  { call(s.idle, ctx) }

func (script) Receive(ctx *stage.Context, message any) {
	switch m := message.(type) {
	case func(*stage.Context):
		m(ctx)
	case *request:
		if m.panics {
			panic("asked to")
		}
		m.handled.Add(1)
	}
}

type request struct {
	panics           bool
	handled, aborted atomic.Int32
}

func (r *request) Abort() { r.aborted.Add(1) }

func spawn(s script) *stage.Ref {
	return stage.New(stage.System{}, slog.New(slog.DiscardHandler)).Spawn("test", func() stage.Actor { return s })
}

func stop(ref *stage.Ref) {
	done := make(chan struct{})
	ref.Stop(func() { close(done) })
	<-done
}

func TestPanicAbortsMessagesUntilTheRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ref := spawn(script{})
		defer stop(ref)
		inHand, queued, later := &request{panics: true}, &request{}, &request{}
		ref.Send(inHand)
		ref.Send(queued)
		time.Sleep(time.Second)
		ref.Send(later)
		synctest.Wait()
		got := []int32{inHand.aborted.Load(), queued.aborted.Load(), queued.handled.Load(), later.handled.Load()}
		if want := []int32{1, 1, 0, 1}; !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestBackoffDoublesToACapAndNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var starts []time.Time
		ref := spawn(script{start: func(ctx *stage.Context) {
			starts = append(starts, ctx.Now())
			if len(starts) < 13 {
				ctx.Fail(errors.New("not yet"))
			}
		}})
		time.Sleep(time.Minute)
		ref.Do(func() { panic("after a healthy life") })
		failedAt := time.Now()
		time.Sleep(time.Minute)
		stop(ref)

		var waits []int64
		for i := 1; i < 13; i++ {
			waits = append(waits, starts[i].Sub(starts[i-1]).Milliseconds())
		}
		waits = append(waits, starts[13].Sub(failedAt).Milliseconds())
		if want := []int64{10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5000, 5000, 5000, 10}; !slices.Equal(waits, want) {
			t.Fatalf("waited %v ms, want %v", waits, want)
		}
	})
}

func TestLivesDoNotOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []string
		ref := spawn(script{start: func(ctx *stage.Context) {
			events = append(events, "start")
			ctx.OnExit(func() { events = append(events, "exit") })
		}})
		ref.Send(func(ctx *stage.Context) {
			ctx.Go(func() {
				time.Sleep(time.Hour)
				events = append(events, "work")
			}, func() { events = append(events, "stale continuation") })
			ctx.After(2*time.Hour, func() { events = append(events, "stale timer") })
			panic("with work under way")
		})
		time.Sleep(3 * time.Hour)
		stop(ref)
		if want := []string{"start", "work", "exit", "start", "exit"}; !slices.Equal(events, want) {
			t.Fatalf("got %v, want %v", events, want)
		}
	})
}

func TestBackgroundPanicRestartsTheActor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lives := 0
		ref := spawn(script{start: func(*stage.Context) { lives++ }})
		ref.Send(func(ctx *stage.Context) { ctx.Go(func() { panic("in the background") }, nil) })
		time.Sleep(time.Second)
		stop(ref)
		if lives != 2 {
			t.Fatalf("%d lives, want 2", lives)
		}
	})
}

func TestCallbackOfAnEndedLifeAbortsItsValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ref := spawn(script{})
		defer stop(ref)
		var reply func(*request)
		ref.Send(func(ctx *stage.Context) {
			reply = stage.Callback(ctx, func(r *request) { r.handled.Add(1) })
		})
		synctest.Wait()
		timely, late := &request{}, &request{}
		reply(timely)
		ref.Do(func() { panic("between the answers") })
		time.Sleep(time.Second)
		reply(late)
		synctest.Wait()
		if timely.handled.Load() != 1 || timely.aborted.Load() != 0 || late.handled.Load() != 0 || late.aborted.Load() != 1 {
			t.Fatal("want the timely answer handled and the late one aborted")
		}
	})
}

// On real goroutines, a stop races with panics, a restart and senders.
func TestStopRacingPanics(t *testing.T) {
	for i := range 500 {
		var open atomic.Int32
		ref := spawn(script{
			start: func(ctx *stage.Context) {
				if open.Add(1) != 1 {
					t.Error("two lives at once")
				}
				ctx.OnExit(func() { open.Add(-1) })
			},
			stop: func(*stage.Context) {
				if i%2 == 0 {
					panic("while stopping")
				}
			},
		})
		requests := make([]request, 20)
		requests[i%len(requests)].panics = true
		var wg sync.WaitGroup
		wg.Go(func() {
			for j := range requests {
				ref.Send(&requests[j])
			}
		})
		wg.Go(func() { stop(ref) })
		wg.Go(func() { stop(ref) })
		wg.Wait()
		if open.Load() != 0 {
			t.Fatal("a life outlasted the stop")
		}
		for j := range requests {
			if n := requests[j].handled.Load() + requests[j].aborted.Load(); n != 1 {
				t.Fatalf("request %d was answered %d times", j, n)
			}
		}
	}
}

func TestStopDuringBackoffPreventsTheRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lives := 0
		ref := spawn(script{start: func(*stage.Context) { lives++ }})
		ref.Do(func() { panic("before the stop") })
		synctest.Wait()
		stop(ref)
		time.Sleep(time.Minute)
		if lives != 1 {
			t.Fatalf("%d lives, want 1", lives)
		}
	})
}

func TestCarrierDeliversABurstInOneWakeWithoutAllocating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idles := 0
		ref := spawn(script{idle: func(*stage.Context) { idles++ }})
		defer stop(ref)
		synctest.Wait()
		var carrier stage.Carrier
		r := &request{}
		allocations := testing.AllocsPerRun(9, func() {
			for range 100 {
				carrier.Send(ref, r)
			}
			carrier.Run()
		})
		if r.handled.Load() != 1000 || idles != 10 || allocations != 0 {
			t.Fatalf("handled %d in %d wakes with %v allocations, want 1000, 10 and 0", r.handled.Load(), idles, allocations)
		}
	})
}

func TestAlarmRingsAtItsEarliestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rang []time.Duration
		ref := spawn(script{start: func(ctx *stage.Context) {
			start := ctx.Now()
			alarm := ctx.NewAlarm(func() { rang = append(rang, ctx.Now().Sub(start)) })
			for _, d := range []time.Duration{time.Minute, time.Second, time.Hour} {
				alarm.By(start.Add(d))
			}
			ctx.After(time.Millisecond, func() { t.Error("a stopped timer fired") }).Stop()
		}})
		time.Sleep(2 * time.Hour)
		stop(ref)
		if !slices.Equal(rang, []time.Duration{time.Second}) {
			t.Fatalf("rang after %v, want once after 1s", rang)
		}
	})
}

func TestACarriedCallbackRunsAChainOfActorsBeforeItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reply func(string)
		var trail string
		second := spawn(script{})
		first := spawn(script{start: func(ctx *stage.Context) {
			reply = stage.CarriedCallback(ctx, func(value string) {
				ctx.Send(second, func(there *stage.Context) {
					there.Send(ctx.Self(), func(*stage.Context) { trail += ", first again" })
					trail += ", second"
				})
				trail = value
			})
		}})
		defer stop(first)
		defer stop(second)
		synctest.Wait()
		reply("first")
		if trail != "first, second, first again" {
			t.Fatalf("got %q", trail)
		}
	})
}

func TestStoppingSomeTimersLeavesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fired []int
		ref := spawn(script{start: func(ctx *stage.Context) {
			var timers []stage.Timer
			for i := range 6 {
				timers = append(timers, ctx.After(time.Duration(i+1)*time.Second, func() { fired = append(fired, i) }))
			}
			if !timers[0].Stop() || !timers[5].Stop() || !timers[3].Stop() || timers[0].Stop() {
				t.Error("only the first Stop of a timer is in time")
			}
		}})
		time.Sleep(time.Minute)
		stop(ref)
		if !slices.Equal(fired, []int{1, 2, 4}) {
			t.Fatalf("timers %v fired", fired)
		}
	})
}
