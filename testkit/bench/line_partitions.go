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

// measureIdle looks at a broker whose partitions hold one record each.
func measureIdle(b *bench) {
	const topics = 10
	each := (b.Partitions + topics - 1) / topics
	prefix := fmt.Sprintf("%d partitions: ", each*topics)
	for _, s := range b.stockSystems() {
		g := s.target(b.t, 1)
		g.Start()
		start := time.Now()
		for range topics {
			g.writeToAll(g.newTopic(int32(each)), each, g.Brokers)
		}
		b.report.add(s, prefix+"create, and write to each", "s", time.Since(start).Seconds())
		// Each partition owes the disk a checkpoint within a minute of its write.
		written := g.usage()
		time.Sleep(100 * b.Round)
		b.report.add(s, fmt.Sprintf("%sCPU in the next %.0f s", prefix, (100*b.Round).Seconds()), "s", (g.usage().cpu - written.cpu).Seconds())
		for range b.Rounds {
			before, from := g.usage(), time.Now()
			time.Sleep(6 * b.Round) // the kernel counts CPU in ticks of 10 ms
			after := g.usage()
			b.report.add(s, prefix+"CPU, idle", "% of a core", 100*(after.cpu-before.cpu).Seconds()/time.Since(from).Seconds(), atMost(2, absolute))
			b.report.add(s, prefix+"resident memory, idle", "MB", float64(after.resident)/1e6, atMost(400, absolute))
		}
		g.kill()
	}
}

// measureWideFailover kills the broker that leads the most partitions, and waits
// until every partition has acknowledged a write.
func measureWideFailover(b *bench) {
	partitions := max(b.Partitions*3/10, 3)
	for _, s := range b.stockSystems() {
		g := s.target(b.t, 3)
		g.Start()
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
