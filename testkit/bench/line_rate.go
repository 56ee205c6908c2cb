package main

import (
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const ratePartitions = 6

var (
	smallRecords = shape{name: "100 B records", recordBytes: 100, batchBytes: 16 << 10}
	largeRecords = shape{name: "1 KB records", recordBytes: 1000, batchBytes: 16 << 10}
)

func measureOneBroker(b *bench)    { b.measureRates("1 broker", 1, smallRecords, largeRecords) }
func measureThreeBrokers(b *bench) { b.measureRates("3 brokers", 3, smallRecords, largeRecords) }

func (b *bench) measureRates(label string, brokers int, shapes ...shape) {
	targets := b.startAll(brokers)
	for _, g := range targets {
		for start := time.Now(); b.WarmUp > 0; {
			for _, s := range shapes {
				b.round(g, s)
			}
			if !g.jit || time.Since(start) >= b.WarmUp*time.Duration(brokers) {
				break
			}
		}
	}
	for _, s := range shapes {
		alternate(b.Rounds, targets, func(g *target) {
			r := b.round(g, s)
			prefix := label + ", " + s.name + ": "
			b.report.add(g.system, prefix+"produce", "MB/s", r.written.megabytesPerSecond())
			b.report.add(g.system, prefix+"consume", "MB/s", r.read.megabytesPerSecond())
			b.report.add(g.system, prefix+"CPU per GB written", "s", r.written.perGigabyte(r.writeCPU))
			b.report.add(g.system, prefix+"CPU per GB read", "s", r.read.perGigabyte(r.readCPU))
			b.report.add(g.system, prefix+"resident memory", "MB", float64(r.resident)/1e6)
		})
	}
}

type roundResult struct {
	written, read     flow
	writeCPU, readCPU time.Duration
	resident          int64
}

// round fills a new topic, reads it from the start, and deletes it.
func (b *bench) round(g *target, s shape) (r roundResult) {
	topic := g.newTopic(ratePartitions)
	g.awaitWritable(topic)
	gen, err := newGenerator(g, topic, s, b.Clients)
	rig.Check(b.t, err)
	leaders, err := g.leaders(topic)
	rig.Check(b.t, err)

	before := g.usage()
	r.written, err = gen.run(b.Round, b.RoundBytes/int64(len(g.Brokers)))
	rig.Check(b.t, err)
	between := g.usage()
	// One pass can be too short to time, and for the kernel's CPU accounts.
	for r.read.elapsed < b.Round/2 {
		pass, err := consume(leaders, topic, b.Clients, gen.acknowledged())
		rig.Check(b.t, err)
		r.read.add(pass)
	}
	after := g.usage()

	r.writeCPU, r.readCPU = between.cpu-before.cpu, after.cpu-between.cpu
	r.resident = max(between.resident, after.resident)
	g.deleteTopic(topic)
	return r
}

// awaitWritable waits until each leader has opened its log, which Kafka does a
// moment after it names itself in Metadata. The generator does not retry.
func (g *target) awaitWritable(topic string) {
	rig.Eventually(g.t, "the leaders of "+topic, func() error {
		_, err := g.endOffsets(topic)
		return err
	})
}
