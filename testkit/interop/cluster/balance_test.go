//go:build integration

package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	bulkTopic      = "bulk"
	bulkPartitions = 12
	bulkRecord     = 8 << 10
	mib            = 1 << 20
)

func TestABrokerJoinsAndAnotherIsDecommissioned(t *testing.T) {
	t.Parallel()
	s := startSpare(t, "balancer.throttle.bytes.per.second="+fmt.Sprint(4*mib))
	joinAndDecommission(s, 16*mib, 4*mib, 64<<10)
}

// startSpare starts three brokers, and prepares a fourth.
func startSpare(t *testing.T, settings ...string) *fixture {
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 4, Settings: settings})
	(&rig.Cluster{Brokers: c.Brokers[:3]}).Start()
	return &fixture{t, c}
}

// joinAndDecommission has broker 4 join a loaded cluster with a topic of that size, and
// then retires broker 1. It gives how long a nearly empty topic took to be spread.
func joinAndDecommission(s *fixture, size, throttle, writeRate int) (spreadSmall time.Duration) {
	t, all := s.t, s.Brokers
	s.Brokers = all[:3]
	l := s.startLoad(3, 2)
	s.CreateTopic("small", 8, 3)
	b := startBulk(l, size, writeRate)

	s.Brokers = all
	joined := time.Now()
	s.Start()
	var began time.Time
	var backlog int64
	s.awaitMoves("an even spread", func() error {
		if began.IsZero() {
			// Whatever is written from here on is copied free of the throttle.
			now := time.Now()
			if s.bytes(all[3], bulkTopic) > 0 {
				began = now
			} else {
				backlog = s.bytes(all[0], bulkTopic) * 3 / 4
			}
		}
		if spreadSmall == 0 && s.even("small", 3) == nil {
			spreadSmall = time.Since(joined)
		}
		return errors.Join(s.even("small", 3), s.even(bulkTopic, 3))
	})
	took := time.Since(began)
	t.Logf("the nearly empty topic was spread %v after the start; broker 4 caught up on %.0f MiB in %v, which is %.1f MiB/s at a throttle of %d, and holds %.0f MiB",
		spreadSmall.Round(100*time.Millisecond), float64(backlog)/mib, took.Round(100*time.Millisecond), float64(backlog)/mib/took.Seconds(), throttle/mib, float64(s.bytes(all[3], bulkTopic))/mib)
	// A slow machine only lengthens this. The margin is for the last fetch, which nothing waits for.
	if least := time.Duration(backlog) * time.Second / time.Duration(throttle); time.Since(joined) < least*3/4 {
		t.Errorf("the copy took %v, and the throttle allows no less than %v", time.Since(joined), least)
	}
	t.Log(s.troupe("balance"))
	l.progress()

	began = time.Now()
	s.troupe("decommission", "1", "--no-wait")
	s.awaitMoves("broker 1 to be empty", func() error {
		state, err := all[0].Topic(bulkTopic)
		state.Partitions = slices.DeleteFunc(state.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return !slices.Contains(p.Replicas, 1) })
		if len(state.Partitions) > 0 {
			return fmt.Errorf("it has %d partitions", len(state.Partitions))
		}
		return err
	})
	t.Log(s.troupe("decommission", "1"), "after", time.Since(began).Round(100*time.Millisecond))
	rig.Eventually(t, "broker 1 to delete its replicas", func() error {
		if left := s.bytes(all[0], bulkTopic); left > 0 {
			return fmt.Errorf("it has %d bytes", left)
		}
		return nil
	})
	rig.Check(t, all[0].Stop())
	s.Brokers = all[1:]
	rig.Eventually(t, "broker 1 to be fenced", func() error {
		if all[1].Sees(4) == nil {
			return errors.New("it is still listed")
		}
		return nil
	})
	if said := s.troupe("decommission", "1"); !strings.Contains(said, "removed from the cluster") {
		t.Fatal(said)
	}
	s.troupe("balance")
	rig.Eventually(t, "an even spread", func() error { return errors.Join(s.even("small", 3), s.even(bulkTopic, 3), s.even(topic, 3)) })
	l.progress()
	b.finish()
	l.verify()
	return spreadSmall
}

// awaitMoves is [rig.Eventually], but its timeout starts again whenever the error changes.
func (s *fixture) awaitMoves(what string, try func() error) {
	s.t.Helper()
	for last := try(); last != nil; {
		rig.Eventually(s.t, what, func() error {
			before := last
			last = try()
			if last != nil && last.Error() == before.Error() {
				return last
			}
			return nil
		})
	}
}

func (s *fixture) troupe(args ...string) string {
	s.t.Helper()
	return rig.Output(s.t, "", slices.Concat([]string{rig.TroupePath(s.t), "cluster"}, args, []string{"-b", s.Bootstrap()})...)
}

// bytes gives the size of a broker's log files of a topic.
func (s *fixture) bytes(b *rig.Broker, topic string) (total int64) {
	for p := range bulkPartitions {
		for _, file := range s.segments(b, topic, p) {
			if info, err := os.Stat(file); err == nil { // It may be deleted meanwhile.
				total += info.Size()
			}
		}
	}
	return total
}

// even returns nil if a topic's replicas and leaders are spread to within one, and nothing of it moves.
func (s *fixture) even(topic string, factor int) error {
	state, err := s.other().Topic(topic)
	if err != nil {
		return err
	}
	replicas, leaders := map[int32]int{}, map[int32]int{}
	for _, b := range s.Brokers {
		replicas[b.ID], leaders[b.ID] = 0, 0
	}
	for _, p := range state.Partitions {
		if len(p.Replicas) != factor || len(p.ISR) != factor {
			return fmt.Errorf("%s-%d is on %v, with the ISR %v", topic, p.Partition, p.Replicas, p.ISR)
		}
		leaders[p.Leader]++
		for _, id := range p.Replicas {
			replicas[id]++
		}
	}
	for _, shares := range []map[int32]int{replicas, leaders} {
		if counts := slices.Collect(maps.Values(shares)); slices.Max(counts) > slices.Min(counts)+1 {
			return fmt.Errorf("%s has the replicas %v and the leaders %v", topic, replicas, leaders)
		}
	}
	return nil
}

// bulk is a large topic that is written to all the time.
type bulk struct {
	*load
	history    *history.History
	partitions [bulkPartitions]*history.Partition
	client     *kgo.Client
	sender     *history.Producer
	next       int
	halt       func()
}

func startBulk(l *load, size, bytesPerSecond int) *bulk {
	l.CreateTopic(bulkTopic, bulkPartitions, 3, "min.insync.replicas=2")
	b := &bulk{load: l, history: history.New()}
	b.sender = b.history.Producer("bulk", history.Idempotent)
	for p := range b.partitions {
		b.partitions[p] = b.history.Partition(fmt.Sprint(bulkTopic, "-", p), history.Settings{MinISR: 2})
	}
	b.client = l.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(2000),
		kgo.ProducerBatchMaxBytes(128<<10), kgo.ProduceRequestTimeout(10*time.Second), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected())
	for range size / bulkRecord {
		b.send()
	}
	rig.Check(l.t, b.client.Flush(rig.Context(l.t)))

	ctx, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	writing.Go(func() {
		pace := time.NewTicker(time.Second * bulkRecord / time.Duration(bytesPerSecond))
		defer pace.Stop()
		for ; ctx.Err() == nil; <-pace.C {
			b.send()
		}
	})
	b.halt = func() {
		cancel()
		writing.Wait()
	}
	l.t.Cleanup(b.halt)
	return b
}

func (b *bulk) send() {
	p := b.next % bulkPartitions
	b.next++
	value := b.sender.Send(b.partitions[p], 0)
	record := &kgo.Record{Topic: bulkTopic, Partition: int32(p), Value: make([]byte, bulkRecord)}
	binary.BigEndian.PutUint32(record.Value, uint32(value))
	b.client.Produce(context.Background(), record, func(r *kgo.Record, err error) {
		if err == nil {
			b.history.Acknowledge(value, r.Offset)
		} else if !b.t.Failed() {
			b.t.Errorf("produce to %s-%d: %v", bulkTopic, p, err)
		}
	})
}

// finish ends the writes, and checks the topic and its replicas against the history.
func (b *bulk) finish() {
	b.halt()
	rig.Check(b.t, b.client.Flush(rig.Context(b.t)))
	for p, partition := range b.partitions {
		b.conclude(bulkTopic, p, partition)
	}
	report := b.history.Check()
	b.t.Logf("%s: %d records sent, %d acknowledged", bulkTopic, report.Sent, report.Acknowledged)
	rig.Check(b.t, report.Err())
}
