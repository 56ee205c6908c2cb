package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func TestProducerWithoutAcksFollowsALeaderThatMoves(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t, testkit.Brokers(2))
	s.CreateTopic("t", 1)
	var reached atomic.Int32
	// Nothing but the old leader's hanging up may tell the client.
	c := connect(t, s.Cluster, func(c *client.Config) { c.MetadataMaxAge = time.Hour })
	p := must(client.NewProducer(c, textProducerConfig{Acks: client.AcksNone, Partitioner: client.PartitionerFunc(
		func(_ string, _, _ []byte, layout client.Layout) (int32, error) {
			leader, _ := layout.Leader(0)
			reached.Store(leader.ID)
			return 0, nil
		})}))
	must(p.Send(s.ctx, toT("before")))
	s.same(s.read(s.reader("t"), 1), "[before]")
	next := 3 - s.Leader("t", 0).ID()
	s.MoveLeader("t", 0, s.Broker(next))
	s.until("the producer knows the new leader", func() bool {
		must(p.Send(s.ctx, toT("after")))
		return reached.Load() == next
	})
}

func TestDeletedTopicIsMadeAgainOnlyForARecord(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	var refreshes atomic.Int32
	c := connect(t, s.Cluster, func(c *client.Config) { c.MetadataMaxAge = time.Millisecond },
		tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
			if key == kmsg.Metadata {
				refreshes.Add(1)
			}
			return frame
		}))
	awaitRefresh := func() {
		then := refreshes.Load()
		s.until("the metadata has been refreshed", func() bool { return refreshes.Load() > then+5 })
	}
	p, admin := must(client.NewProducer(c, textProducerConfig{CreateTopics: true})), s.connect(nil).Admin()
	must(p.Send(s.ctx, toT("old")))
	awaitRefresh()
	s.ok(admin.DeleteTopic(s.ctx, "t"))
	awaitRefresh()
	s.is(errorOf(admin.Topic(s.ctx, "t")), kerr.UnknownTopicOrPartition)
	s.same(must(p.Send(s.ctx, toT("new"))).Offset, "0")
}

func TestClosingTheClientEndsAProducerThatIsDraining(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("t", 1)
	c := connect(t, s.Cluster)
	p := must(client.NewProducer(c, textProducerConfig{DeliveryTimeout: time.Hour}))
	must(p.Send(s.ctx, toT("written")))
	s.Broker(1).Kill()
	// The connection is found broken meanwhile, so what follows stays in the queue.
	s.is(errorOf(p.Send(briefly(t), toT("first"))), context.DeadlineExceeded)
	queued := p.SendAsync(s.ctx, toT("queued"))
	drained := make(chan error, 1)
	go func() { drained <- p.Close(testContext(t)) }()
	s.until("the producer is draining", func() bool { return errors.Is(p.SendFunc(s.ctx, toT("late"), nil), client.ErrClosed) })
	s.ok(c.Close(endedContext()))
	s.is(errorOf(queued.Wait(s.ctx)), client.ErrClosed)
	<-drained
}

func TestDamagedBytesNeverPanicAConsumer(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 2)
	s.write("in", 0, "a", "b", "c")
	var runs sync.WaitGroup
	for seed := range uint64(24) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, 0))
		c := connect(t, s.Cluster, tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
			mu.Lock()
			defer mu.Unlock()
			if key != kmsg.ApiVersions && random.IntN(4) == 0 {
				frame[8+random.IntN(len(frame)-8)] = []byte{0, 1, 0x7f, 0xff}[random.IntN(4)]
			}
			return frame
		}), onlyTo(s.Cluster))
		consumer := must(client.NewConsumer(c, textConfig{
			Group: fmt.Sprint(seed), Topics: []string{"in"}, Balancer: client.Balancer(seed % 4), Fetch: quickFetch,
		}))
		runs.Go(func() {
			ctx, cancel := context.WithTimeout(s.ctx, 500*time.Millisecond)
			defer cancel()
			for range consumer.Messages(ctx) {
				_ = consumer.Commit(ctx)
			}
			_ = c.Close(ctx)
		})
	}
	runs.Wait()
}

func TestJoinSurvivesAnErrorCodeFromTheWrongRequest(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a")
	s.FailNext(kmsg.FindCoordinator, kerr.MemberIDRequired)
	s.same(s.read(s.consumer(s.connect(nil), textConfig{}), 1), "[a]")
}

func TestHeartbeatsLeaveAConnectionThatFallsSilent(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a")
	var answers atomic.Int32
	released := make(chan struct{})
	defer close(released)
	c := connect(t, s.Cluster, func(c *client.Config) { c.RequestTimeout = time.Hour },
		tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
			if key == kmsg.Heartbeat && answers.Add(1) == 1 {
				<-released
			}
			return frame
		}))
	s.read(s.consumer(c, textConfig{SessionTimeout: 3 * time.Second}), 1)
	s.until("a heartbeat is answered on another connection", func() bool { return answers.Load() > 1 })
}

func TestExactlyOnceLosesNothingToAPanic(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.CreateTopic("out", 1)
	s.write("in", 0, "a", "b", "z")
	l := s.copyApp(exactlyOnce, textConfig{})
	func() {
		defer func() { s.same(recover(), "no good") }()
		s.ok(l.run(s.ctx, client.LoopConfig{}, func(_ context.Context, m textMessage) error {
			if m.Value == "b" {
				panic("no good")
			}
			return nil
		}))
	}()
	s.same(l.copyAll(client.LoopConfig{}, letThrough), "[a b z]")
}

// closingDeserializer has its consumer closed in the middle of a call.
type closingDeserializer struct {
	t      *testing.T
	during func()
	closed chan struct{}
}

func (d *closingDeserializer) Deserialize([]byte, client.Envelope) (string, error) {
	go d.during()
	select {
	case <-d.closed:
		d.t.Error("the deserializer was closed while it was in use")
	case <-briefly(d.t).Done():
	}
	return "", nil
}

func (d *closingDeserializer) Close() error {
	close(d.closed)
	return nil
}

func TestLoopsDeserializerIsNotClosedUnderIt(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a")
	d := &closingDeserializer{t: t, closed: make(chan struct{})}
	consumer := s.consumer(s.connect(nil), textConfig{Value: d})
	d.during = func() { _ = consumer.Close(endedContext()) }
	if err := consumer.AtMostOnce(s.ctx, client.LoopConfig{}, letThrough); !errors.Is(err, client.ErrClosed) {
		t.Fatalf("the loop ended with %v", err)
	}
	<-d.closed
}
