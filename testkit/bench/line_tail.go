package main

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// measureTail gives the rate at which consumers get what saturating producers write.
func measureTail(b *bench) {
	b.compare(b.brokers(), func(g *target) {
		topic, leaders, gen := g.prepareLoad(largeRecords, ratePartitions, b.Clients)
		var last time.Time
		finish := b.follow(topic, leaders, func(int32, batch.Batch) { last = time.Now() })
		start := time.Now()
		written, err := gen.run(b.Round, b.RoundBytes)
		rig.Check(b.t, err)
		finish(gen.acknowledged())
		written.elapsed = last.Sub(start)
		b.report.add(g.system, g.label(largeRecords.name)+"consume at the tail", "MB/s", written.megabytesPerSecond(), atLeast(1, kafka))
		g.deleteTopic(topic)
	})
}

// measureLatency times each batch from when it was due until a consumer has it.
func measureLatency(b *bench) {
	pace := b.pace()
	b.compare(b.brokers(), func(g *target) {
		topic, leaders, gen := g.prepareLoad(largeRecords, ratePartitions, b.Clients)
		// The streams take turns, so a batch's source and sequence tell when it was due.
		turns := map[source]int{}
		for i, s := range gen {
			for _, p := range s.partitions {
				turns[source{p, s.producerID}] = i
			}
		}
		type arrival struct {
			tick int
			at   time.Time
		}
		var arrivals []arrival
		finish := b.follow(topic, leaders, func(partition int32, got batch.Batch) {
			tick := int(got.BaseSequence()/got.Count())*len(gen) + turns[source{partition, got.ProducerID()}]
			arrivals = append(arrivals, arrival{tick, time.Now()})
		})
		perTick := float64(len(turns)*len(gen[0].batch)) / float64(len(gen))
		interval := time.Duration(perTick / (pace * 1e6) * float64(time.Second))
		each := int(b.Round*3/2/interval)/len(gen) + 1
		start, err := gen.runPaced(interval, each)
		rig.Check(b.t, err)
		finish(gen.acknowledged())

		// The first third is left out: it holds the first write to each file and the first fetch.
		var latencies []time.Duration
		for _, a := range arrivals {
			if a.tick >= each*len(gen)/3 {
				latencies = append(latencies, a.at.Sub(start)-time.Duration(a.tick+1)*interval)
			}
		}
		prefix := g.label(figure(pace) + " MB/s")
		b.report.add(g.system, prefix+"end-to-end p50", "ms", milliseconds(percentile(latencies, 50)))
		b.report.add(g.system, prefix+"end-to-end p99", "ms", milliseconds(p99(latencies)), atMost(0.5, kafka))
		g.deleteTopic(topic)
	})
}

// pace gives half of Kafka's top rate in MB/s. If this run has not measured that, it
// is half the rate of one round on the last system.
func (b *bench) pace() float64 {
	if b.Pace > 0 {
		return b.Pace
	}
	g := b.brokers()[len(b.brokers())-1]
	if top := b.report.best(g.label(largeRecords.name)+"produce", kafka); top != nil {
		return top.Median / 2
	}
	return b.round(g, largeRecords).written.megabytesPerSecond() / 2
}

// runPaced sends a request every interval, on each stream in turn, until each has
// sent that many. The first is due one interval after the time returned.
func (gen generator) runPaced(interval time.Duration, each int) (start time.Time, err error) {
	defer gen.close()
	start = time.Now()
	clock, err := newFineTicker(interval)
	if err != nil {
		return start, err
	}
	var group errgroup.Group
	windows := make([]chan struct{}, len(gen))
	for i, s := range gen {
		// The reader holds one more request while it awaits the answer, which makes inFlight in all.
		windows[i] = make(chan struct{}, inFlight-1)
		group.Go(func() (err error) {
			response := &kmsg.ProduceResponse{Version: 9}
			for range windows[i] {
				if err == nil {
					err = s.await(response)
				}
			}
			return err
		})
	}
	for tick := 0; tick < each*len(gen) && err == nil; tick++ {
		if err = clock.wait(); err == nil {
			turn := tick % len(gen)
			windows[turn] <- struct{}{}
			err = gen[turn].send(int64(tick / len(gen)))
		}
	}
	for _, window := range windows {
		close(window)
	}
	return start, errors.Join(err, group.Wait(), clock.close())
}

// follow starts consumers that share a topic and show each batch to visit, one at a
// time. The function returned waits until they have all that was acknowledged.
func (b *bench) follow(topic string, leaders []string, visit func(int32, batch.Batch)) (finish func(acknowledged recordCounts)) {
	var (
		group errgroup.Group
		conns []*conn
		mu    sync.Mutex
		read  = recordCounts{}
	)
	for i := range b.Clients {
		for addr, partitions := range byLeader(leaders, i, b.Clients) {
			c, err := dial(addr, loadTimeout)
			rig.Check(b.t, err)
			conns = append(conns, c)
			group.Go(func() error {
				err := c.fetch(topic, partitions, true, func(partition int32, got batch.Batch) error {
					mu.Lock()
					defer mu.Unlock()
					if got.ProducerID() >= 0 {
						visit(partition, got)
					}
					return read.add(partition, got)
				})
				if errors.Is(err, net.ErrClosed) {
					return nil
				}
				b.t.Logf("a consumer of %s: %v", topic, err)
				return err
			})
		}
	}
	return func(acknowledged recordCounts) {
		rig.Eventually(b.t, "the consumers of "+topic, func() error {
			mu.Lock()
			defer mu.Unlock()
			return read.check(acknowledged)
		})
		for _, c := range conns {
			c.close()
		}
		rig.Check(b.t, group.Wait())
	}
}
