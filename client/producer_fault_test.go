package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func TestEachRecordIsWrittenOnceAndInOrderThroughFaults(t *testing.T) {
	t.Parallel()
	brokers, ctx := testkit.NewCluster(t, testkit.Brokers(3)), testContext(t)
	brokers.CreateTopic("t", 3)
	var answers atomic.Int64
	losesAnswers := tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
		if key == kmsg.Produce && answers.Add(1)%23 == 0 {
			return nil
		}
		return frame
	})
	p := must(client.NewProducer(connect(t, brokers, losesAnswers), textProducerConfig{BatchBytes: 200}))
	sent := 0
	burst := func() {
		for range 1500 {
			offset := int64(sent / 3)
			check(p.SendFunc(ctx, textRecord{Topic: "t", Partition: new(int32(sent % 3)), Value: strconv.Itoa(sent)}, func(r client.Result, err error) {
				if err != nil || r.Offset != offset {
					t.Errorf("got offset %d and %v, want offset %d", r.Offset, err, offset)
				}
			}))
			sent++
		}
	}
	var killed *testkit.Broker
	for _, fault := range []func(){
		func() { brokers.FailNext(kmsg.Produce, kerr.NotLeaderForPartition) },
		func() { brokers.FailNext(kmsg.Produce, kerr.RequestTimedOut) },
		func() { brokers.Leader("t", 1).PanicReplica("t", 1) },
		func() { killed = brokers.Leader("t", 0); killed.Kill() },
		func() { killed.Restart(); brokers.MoveLeader("t", 0, killed) },
		func() { brokers.Leader("t", 2).Stop() },
	} {
		burst()
		fault()
		burst()
		check(p.Flush(ctx))
	}
	records := readLog(t, brokers, "t")
	expect(t, "records", len(records), sent)
	for _, r := range records {
		expect(t, "value", string(r.Value), fmt.Sprint(r.Offset*3+int64(r.Partition)))
	}
}

func TestProducerLeavesALeaderThatFallsSilent(t *testing.T) {
	t.Parallel()
	brokers, ctx := testkit.NewCluster(t, testkit.Brokers(2)), testContext(t)
	brokers.CreateTopic("t", 1)
	p := must(client.NewProducer(connect(t, brokers, func(c *client.Config) { c.RequestTimeout = time.Hour }), textProducerConfig{}))
	stalled := brokers.StallNext(kmsg.Produce)
	defer stalled.Release()
	future := p.SendAsync(ctx, toT("v"))
	stalled.Wait()
	brokers.MoveLeader("t", 0, brokers.Broker(3-brokers.Leader("t", 0).ID()))
	expect(t, "offset", must(future.Wait(ctx)).Offset, 0)
}

func TestRefusedBatchFailsAloneAndLeavesNoGap(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	p := must(client.NewProducer(connect(t, brokers), textProducerConfig{BatchBytes: 1, MaxAttempts: 2}))
	must(p.Send(ctx, toT("a")))
	brokers.FailNext(kmsg.Produce, kerr.InvalidRecord)
	refused := p.SendAsync(ctx, toT("refused"))
	for _, value := range []string{"b", "c", "d"} {
		check(p.SendFunc(ctx, toT(value), nil))
	}
	check(p.Flush(ctx))
	expectError(t, errorOf(refused.Wait(ctx)), kerr.InvalidRecord)

	brokers.FailNext(kmsg.Produce, kerr.NotEnoughReplicas)
	brokers.FailNext(kmsg.Produce, kerr.NotEnoughReplicas)
	expectError(t, errorOf(p.Send(ctx, toT("tried twice"))), kerr.NotEnoughReplicas)
	must(p.Send(ctx, toT("e")))
	expect(t, "log", loggedValues(t, brokers, "t"), []string{"a", "b", "c", "d", "e"})
}

func TestDeliveryTimeout(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	c := connect(t, brokers, func(c *client.Config) { c.RequestTimeout = time.Hour })
	must(must(client.NewProducer(c, textProducerConfig{})).Send(ctx, toT("a")))
	p := must(client.NewProducer(c, textProducerConfig{DeliveryTimeout: 300 * time.Millisecond}))
	stalled := brokers.StallNext(kmsg.Produce)
	expectError(t, errorOf(p.Send(ctx, toT("in flight"))), client.ErrDeliveryTimeout)
	brokers.Broker(1).Kill()
	stalled.Release()
	expectError(t, errorOf(p.Send(ctx, toT("queued"))), client.ErrDeliveryTimeout, client.ErrUnreachable)
	brokers.Broker(1).Restart()
	for _, err := p.Send(ctx, toT("b")); err != nil; _, err = p.Send(ctx, toT("b")) {
		expectError(t, err, client.ErrDeliveryTimeout)
	}
}

func TestCloseNeverHangsAndLeavesNoGoroutine(t *testing.T) {
	for _, stuck := range []kmsg.Key{kmsg.ApiVersions, kmsg.Metadata, kmsg.InitProducerID, kmsg.Produce} {
		t.Run(stuck.Name(), func(t *testing.T) {
			before := goleak.IgnoreCurrent()
			t.Cleanup(func() { goleak.VerifyNone(t, before) })
			brokers, ctx := testkit.NewCluster(t), testContext(t)
			brokers.CreateTopic("t", 1)
			stalled := brokers.StallNext(stuck)
			defer stalled.Release()
			c := must(client.New(client.Config{Brokers: brokers.Addrs(), Logger: silent}))
			p := must(client.NewProducer(c, textProducerConfig{BufferBytes: 2000, BatchBytes: 1}))
			var senders sync.WaitGroup
			for range 8 {
				senders.Go(func() {
					if _, err := p.Send(ctx, toT("v")); !errors.Is(err, client.ErrClosed) {
						t.Errorf("a send ended with %v", err)
					}
				})
			}
			stalled.Wait()
			if err := c.Close(briefly(t)); stuck == kmsg.Produce {
				expectError(t, err, context.DeadlineExceeded)
			}
			senders.Wait()
			check(c.Close(ctx))
			expectError(t, errorOf(c.Admin().Cluster(ctx)), client.ErrClosed)
			expectError(t, errorOf(client.NewProducer(c, textProducerConfig{})), client.ErrClosed)
		})
	}
}

func TestCorruptResponseIsAnError(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	for name, damage := range map[string]func([]byte) []byte{
		"cut short":     func(frame []byte) []byte { return resized(frame[:len(frame)/2]) },
		"no body":       func(frame []byte) []byte { return resized(frame[:8]) },
		"huge":          func(frame []byte) []byte { frame[0] = 0x7f; return frame },
		"negative size": func(frame []byte) []byte { frame[0] = 0xff; return frame },
		"wrong ID":      func(frame []byte) []byte { frame[7]++; return frame },
		"HTTP":          func([]byte) []byte { return []byte("HTTP/1.1 400 Bad Request\r\n\r\n") },
	} {
		for _, victim := range []kmsg.Key{kmsg.ApiVersions, kmsg.Metadata, kmsg.InitProducerID, kmsg.Produce} {
			c := connect(t, brokers, tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
				if key == victim {
					return damage(frame)
				}
				return frame
			}), onlyTo(brokers))
			if _, err := must(client.NewProducer(c, textProducerConfig{MaxAttempts: 2})).Send(ctx, toT("v")); !errors.Is(err, client.ErrCorruptResponse) {
				t.Errorf("%s in %s gave %v", name, victim.Name(), err)
			}
			check(c.Close(ctx))
		}
	}
}

// Damage that still decodes gives impossible values, on which nothing may panic or hang.
func TestDamagedBytesNeverPanic(t *testing.T) {
	brokers := oneTopic(t, 3)
	var runs sync.WaitGroup
	for seed := range uint64(40) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, 0))
		c := connect(t, brokers, tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
			mu.Lock()
			defer mu.Unlock()
			if key != kmsg.ApiVersions && random.IntN(3) == 0 {
				frame[8+random.IntN(len(frame)-8)] = []byte{0, 1, 0x7f, 0xff}[random.IntN(4)]
			}
			return frame
		}), onlyTo(brokers))
		runs.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			p := must(client.NewProducer(c, textProducerConfig{TransactionalID: fmt.Sprint(seed)}))
			for range 3 {
				_ = p.Transact(ctx, func(ctx context.Context) error { return errorOf(p.Send(ctx, toT("v"))) })
				_, _ = c.Admin().EndOffsets(ctx, "t")
				_, _ = c.Admin().Topics(ctx)
			}
		})
	}
	runs.Wait()
}
