package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func measureIdle(b *bench) {
	for _, s := range b.defaultSystems() {
		g := s.start(b.t, 1)
		b.fillAndIdle(g, 10, atMost(400, absolute))
		g.kill()
	}
}

// measureDense is the idle line at ten times the size. Then it stops the broker, and times
// it from its next launch until every partition reports the record that it holds.
func measureDense(b *bench) {
	for _, s := range b.systemsOf(troupe) {
		g := s.start(b.t, 1)
		topics, each, prefix := b.fillAndIdle(g, 100, atMost(1000, absolute))
		rig.Check(b.t, g.Brokers[0].Stop())
		start := time.Now()
		g.Brokers[0].Launch()
		for _, topic := range topics {
			g.awaitRecords(topic, int64(each))
		}
		b.report.add(s, prefix+"restart until all serve", "s", time.Since(start).Seconds(), atMost(10, absolute))
		g.kill()
	}
}

// fillAndIdle makes topics that each have a tenth of -partitions, writes one record to every
// partition, and measures the broker at rest.
func (b *bench) fillAndIdle(g *target, count int, memory goal) (topics []string, each int, prefix string) {
	each = (b.Partitions + 9) / 10
	prefix = fmt.Sprintf("%d partitions: ", each*count)
	start := time.Now()
	for i := range count {
		topics = append(topics, g.newTopic(int32(each)))
		g.writeToAll(topics[i], each, g.Brokers)
	}
	b.report.add(g.system, prefix+"create, and write to each", "s", time.Since(start).Seconds())
	// Each partition writes a checkpoint within a minute of its record.
	written := g.usage()
	time.Sleep(100 * b.Round)
	b.report.add(g.system, fmt.Sprintf("%sCPU in the next %.0f s", prefix, (100*b.Round).Seconds()), "s", (g.usage().cpu - written.cpu).Seconds())
	for range b.Rounds {
		before, from := g.usage(), time.Now()
		time.Sleep(6 * b.Round)
		after := g.usage()
		b.report.add(g.system, prefix+"CPU, idle", "% of a core", 100*(after.cpu-before.cpu).Seconds()/time.Since(from).Seconds(), atMost(2, absolute))
		b.report.add(g.system, prefix+"resident memory, idle", "MB", float64(after.resident)/1e6, memory)
	}
	return topics, each, prefix
}

// measureWideFailover kills the broker that leads the most partitions, and waits
// until every partition has acknowledged a write.
func measureWideFailover(b *bench) {
	partitions := max(b.Partitions*3/10, 3)
	for _, s := range b.defaultSystems() {
		g := s.start(b.t, 3)
		topic := g.newTopic(int32(partitions))
		for range b.failovers(s) {
			g.Start()
			g.AwaitInSync(topic)
			g.writeToAll(topic, partitions, g.Brokers)
			leaders, err := g.leaders(topic)
			rig.Check(b.t, err)
			led := byLeader(leaders, 0, 1)
			brokers := slices.SortedFunc(slices.Values(g.Brokers), func(x, y *rig.Broker) int { return len(led[y.Addr]) - len(led[x.Addr]) })

			start := time.Now()
			brokers[0].Kill()
			g.writeToAll(topic, partitions, brokers[1:])
			b.report.add(s, fmt.Sprintf("%d partitions: writes resume after kill -9", partitions), "s", time.Since(start).Seconds(), atMost(3, absolute))
		}
		g.kill()
	}
}

// writeToAll returns once each partition has acknowledged a record. It tries those
// that have not again after the Java client's pause.
func (g *target) writeToAll(topic string, partitions int, alive []*rig.Broker) {
	written := make([]bool, partitions)
	for start := time.Now(); ; time.Sleep(failoverBackoff) {
		state, err := alive[0].Topic(topic)
		var group errgroup.Group
		for _, b := range alive {
			var wanted []int32
			for _, p := range state.Partitions {
				if p.Leader == b.ID && !written[p.Partition] {
					wanted = append(wanted, p.Partition)
				}
			}
			if len(wanted) > 0 {
				group.Go(func() error { return writeToEach(b.Addr, topic, wanted, written) })
			}
		}
		err = errors.Join(err, group.Wait())
		missing := slices.Index(written, false)
		if missing < 0 {
			return
		}
		if time.Since(start) > rig.Patience {
			g.t.Fatalf("%s-%d takes no write: %v", topic, missing, err)
		}
	}
}

func writeToEach(addr, topic string, partitions []int32, written []bool) error {
	c, err := dial(addr, loadTimeout)
	if err != nil {
		return err
	}
	defer c.close()
	response, err := c.call(c.produceRequest(topic, oneRecord(nil, []byte("hello")), partitions...))
	if err != nil {
		return err
	}
	for _, t := range response.(*kmsg.ProduceResponse).Topics {
		for _, p := range t.Partitions {
			written[p.Partition] = p.ErrorCode == 0
			if p.ErrorCode != 0 {
				err = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return err
}
