package actortest_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// race has five children each report once to a probe, and gives their order.
func race(kit *actortest.Kit) (order string) {
	probe := kit.Probe()
	kit.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if _, ok := ctx.Message().(*actor.Started); !ok {
			return
		}
		for _, name := range strings.Split("abcde", "") {
			ctx.Spawn(actor.PropsFromFunc(func(ctx actor.Context) { ctx.Send(probe.PID(), name) }))
		}
	}))
	for range 5 {
		order += actortest.Expect[string](probe)
	}
	return order
}

func TestTheSeedAloneDecidesTheOrder(t *testing.T) {
	orders := map[string]bool{}
	for seed := range uint64(20) {
		order := race(actortest.NewSeeded(t, seed))
		if again := race(actortest.NewSeeded(t, seed)); again != order {
			t.Fatalf("seed %d gave %s, then %s", seed, order, again)
		}
		orders[order] = true
	}
	if len(orders) < 10 {
		t.Fatalf("20 seeds gave only %v", orders)
	}
}

func TestExploreRunsTheChosenSeedAlone(t *testing.T) {
	t.Setenv("ACTORTEST_SEED", "77")
	var orders []string
	actortest.Explore(t, 5, func(_ *testing.T, kit *actortest.Kit) { orders = append(orders, race(kit)) })
	if len(orders) != 1 || orders[0] != race(actortest.NewSeeded(t, 77)) {
		t.Fatalf("ran %v", orders)
	}
}

type counter struct{ n int }

func (c *counter) Receive(ctx actor.Context) {
	if add, ok := ctx.Message().(int); ok {
		c.n += add
		ctx.Respond(c.n)
	}
}

func TestAnInjectedPanicRestartsTheActor(t *testing.T) {
	actortest.Explore(t, 10, func(t *testing.T, kit *actortest.Kit) {
		probe, pid := kit.Probe(), kit.Spawn(actor.PropsFromProducer(func() actor.Actor { return &counter{} }))
		probe.Request(pid, 5)
		kit.Panic(pid)
		probe.Request(pid, 1)
		if a, b := actortest.Expect[int](probe), actortest.Expect[int](probe); a != 5 || b != 1 {
			t.Fatalf("got %d and %d", a, b)
		}
		probe.Watch(pid)
		kit.System().Root.Stop(pid)
		actortest.Expect[*actor.Terminated](probe)
	})
}

func TestTimeoutsRunOnTheVirtualClock(t *testing.T) {
	kit := actortest.New(t)
	probe, start := kit.Probe(), kit.Now()
	pid := kit.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *actor.Started:
			ctx.SetReceiveTimeout(time.Hour)
		case *actor.ReceiveTimeout:
			for range 2 {
				ctx.ReenterAfter(ctx.RequestFuture(probe.PID(), "idle", time.Minute), func(answer any, err error) {
					ctx.Send(probe.PID(), fmt.Sprint(answer, errors.Is(err, actor.ErrDeadLetter)))
				})
			}
		}
	}))
	probe.ExpectNone(59 * time.Minute)
	kit.Send(pid, "activity")
	actortest.ExpectWithin[string](probe, 24*time.Hour)
	actortest.Expect[string](probe)
	probe.Respond(7)
	answered, expired := actortest.Expect[string](probe), actortest.ExpectWithin[string](probe, time.Hour)
	if took := kit.Now().Sub(start); answered != "7 false" || expired != "<nil> true" || took != 2*time.Hour {
		t.Fatalf("got %q and %q after %v", answered, expired, took)
	}
	probe.ExpectNone(24 * time.Hour)
}

type worker struct{ reply func(string) }

func (w worker) Start(ctx *stage.Context) {
	ctx.After(time.Second, func() { ctx.Go(func() {}, func() { w.reply("done") }) })
}
func (worker) Receive(*stage.Context, any) {}
func (worker) Stop(*stage.Context)         {}

func TestTheKitIsAStageRuntime(t *testing.T) {
	kit := actortest.New(t)
	probe, stopped := kit.Probe(), false
	ref := stage.New(kit.Runtime(), kit.Logger()).Spawn("w", func() stage.Actor { return worker{actortest.Reply[string](probe)} })
	probe.ExpectNone(time.Second - 1)
	actortest.ExpectWithin[string](probe, 1)
	ref.Stop(func() { stopped = true })
	kit.Until(0, func() bool { return stopped })
}

// verdict catches the failure that a kit reports.
type verdict struct {
	testing.TB
	text chan string
}

func (v verdict) Fatalf(format string, args ...any) {
	v.text <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestFailuresSayWhatHappened(t *testing.T) {
	for want, test := range map[string]func(*actortest.Kit, *actortest.Probe){
		"expected a int within 0s, and got nothing": func(_ *actortest.Kit, p *actortest.Probe) { actortest.Expect[int](p) },
		"expected a int, and got string x":          func(_ *actortest.Kit, p *actortest.Probe) { p.Send("x"); actortest.Expect[int](p) },
		"expected nothing for 1s, and got int 3": func(k *actortest.Kit, p *actortest.Probe) {
			k.AfterFunc(time.Second, func() { p.Send(3) })
			p.ExpectNone(time.Second)
		},
		"the condition did not hold within 1m0s": func(k *actortest.Kit, _ *actortest.Probe) {
			k.Until(time.Minute, func() bool { return false })
		},
		"the actors never rest": func(k *actortest.Kit, _ *actortest.Probe) {
			var again func()
			again = func() { k.Runtime().Go(again) }
			again()
			k.Settle()
		},
	} {
		v := verdict{t, make(chan string, 1)}
		go func() {
			defer close(v.text)
			kit := actortest.New(v)
			test(kit, kit.Probe())
		}()
		if got := <-v.text; !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARequestOrAWatchForAStoppedActorIsAnswered(t *testing.T) {
	kit := actortest.New(t)
	probe, pid := kit.Probe(), kit.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	kit.System().Root.Stop(pid)
	kit.Settle()
	probe.Request(pid, "too late")
	actortest.Expect[*actor.DeadLetterResponse](probe)
	probe.Watch(pid)
	actortest.Expect[*actor.Terminated](probe)
}
