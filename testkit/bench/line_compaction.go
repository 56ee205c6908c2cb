package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	writesPerKey = 10
	keyBytes     = 8
	valueBytes   = 32
	// probePace is the interval of the writes whose latency is measured.
	probePace = 2 * time.Millisecond
)

// measureCompaction fills a log while compaction is off, and times writes to that
// same log before and while it is compacted.
func measureCompaction(b *bench) {
	g := b.systems[0].start(b.t, 1, "log.cleaner.backoff.ms=100")
	prefix := fmt.Sprintf("%d keys written %d times: ", b.Keys, writesPerKey)
	before, meanwhile := prefix+"produce p99 before", prefix+"produce p99 meanwhile"
	for range b.Rounds {
		took, usual, during := b.compact(g)
		b.report.add(g.system, prefix+"time to compact", "s", took.Seconds())
		b.report.add(g.system, before, "ms", milliseconds(p99(usual)))
		b.report.add(g.system, meanwhile, "ms", milliseconds(p99(during)))
	}
	b.report.add(g.system, prefix+"p99 meanwhile ÷ before", "ratio", b.report.ratio(g.system, meanwhile, before), atMost(2, absolute))
}

func (b *bench) compact(g *target) (took time.Duration, usual, during []time.Duration) {
	// The probe's writes roll the last segment, which is never compacted.
	topic := g.newTopic(1, "segment.bytes=67108864", "segment.ms=1000", "min.cleanable.dirty.ratio=0.01")
	g.awaitWritable(topic)
	rig.Check(b.t, writeKeys(g.dial(), topic, b.Keys))
	full := g.logBytes(topic)

	// The first probe is not measured. It gives the kernel time to write the log back to the disk.
	g.probe(topic, func() { time.Sleep(b.Round * 3 / 2) })
	usual = g.probe(topic, func() { time.Sleep(2 * b.Round) })
	probed := g.logBytes(topic) - full

	first := g.segments(topic)[0]
	original, err := os.Stat(first)
	rig.Check(b.t, err)
	start := time.Now()
	during = g.probe(topic, func() {
		g.setTopicConfig(topic, "cleanup.policy", "compact")
		// Reading the log would disturb the probe, and so would listing its folder again and again.
		rig.Eventually(b.t, "the log to shrink", func() error {
			if now, err := os.Stat(first); err == nil && os.SameFile(now, original) {
				return errors.New("its first segment has not been replaced")
			}
			if size := g.logBytes(topic); size > full*3/2/writesPerKey+probed {
				return fmt.Errorf("it has %d of %d bytes", size, full)
			}
			return nil
		})
	})
	took = time.Since(start)
	g.probe(topic, func() {
		rig.Eventually(b.t, "one record a key", func() error { return g.checkCompacted(topic, b.Keys) })
	})
	g.deleteTopic(topic)
	return took, usual, during
}

// writeKeys writes each key once a pass. A value starts with the number of its pass.
func writeKeys(c *conn, topic string, keys int) error {
	var builder batch.Builder
	for pass := range writesPerKey {
		value, now := make([]byte, valueBytes), time.Now().UnixMilli()
		value[0] = byte(pass)
		for key := range keys {
			builder.Add(now, binary.BigEndian.AppendUint64(nil, uint64(key)), value)
			if builder.Size() >= 16<<10 || key == keys-1 {
				if _, err := c.produce(topic, 0, builder.Build()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (g *target) checkCompacted(topic string, keys int) error {
	seen := make([]bool, keys)
	var latest, others int
	err := g.eachRecord(topic, 0, func(r *batch.Record) {
		if len(r.Key) != keyBytes {
			return // the probe's
		}
		if key := binary.BigEndian.Uint64(r.Key); r.Value[0] == writesPerKey-1 && !seen[key] {
			seen[key] = true
			latest++
		} else {
			others++
		}
	})
	if err == nil && (latest != keys || others != 0) {
		err = fmt.Errorf("the log has the last value of %d of %d keys, and %d other records", latest, keys, others)
	}
	return err
}

func (g *target) setTopicConfig(topic, key, value string) {
	response := mustCall[*kmsg.IncrementalAlterConfigsResponse](g.t, g.dial(), &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic,
			ResourceName: topic,
			Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
		}},
	})
	g.check(response.Resources[0].ErrorCode)
}

// probe writes at a fixed rate for as long as during runs, and gives the latencies.
// A write that had to wait for the one before is timed from when it was due.
func (g *target) probe(topic string, during func()) (latencies []time.Duration) {
	c, due := g.dial(), time.Now()
	repeatDuring(g.t, during, func() error {
		from := due
		if wait := time.Until(due); wait > 0 {
			time.Sleep(wait)
			from = time.Now() // A late timer is not the broker's doing.
		}
		_, err := c.produce(topic, 0, oneRecord([]byte("probe"), make([]byte, valueBytes)))
		latencies, due = append(latencies, time.Since(from)), due.Add(probePace)
		return err
	})
	return latencies
}

// repeatDuring calls step in the background, at least once, for as long as during runs.
func repeatDuring(t rig.T, during func(), step func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var group errgroup.Group
	group.Go(func() error {
		for {
			if err := step(); err != nil || ctx.Err() != nil {
				return err
			}
		}
	})
	during()
	cancel()
	rig.Check(t, group.Wait())
}

func p99(latencies []time.Duration) time.Duration { return percentile(latencies, 99) }

func percentile(latencies []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(latencies))[(len(latencies)*percent+99)/100-1]
}
