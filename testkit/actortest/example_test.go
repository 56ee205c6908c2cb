package actortest_test

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe-mq/troupe/testkit/actortest"
)

type tally struct{ sum int }

func (c *tally) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		ctx.SetReceiveTimeout(time.Hour)
	case int:
		c.sum += message
		ctx.Respond(c.sum)
	case *actor.ReceiveTimeout:
		ctx.Stop(ctx.Self())
	}
}

func TestTally(t *testing.T) {
	actortest.Explore(t, 20, func(t *testing.T, kit *actortest.Kit) {
		pid := kit.Spawn(actor.PropsFromProducer(func() actor.Actor { return &tally{} }))
		probe := kit.Probe()
		probe.Watch(pid)

		probe.Request(pid, 5)
		actortest.Expect[int](probe)

		kit.Panic(pid)
		probe.Request(pid, 2)
		if sum := actortest.Expect[int](probe); sum != 2 {
			t.Errorf("after a restart the sum is %d", sum)
		}

		probe.ExpectNone(59 * time.Minute)
		actortest.ExpectWithin[*actor.Terminated](probe, time.Minute)
	})
}
