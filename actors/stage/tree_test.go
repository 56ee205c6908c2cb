package stage_test

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
)

func child(parent stage.Parent, name string, s script) *stage.Ref {
	return parent.Spawn(name, func() stage.Actor { return s })
}

func newStage() *stage.Stage { return stage.New(stage.System{}, slog.New(slog.DiscardHandler)) }

func TestAParentRestartsOnlyTheChildThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing, sibling *stage.Ref
		parent := spawn(script{start: func(ctx *stage.Context) {
			failing, sibling = child(ctx, "failing", script{}), child(ctx, "sibling", script{})
		}})
		defer stop(parent)
		synctest.Wait()
		failing.Send(&request{panics: true})
		time.Sleep(time.Second)
		later := &request{}
		failing.Send(later)
		synctest.Wait()
		got := []int64{failing.Status().Restarts, sibling.Status().Restarts, parent.Status().Restarts, int64(later.handled.Load())}
		if !slices.Equal(got, []int64{1, 0, 0, 1}) || failing.Status().Parent != "test" || parent.Status().Parent != "" {
			t.Fatalf("got %v, and the child is %+v", got, failing.Status())
		}
	})
}

func TestAParentNeitherRestartsNorStopsBeforeItsChildrenHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []string
		var current *stage.Ref
		st := newStage()
		parent := child(st, "parent", script{start: func(ctx *stage.Context) {
			events = append(events, "parent starts")
			current = child(ctx, "child", script{start: func(ctx *stage.Context) {
				ctx.OnExit(func() {
					time.Sleep(time.Hour)
					events = append(events, "child exits")
				})
			}})
		}})
		synctest.Wait()
		first, queued, late := current, &request{}, &request{}
		first.Do(func() { time.Sleep(time.Minute) })
		first.Send(queued)
		parent.Do(func() { panic("with a busy child") })
		synctest.Wait()
		first.Send(late)
		time.Sleep(2 * time.Hour)
		stop(parent)
		if want := []string{"parent starts", "child exits", "parent starts", "child exits"}; !slices.Equal(events, want) {
			t.Fatalf("got %v, want %v", events, want)
		}
		if queued.handled.Load() != 1 || late.aborted.Load() != 1 || len(st.Actors()) > 0 {
			t.Fatal("want the queued request handled, the late one aborted, and no actor left")
		}
	})
}

func TestAStopWhileAFailedParentWaitsForItsChildrenIsFinal(t *testing.T) {
	// The stop comes before the end of the backoff, and after it.
	for _, wait := range []time.Duration{time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			lives := 0
			parent := spawn(script{start: func(ctx *stage.Context) {
				lives++
				child(ctx, "slow", script{start: func(ctx *stage.Context) { ctx.OnExit(func() { time.Sleep(time.Hour) }) }})
				ctx.Post(func() { panic("with a slow child") })
			}})
			time.Sleep(wait)
			stop(parent)
			if lives != 1 {
				t.Fatalf("%d lives, want 1", lives)
			}
		})
	}
}

func TestLimitedJobsAllRunAndOnlyAFewAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		release := make(chan struct{})
		parent := spawn(script{start: func(ctx *stage.Context) {
			for range 1000 {
				child(ctx, "opener", script{start: func(ctx *stage.Context) {
					ctx.GoLimited(func() { begun.Add(1); <-release }, nil)
				}})
			}
		}})
		synctest.Wait()
		atOnce := begun.Load()
		close(release)
		stop(parent)
		if atOnce != 32 || begun.Load() != 1000 {
			t.Fatalf("%d jobs ran at once and %d in all, want 32 and 1000", atOnce, begun.Load())
		}
	})
}

// stalledCarrier gives a healthy actor, and a request for it that a carrier has posted
// before it got stuck in another actor. The test must run in a synctest bubble.
func stalledCarrier(t *testing.T, postedBySick bool) (healthy *stage.Ref, posted *request) {
	st, release := newStage(), make(chan struct{})
	sick := child(st, "sick", script{})
	healthy, posted = child(st, "healthy", script{}), &request{}
	t.Cleanup(func() { close(release); stop(sick); stop(healthy) })
	synctest.Wait()
	go func() {
		var carrier stage.Carrier
		carrier.Send(sick, func(ctx *stage.Context) {
			if postedBySick {
				ctx.Send(healthy, posted)
			}
			<-release
		})
		if !postedBySick {
			carrier.Send(healthy, posted)
		}
		carrier.Run()
	}()
	synctest.Wait()
	return healthy, posted
}

func TestAnotherCarrierRunsAnActorThatAStalledOneHasWoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, posted := stalledCarrier(t, false)
		var carrier stage.Carrier
		own := &request{}
		carrier.Send(healthy, own)
		carrier.Run()
		if own.handled.Load() != 0 {
			t.Fatal("an actor was taken over at once, so connections cannot share a write")
		}
		time.Sleep(time.Millisecond)
		carrier.Send(healthy, own)
		carrier.Run()
		if posted.handled.Load() != 1 || own.handled.Load() != 2 {
			t.Fatal("the healthy actor waits for the sick one")
		}
	})
}

func TestWhatAStalledCarrierHasPostedIsDeliveredWithoutIt(t *testing.T) {
	for _, postedBySick := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			_, posted := stalledCarrier(t, postedBySick)
			time.Sleep(20 * time.Millisecond)
			synctest.Wait()
			if posted.handled.Load() != 1 {
				t.Fatal("the healthy actor waits for the sick one")
			}
		})
	}
}

func TestAHealthyCarrierRunsAllItsActorsItselfWithoutAllocating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, r := newStage(), &request{}
		var refs []*stage.Ref
		for range 10 {
			refs = append(refs, child(st, "replica", script{}))
			defer stop(refs[len(refs)-1])
		}
		synctest.Wait()
		var carrier stage.Carrier
		allocations := testing.AllocsPerRun(99, func() {
			for i := range 100 {
				carrier.Send(refs[i%10], r)
			}
			carrier.Run()
		})
		if r.handled.Load() != 10_000 || allocations != 0 {
			t.Fatalf("handled %d with %v allocations, want 10,000 and 0", r.handled.Load(), allocations)
		}
	})
}
