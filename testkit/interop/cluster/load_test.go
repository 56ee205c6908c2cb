//go:build integration

package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	topic      = "load"
	partitions = 3
)

// load is an idempotent producer and a consumer that run until the test calls verify.
// They retry for ever, so any error that reaches them fails the test.
type load struct {
	*fixture
	history    *history.History
	partitions [partitions]*history.Partition
	producer   *kgo.Client

	sent        atomic.Uint32             // the newest value
	acked, read [partitions]atomic.Uint32 // the newest value in each
	stop        func()
}

// startLoad starts three brokers and a topic with a replica on each.
func startLoad(t *testing.T, minISR int, config rig.TroupeConfig) *load {
	t.Helper()
	config.Brokers = 3
	return (&fixture{t, rig.StartTroupe(t, config)}).startLoad(3, minISR)
}

func (s *fixture) startLoad(replicas int16, minISR int) *load {
	s.t.Helper()
	// Small segments, so that faults meet rolls and closed segments too.
	s.CreateTopic(topic, partitions, replicas, fmt.Sprint("min.insync.replicas=", minISR), "internal.segment.bytes=100000")
	l := &load{fixture: s, history: history.New()}
	for p := range l.partitions {
		l.partitions[p] = l.history.Partition(fmt.Sprint(topic, "-", p), history.Settings{MinISR: minISR})
	}
	l.producer = s.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected())
	consumer := s.client(kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()))

	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { l.produce(ctx) })
	wg.Go(func() { l.consume(ctx, consumer) })
	l.stop = func() {
		cancel()
		wg.Wait()
	}
	s.t.Cleanup(l.stop)
	l.progress()
	return l
}

func (l *load) produce(ctx context.Context) {
	producer := l.history.Producer("producer", history.Idempotent)
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-pace.C:
		}
		for i := 0; i < 5*partitions && l.producer.BufferedProduceRecords() < 9000; i++ {
			p := i % partitions
			value := producer.Send(l.partitions[p], 0)
			l.sent.Store(uint32(value))
			record := &kgo.Record{Topic: topic, Partition: int32(p), Value: make([]byte, 200)}
			binary.BigEndian.PutUint32(record.Value, uint32(value))
			l.producer.Produce(context.Background(), record, func(r *kgo.Record, err error) {
				if err == nil {
					l.history.Acknowledge(value, r.Offset)
					l.acked[p].Store(uint32(value))
				} else if ctx.Err() == nil && !l.t.Failed() {
					l.t.Errorf("produce to partition %d: %v", p, err)
				}
			})
		}
	}
}

func (l *load) consume(ctx context.Context, consumer *kgo.Client) {
	var readers [partitions]*history.Reader
	for p := range readers {
		readers[p] = l.partitions[p].Reader("consumer", history.ReadUncommitted, 0)
	}
	for {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		if err := fetches.Err(); err != nil {
			l.t.Errorf("consume: %v", err)
			return
		}
		fetches.EachRecord(func(r *kgo.Record) {
			record := recordOf(r)
			readers[r.Partition].Poll(record)
			l.read[r.Partition].Store(uint32(record.Value))
		})
	}
}

func recordOf(r *kgo.Record) history.Record {
	return history.Record{Offset: r.Offset, Value: history.Value(binary.BigEndian.Uint32(r.Value))}
}

// progress waits until each partition has acknowledged and delivered records that
// are sent from now on.
func (l *load) progress() {
	l.t.Helper()
	mark := l.sent.Load() + 100
	rig.Eventually(l.t, "new records in every partition", func() error {
		rig.Check(l.t, l.history.Found().Err())
		if l.t.Failed() {
			l.t.FailNow()
		}
		for p := range partitions {
			if acked, read := l.acked[p].Load(), l.read[p].Load(); min(acked, read) <= mark {
				return fmt.Errorf("partition %d has acknowledged value %d and delivered %d, want more than %d", p, acked, read, mark)
			}
		}
		return nil
	})
}

// heal starts the brokers that are down, and waits for full ISRs and new records.
func (l *load) heal() {
	l.t.Helper()
	l.Start()
	l.AwaitInSync(topic)
	l.progress()
}

// verify ends the load, reads the topic afresh, compares the replicas' files and
// checks the history.
func (l *load) verify() {
	l.t.Helper()
	l.history.Healed()
	l.heal()
	l.stop()
	rig.Check(l.t, l.producer.Flush(rig.Context(l.t)))
	l.AwaitInSync(topic)

	for p, partition := range l.partitions {
		l.conclude(topic, p, partition)
	}
	report := l.history.Check()
	l.t.Logf("%d records sent, %d acknowledged, %d polled", report.Sent, report.Acknowledged, report.Polled)
	if report.Acknowledged != report.Sent {
		rig.Check(l.t, errors.Join(errors.New("not every record was acknowledged"), report.Err()))
	}
	rig.Check(l.t, report.Err())
}

// conclude tells the history what an idle partition serves, and what its replicas' files hold.
func (l *load) conclude(topic string, p int, partition *history.Partition) {
	l.t.Helper()
	all, err := l.other().Topic(topic)
	rig.Check(l.t, err)
	state := all.Partitions[p]
	var end int64
	rig.Eventually(l.t, "the end offset", func() (err error) {
		end, err = rig.EndOffset(l.leader(topic, p).Addr, topic, int32(p))
		return err
	})
	partition.Final(l.readAll(topic, int32(p), end), history.End{LastStable: end, HighWatermark: end, Replicas: len(state.Replicas), InSync: len(state.ISR)})

	var replicas []history.Replica
	for _, id := range state.Replicas {
		stored := l.stored(l.Broker(id), topic, p)
		replicas = append(replicas, history.Replica{Node: id, HighWatermark: end, Entries: stored.entries})
	}
	partition.Compare(replicas...)
}

func (l *load) readAll(topic string, partition int32, end int64) (records []history.Record) {
	l.t.Helper()
	consumer := l.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(0)}}))
	for ctx := rig.Context(l.t); len(records) == 0 || records[len(records)-1].Offset < end-1; {
		fetches := consumer.PollFetches(ctx)
		rig.Check(l.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { records = append(records, recordOf(r)) })
	}
	return records
}
