// Package workload keeps a real cluster busy while a test injects faults, records what its clients see in a
// [history.History], and audits the cluster afterwards.
//
// This package is the broker's own and may change in any release.
package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The topics. Each has a replica on every broker.
const (
	orders = "orders" // idempotent producers
	ledger = "ledger" // transactions
	stock  = "stock"  // both, and compacted
)

const (
	minISR             = 2
	sessionTimeout     = 6 * time.Second
	heartbeatInterval  = time.Second
	transactionTimeout = 10 * time.Second
	// pace is the pause between the steps of every client. It sets the rate of
	// requests, which costs far more CPU than the rate of records.
	pace = 100 * time.Millisecond
)

// BrokerSettings are the KEY=VALUE pairs that the workload needs on every broker.
func BrokerSettings() []string {
	return []string{
		fmt.Sprint("min.insync.replicas=", minISR), "log.cleaner.backoff.ms=2000",
		"offsets.topic.num.partitions=3", "offsets.topic.replication.factor=3", "offsets.topic.segment.bytes=100000",
		"transaction.state.log.num.partitions=3", "transaction.state.log.replication.factor=3", "transaction.state.log.segment.bytes=100000",
		fmt.Sprint("group.consumer.session.timeout.ms=", sessionTimeout.Milliseconds()),
		fmt.Sprint("group.consumer.heartbeat.interval.ms=", heartbeatInterval.Milliseconds()),
	}
}

// Config describes a workload.
type Config struct {
	Client Client
	// Bootstrap is the brokers' advertised addresses.
	Bootstrap []string
	Seed      uint64
	// Rate is the records a second that the producers without transactions offer.
	Rate int
	// LeaderAck makes those producers use acks=1 while the history is told acks=all.
	// A run with faults should then fail.
	LeaderAck bool
}

// Load is a running workload.
type Load struct {
	// History must be told of each fault that can cost a broker data.
	History *history.History

	t          rig.T
	config     Config
	cluster    *rig.Cluster
	admin      *kadm.Client
	partitions map[string][]*partition
	groups     []*group
	tails      []*position
	// lastAcked has, for each long-lived producer and partition, the value acknowledged last.
	lastAcked     [][]atomic.Uint32
	oneTimeGroups []namedGroup // belongs to commitOnce until the writers have stopped

	writers, readers workers
	newest           atomic.Uint32 // a recent value
	commits          atomic.Int64  // transactions

	mu           sync.Mutex
	counts       map[string]int
	longestWrite time.Duration
	failure      error
}

// partition joins a partition's name to its history.
type partition struct {
	client.TopicPartition
	history *history.Partition
	// acknowledged is the value whose write was answered last.
	acknowledged atomic.Uint32
}

// Start creates the topics, starts the clients, and waits until they make progress.
func Start(t rig.T, cluster *rig.Cluster, config Config) *Load {
	t.Helper()
	l := &Load{History: history.New(), t: t, config: config, cluster: cluster, partitions: map[string][]*partition{}, counts: map[string]int{}}
	// Segments are small, so that faults meet rolls, recovery and compaction.
	l.createTopic(orders, 6, false, "internal.segment.bytes=500000")
	l.createTopic(ledger, 3, false, "internal.segment.bytes=100000")
	// Tombstones expire during a run, but not while the audit reads the topic.
	l.createTopic(stock, 3, true, "internal.segment.bytes=50000", "cleanup.policy=compact", "delete.retention.ms=20000")

	client, err := kgo.NewClient(connectionOptions(l.connection("admin"))...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	l.admin = kadm.NewClient(client)

	l.writers.start(t, config.Seed)
	l.readers.start(t, ^config.Seed)
	l.startProducers()
	l.startTransactions()
	l.startConsumers()
	l.writers.repeat(l.commitOnce)
	l.AwaitProgress()
	return l
}

func (l *Load) createTopic(topic string, count int32, compacted bool, settings ...string) {
	l.cluster.CreateTopic(topic, count, int16(len(l.cluster.Brokers)), settings...)
	for index := range count {
		l.partitions[topic] = append(l.partitions[topic], &partition{
			TopicPartition: client.TopicPartition{Topic: topic, Partition: index},
			history:        l.History.Partition(fmt.Sprint(topic, "-", index), history.Settings{MinISR: minISR, Compacted: compacted}),
		})
	}
}

func (l *Load) partition(p client.TopicPartition) *partition {
	return l.partitions[p.Topic][p.Partition]
}

func (l *Load) partitionsOf(topics ...string) (all []*partition) {
	for _, topic := range topics {
		all = append(all, l.partitions[topic]...)
	}
	return all
}

func (l *Load) connection(name string) Connection {
	return Connection{Name: name, Bootstrap: l.config.Bootstrap, Dial: (&net.Dialer{Timeout: time.Second}).DialContext}
}

// Err returns the anomalies so far, and the first error that no fault excuses.
func (l *Load) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.History.Found().Err(), l.failure)
}

func (l *Load) fail(who string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		l.failure = fmt.Errorf("%s, at %s: %w", who, time.Now().Format("15:04:05.000"), err)
	}
}

func (l *Load) count(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[event]++
}

// Counts says how often the clients did each kind of thing.
func (l *Load) Counts() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.counts)
}

// LongestWrite returns the longest wait for an acknowledgement that a long-lived
// idempotent producer has had since the last call.
func (l *Load) LongestWrite() (longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest, l.longestWrite = l.longestWrite, 0
	return longest
}

// await is [rig.Eventually], except that it gives up at the first anomaly.
func (l *Load) await(what string, try func() error) {
	l.t.Helper()
	rig.Eventually(l.t, what, func() error {
		rig.Check(l.t, l.Err())
		return try()
	})
}

// AwaitProgress waits until every partition has acknowledged a record that is sent
// from now on, from each long-lived producer too, and a transaction has committed.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	newest, commits := l.newest.Load(), l.commits.Load()
	l.await("progress", func() error {
		for _, p := range l.partitionsOf(orders, ledger, stock) {
			if p.acknowledged.Load() <= newest {
				return fmt.Errorf("%s-%d acknowledges no new write", p.Topic, p.Partition)
			}
		}
		for producer, answered := range l.lastAcked {
			for index := range answered {
				if answered[index].Load() <= newest {
					return fmt.Errorf("producer %d has no new write acknowledged by %s-%d", producer, orders, index)
				}
			}
		}
		if l.commits.Load() == commits {
			return errors.New("no transaction commits")
		}
		return nil
	})
}

// workers is a set of goroutines that stop together.
type workers struct {
	ctx     context.Context
	cancel  context.CancelFunc
	seeds   *rand.Rand
	running sync.WaitGroup
}

func (c *workers) start(t rig.T, seed uint64) {
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.seeds = rand.New(rand.NewPCG(seed, 1))
	t.Cleanup(c.cancel)
}

// repeat calls work again and again until the workers stop. Each call runs one client from start to close.
func (c *workers) repeat(work func(context.Context, *rand.Rand)) {
	random := rand.New(rand.NewPCG(c.seeds.Uint64(), 2))
	c.running.Go(func() {
		for sleep(c.ctx, pace) {
			work(c.ctx, random)
		}
	})
}

func (c *workers) stop() {
	c.cancel()
	c.running.Wait()
}

// sleep waits, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
