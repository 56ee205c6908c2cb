package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	// soakSlice is how often the load reconnects and the cluster is looked at.
	soakSlice = 5 * time.Second
	// soakDiskLimit ends the run should retention not keep up.
	soakDiskLimit = 16 << 30
)

// measureSoak saturates three brokers, and counts what should not happen.
func measureSoak(b *bench) {
	g := b.systems[0].start(b.t, 3, "log.retention.check.interval.ms=1000")
	topic := g.newTopic(ratePartitions, "segment.bytes=67108864", "retention.bytes=67108864")
	g.awaitWritable(topic)

	var total flow
	var controllerChanges, shortISRs, failures int
	first := g.readState(topic)
	last := first
	for total.elapsed < b.Soak {
		var gen generator
		rig.Eventually(b.t, "connections to the leaders", func() (err error) {
			gen, err = newGenerator(g, topic, largeRecords, b.Clients)
			return err
		})
		written, err := gen.run(min(soakSlice, b.Soak-total.elapsed), math.MaxInt64)
		total.add(written)
		if err != nil {
			failures++
			b.t.Logf("after %v: %v", total.elapsed.Round(time.Second), err)
			g.awaitWritable(topic)
		}
		now := g.readState(topic)
		if now.controller != last.controller {
			controllerChanges++
		}
		shortISRs += now.shortISRs
		last = now
		if used := g.logBytes(topic); used > soakDiskLimit {
			b.t.Fatalf("retention has not kept up: the topic takes %d MB", used/1e6)
		}
	}

	// Retention has taken the records, but the offsets must still add up. A request
	// that failed may have been stored all the same.
	stored := g.awaitWritable(topic)
	if stored < total.records || stored > total.records && failures == 0 {
		b.t.Fatalf("%d records were acknowledged, but the end offsets add up to %d", total.records, stored)
	}
	prefix := fmt.Sprintf("%.0f s of saturating load, 3 brokers: ", b.Soak.Seconds())
	b.report.add(g.system, prefix+"produce", "MB/s", total.megabytesPerSecond())
	b.report.add(g.system, prefix+"leader elections", "count", float64(last.leaderEpochs-first.leaderEpochs), atMost(0, absolute))
	b.report.add(g.system, prefix+"controller changes", "count", float64(controllerChanges), atMost(0, absolute))
	b.report.add(g.system, prefix+"short ISRs seen", "count", float64(shortISRs))
	b.report.add(g.system, prefix+"failed produce runs", "count", float64(failures))
}

type clusterState struct {
	controller   int32
	leaderEpochs int32 // their sum, which each election raises
	shortISRs    int
}

func (g *target) readState(topic string) (s clusterState) {
	rig.Eventually(g.t, "the state of the cluster", func() error {
		controller, controllerErr := g.controller(g.Brokers[0])
		state, err := g.Brokers[0].Topic(topic)
		s = clusterState{controller: controller}
		for _, p := range state.Partitions {
			s.leaderEpochs += p.LeaderEpoch
			if len(p.ISR) < len(p.Replicas) {
				s.shortISRs++
			}
		}
		return errors.Join(controllerErr, err)
	})
	return s
}
