package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// maxUnanswered bounds what a producer queues for one partition that is stalled.
const maxUnanswered = 2000

var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// startProducers starts two producers that last, so that their sequences cross every
// failover, and one that is replaced often, so that producer IDs are given out under faults.
func (l *Load) startProducers() {
	for _, codec := range []string{"none", "snappy"} {
		answered := make([]atomic.Uint32, len(l.partitions[orders]))
		l.lastAcked = append(l.lastAcked, answered)
		l.writers.repeat(func(ctx context.Context, random *rand.Rand) {
			l.produce(ctx, random, orders, codec, l.config.Rate*2/5, func(p *partition, value history.Value, wait time.Duration) {
				l.noteWait(wait)
				answered[p.Partition].Store(uint32(value))
			})
		})
	}
	l.writers.repeat(func(ctx context.Context, random *rand.Rand) {
		ctx, cancel := context.WithTimeout(ctx, between(random, 2*time.Second, 20*time.Second))
		defer cancel()
		l.produce(ctx, random, stock, codecs[random.IntN(len(codecs))], l.config.Rate/5, func(*partition, history.Value, time.Duration) {})
	})
}

// produce runs one producer until ctx ends. No fault may make one of its writes fail.
func (l *Load) produce(ctx context.Context, random *rand.Rand, topic, codec string, rate int, acknowledged func(*partition, history.Value, time.Duration)) {
	name := fmt.Sprintf("%s producer of %s", codec, topic)
	client, err := l.config.Client.Producer(ProducerConfig{Connection: l.connection(name), Codec: codec, LeaderAck: l.config.LeaderAck})
	if err != nil {
		l.fail(name, err)
		return
	}
	defer client.Close()
	delivery := history.Idempotent
	if l.config.LeaderAck {
		delivery = history.AtLeastOnce
	}
	producer, partitions := l.History.Producer(name, delivery), l.partitions[topic]
	unanswered := make([]atomic.Int32, len(partitions))

	start := time.Now()
	for offered := 0; sleep(ctx, pace); {
		now := time.Now()
		for ; offered < int(now.Sub(start).Seconds()*float64(rate)); offered++ {
			p := partitions[offered%len(partitions)]
			if unanswered[p.Partition].Load() >= maxUnanswered {
				continue
			}
			unanswered[p.Partition].Add(1)
			value, record := l.nextRecord(random, producer, p)
			client.Send(record, func(offset int64, err error) {
				unanswered[p.Partition].Add(-1)
				if err != nil {
					l.fail(name, fmt.Errorf("write value %d to partition %d: %w", value, p.Partition, err))
					return
				}
				l.acknowledge(p, value, offset)
				acknowledged(p, value, time.Since(now))
			})
		}
	}

	// Faults can follow each other for any length of time, so the timeout starts only once they have ended.
	flushing, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(l.writers.ctx, func() { time.AfterFunc(rig.Patience, cancel) })()
	if err := client.Flush(flushing); err != nil {
		l.fail(name, fmt.Errorf("flush: %w", err))
	}
}

func (l *Load) noteWait(wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.longestWrite = max(l.longestWrite, wait)
}

// startTransactions starts a producer on each transaction protocol, and a relay.
// A fault may rightly time a transaction out, so any error just ends a client's life.
func (l *Load) startTransactions() {
	for _, old := range []bool{false, true} {
		serial := 0
		l.writers.repeat(func(ctx context.Context, random *rand.Rand) {
			// A successor with the same ID fences an open transaction. One with a new ID leaves it to time out.
			if random.IntN(4) == 0 {
				serial++
			}
			id := fmt.Sprintf("teller-%d-old-%t", serial, old)
			l.transact(ctx, random, ProducerConfig{Connection: l.connection(id), Codec: codecs[random.IntN(len(codecs))], TransactionalID: id, OldTransactions: old})
		})
	}
	relays := l.newGroup("relays", Cooperative, orders)
	l.writers.repeat(func(ctx context.Context, random *rand.Rand) { l.relay(ctx, random, relays) })
}

// transact runs one transactional producer until its first error.
func (l *Load) transact(ctx context.Context, random *rand.Rand, config ProducerConfig) {
	c, err := l.config.Client.Producer(config)
	if err != nil {
		l.fail(config.Name, err)
		return
	}
	defer c.Close()
	producer := l.History.Producer(config.Name, history.Idempotent)
	for sleep(ctx, 3*pace) && c.Begin() == nil {
		began := time.Now()
		if !l.finish(ctx, random, c, producer, producer.Begin()) {
			return
		}
		// The old protocol cannot tell a request that was given up on from one of the next
		// transaction. Only a new epoch makes such a request harmless.
		if config.OldTransactions && time.Since(began) > time.Second {
			return
		}
	}
}

// relay runs one client that commits what it has read along with what it writes.
func (l *Load) relay(ctx context.Context, random *rand.Rand, g *group) {
	const name = "relay"
	c, err := l.config.Client.Relay(
		ProducerConfig{Connection: l.connection(name), Codec: "none", TransactionalID: name},
		ConsumerConfig{Topics: g.topics, ReadCommitted: true, Group: g.name, Protocol: g.protocol})
	if err != nil {
		l.fail(name, err)
		return
	}
	defer c.Close()
	producer := l.History.Producer(name, history.Idempotent)
	for sleep(ctx, 3*pace) && c.Begin() == nil {
		records, err := c.Poll(ctx)
		if err != nil {
			l.fail(name, err)
			return
		}
		transaction := producer.Begin()
		for p, offset := range nextOffsets(records) {
			g.history.Commit(l.partition(p).history, offset, transaction)
		}
		if !l.finish(ctx, random, c, producer, transaction) {
			return
		}
	}
}

// finish fills an open transaction, and commits, aborts or abandons it. It reports
// whether the client can begin another.
func (l *Load) finish(ctx context.Context, random *rand.Rand, c Producer, producer *history.Producer, transaction *history.Transaction) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*transactionTimeout)
	defer cancel()
	var failed atomic.Bool
	partitions := l.partitionsOf(ledger, stock)
	for range 1 + random.IntN(30) {
		p := partitions[random.IntN(len(partitions))]
		value, record := l.nextRecord(random, producer, p)
		c.Send(record, func(offset int64, err error) {
			if err != nil {
				failed.Store(true)
				return
			}
			l.acknowledge(p, value, offset)
		})
	}
	if errors.Join(c.Flush(ctx), ctx.Err()) != nil || failed.Load() || random.IntN(50) == 0 {
		l.count("transactions left open")
		return false
	}

	commit := random.IntN(5) > 0
	if commit {
		transaction.Committing()
	}
	committed, err := c.End(ctx, commit)
	switch {
	case err != nil:
		l.count("transactions of unknown outcome")
	case committed:
		transaction.Committed()
		l.commits.Add(1)
		l.count("transactions committed")
	default:
		transaction.Aborted()
		l.count("transactions aborted")
	}
	return err == nil
}
