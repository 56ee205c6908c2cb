package workload

import (
	"context"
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
