package e2e

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// load is an idempotent producer that writes to every partition of a topic without
// pause, and keeps a history of it.
type load struct {
	t          *testing.T
	cluster    addressed
	topic      string
	client     *kgo.Client
	history    *history.History
	partitions []*history.Partition
	// round counts the rounds begun, and acknowledged holds each partition's latest.
	round        atomic.Int64
	acknowledged []atomic.Int64
	stop         func()
}

func startLoad(t *testing.T, c addressed, topic string, partitions int32, options ...kgo.Opt) *load {
	l := &load{t: t, cluster: c, topic: topic, history: history.New(), acknowledged: make([]atomic.Int64, partitions)}
	l.client = connect(t, c, append(options, kgo.StopProducerOnDataLossDetected())...)
	for i := range partitions {
		l.partitions = append(l.partitions, l.history.Partition(messages.PartitionName(topic, i), history.Settings{MinISR: 1}))
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		producer := l.history.Producer("load", history.Idempotent)
		pace := time.NewTicker(2 * time.Millisecond)
		defer pace.Stop()
		for ; ctx.Err() == nil; <-pace.C {
			l.send(producer, l.round.Add(1))
		}
	})
	l.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(l.stop)
	l.progress()
	return l
}

func (l *load) send(producer *history.Producer, round int64) {
	for i, p := range l.partitions {
		value := producer.Send(p, 0)
		record := &kgo.Record{Topic: l.topic, Partition: int32(i), Value: binary.BigEndian.AppendUint32(make([]byte, 96), uint32(value))}
		l.client.Produce(l.t.Context(), record, func(r *kgo.Record, err error) {
			if err == nil {
				l.history.Acknowledge(value, r.Offset)
				l.acknowledged[i].Store(round)
			} else if l.t.Context().Err() == nil {
				l.t.Errorf("the producer saw an error: %v", err)
			}
		})
	}
}

// progress waits until every partition has taken writes that were made after the call.
func (l *load) progress() {
	l.t.Helper()
	want := l.round.Load() + 20
	rig.Eventually(l.t, "writes to go on", func() error {
		for i := range l.acknowledged {
			if l.acknowledged[i].Load() < want {
				return fmt.Errorf("partition %d takes none", i)
			}
		}
		return nil
	})
}

func recordOf(r *kgo.Record) history.Record {
	return history.Record{Offset: r.Offset, Value: history.Value(binary.BigEndian.Uint32(r.Value[96:]))}
}

// verify stops the load, waits for the ISRs to fill, and checks that every write is
// in the log once, in order, and at the offset that was acknowledged.
func (l *load) verify() {
	t := l.t
	t.Helper()
	l.history.Healed()
	l.progress()
	l.stop()
	rig.Check(t, l.client.Flush(bounded(t)))
	for i, p := range l.partitions {
		var end history.End
		rig.Eventually(t, "the ISR to fill", func() error {
			described, err := describe(l.cluster.Addrs()[0], l.topic)
			if err != nil {
				return err
			}
			end.Replicas, end.InSync = len(described[i].Replicas), len(described[i].ISR)
			if end.InSync < end.Replicas {
				return fmt.Errorf("partition %d has %v of %v", i, described[i].ISR, described[i].Replicas)
			}
			return nil
		})
		end.LogStart, end.HighWatermark = span(t, l.client, l.topic, int32(i))
		end.LastStable = end.HighWatermark
		var records []history.Record
		for _, r := range read(t, l.cluster, l.topic, int32(i), int(end.HighWatermark)) {
			records = append(records, recordOf(r))
		}
		p.Final(records, end)
	}
	report := l.history.Check()
	rig.Check(t, report.Err())
	if report.Acknowledged != report.Sent {
		t.Errorf("%d of %d writes were acknowledged", report.Acknowledged, report.Sent)
	}
}

// follower is a member of a group that reads the load's topic and commits as it goes.
type follower struct {
	load *load
	mu   sync.Mutex
	next map[int32]int64 // The offset after the last that was polled.
}

// follow starts a member that must never skip a record, or be shown an error.
func (l *load) follow(group string) *follower {
	f := &follower{load: l, next: make(map[int32]int64)}
	client := connect(l.t, l.cluster, kgo.ConsumerGroup(group), kgo.ConsumeTopics(l.topic),
		kgo.AutoCommitInterval(100*time.Millisecond), kgo.HeartbeatInterval(100*time.Millisecond))
	var running sync.WaitGroup
	running.Go(func() {
		for {
			fetches := client.PollFetches(l.t.Context())
			if l.t.Context().Err() != nil {
				return
			}
			if err := rig.PollError(fetches); err != nil {
				l.t.Errorf("the group saw an error: %v", err)
				return
			}
			fetches.EachRecord(f.see)
		}
	})
	l.t.Cleanup(running.Wait)
	return f
}

func (f *follower) see(r *kgo.Record) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.Offset > f.next[r.Partition] {
		f.load.t.Errorf("the group skipped from %d to %d in partition %d", f.next[r.Partition], r.Offset, r.Partition)
	}
	f.next[r.Partition] = r.Offset + 1
}

// awaitEnd waits until the member has read all that a stopped load wrote.
func (f *follower) awaitEnd() {
	f.load.t.Helper()
	rig.Eventually(f.load.t, "the group to read everything", func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		for i := range f.load.partitions {
			if got, want := f.next[int32(i)], f.load.round.Load(); got != want {
				return fmt.Errorf("it is at %d of %d in partition %d", got, want, i)
			}
		}
		return nil
	})
}
