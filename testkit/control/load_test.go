//go:build integration

package control

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	topic      = "ledger"
	partitions = 3
	// requestTimeout is how long a client waits for the answer to a write.
	requestTimeout = time.Second
)

// load writes to every partition with acks=all. Each record holds the offset that
// it must get, so a lost, repeated or moved one shows.
type load struct {
	t       *testing.T
	cluster *rig.Cluster
	stop    func()

	mu    sync.Mutex
	acked [partitions]int64
	// longestWait is the longest that a write has taken since the last call of flows.
	longestWait time.Duration
}

func newClient(t *testing.T, cluster *rig.Cluster, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(cluster.Addrs()...), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RequestTimeoutOverhead(requestTimeout/2), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func startLoad(t *testing.T, cluster *rig.Cluster) *load {
	l := &load{t: t, cluster: cluster}
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	l.stop = func() {
		cancel()
		writers.Wait()
	}
	// Cleanups run last first, so this follows the closing of the clients.
	t.Cleanup(l.stop)
	for partition := range int32(partitions) {
		client := newClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(2*time.Millisecond),
			kgo.ProduceRequestTimeout(requestTimeout/2), kgo.UnknownTopicRetries(-1))
		writers.Go(func() { l.write(ctx, client, partition) })
	}
	l.flows("the start")
	return l
}

func (l *load) write(ctx context.Context, client *kgo.Client, partition int32) {
	for offset := int64(0); ctx.Err() == nil; offset++ {
		record, began := &kgo.Record{Topic: topic, Partition: partition, Value: strconv.AppendInt(nil, offset, 10)}, time.Now()
		err := client.ProduceSync(context.WithoutCancel(ctx), record).FirstErr()
		if err != nil && ctx.Err() != nil {
			return
		}
		if err != nil || record.Offset != offset {
			l.t.Errorf("record %d of partition %d got offset %d: %v", offset, partition, record.Offset, err)
			return
		}
		l.mu.Lock()
		l.acked[partition], l.longestWait = offset+1, max(l.longestWait, time.Since(began))
		l.mu.Unlock()
	}
}

func (l *load) progress() [partitions]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked
}

// flows waits until every partition has taken more writes.
func (l *load) flows(after string) {
	l.t.Helper()
	before := l.progress()
	rig.Eventually(l.t, "writes after "+after, func() error {
		for partition, acked := range l.progress() {
			if acked < before[partition]+20 {
				return fmt.Errorf("partition %d stands at %d", partition, acked)
			}
		}
		return nil
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t.Logf("%s: the longest write took %v", after, l.longestWait.Round(time.Millisecond))
	l.longestWait = 0
}

// verify ends the load, and reads back all that was acknowledged.
func (l *load) verify() {
	l.t.Helper()
	l.stop()
	ctx, cancel := context.WithTimeout(l.t.Context(), rig.Patience)
	defer cancel()
	client := newClient(l.t, l.cluster, kgo.ConsumeTopics(topic))
	for read := [partitions]int64{}; read != l.acked; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			l.t.Fatalf("read %v of %v: %v", read, l.acked, err)
		}
		for record := range fetches.RecordsAll() {
			if want := read[record.Partition]; record.Offset != want || string(record.Value) != strconv.FormatInt(want, 10) {
				l.t.Fatalf("partition %d has %q at offset %d, where %d was due", record.Partition, record.Value, record.Offset, want)
			}
			read[record.Partition]++
		}
	}
}
