package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The failover client. Its pause after an error is the Java client's default.
const (
	failoverTimeout = time.Second
	failoverBackoff = 100 * time.Millisecond
	failoverPace    = 10 * time.Millisecond
)

type fault struct {
	name              string
	controller, pause bool
	within            float64 // the target, in seconds
}

var faults = []fault{
	{name: "kill -9 of a leader", within: 1},
	{name: "kill -9 of the controller", controller: true, within: 1},
	{name: "SIGSTOP of a leader", pause: true, within: 3},
	{name: "SIGSTOP of the controller", controller: true, pause: true, within: 3},
}

func measureFailover(b *bench) {
	for _, s := range b.defaultSystems() {
		g := s.target(b.t, 3)
		for _, f := range faults {
			for range b.failovers(s) {
				g.Start()
				topic := g.newTopic(int32(len(g.Brokers)))
				b.report.add(s, "writes resume after "+f.name, "s", g.failOver(topic, f).Seconds(), atMost(f.within, absolute))
				g.deleteTopic(topic)
			}
		}
		g.kill()
	}
}

// failovers gives the number of rounds. Kafka gets fewer, since each of its failovers lasts its 9 s
// session timeout.
func (b *bench) failovers(s *system) int {
	if s.family == kafka {
		return b.SlowRounds
	}
	return b.Rounds
}

// kill ends a cluster that would disturb the next one.
func (g *target) kill() {
	for _, b := range g.Brokers {
		if b.Running() {
			b.Kill()
		}
	}
	if g.Consul != nil {
		g.Consul.Kill()
	}
}

// failOver gives the time from a fault until every partition has acknowledged a
// write that was sent after it. Each broker leads one partition and follows the
// others, so the controller is a leader too.
func (g *target) failOver(topic string, f fault) time.Duration {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var wg sync.WaitGroup
	writers := make([]*writer, len(g.Brokers))
	for i := range writers {
		writers[i] = &writer{seeds: g.Addrs(), topic: topic, partition: int32(i)}
		wg.Go(func() { writers[i].run(ctx) })
	}
	g.awaitWrites(writers, time.Now())
	victim := g.victim(topic, f)

	start := time.Now()
	if f.pause {
		victim.Pause()
	} else {
		victim.Kill()
	}
	// Only now is the victim sure to answer nothing more.
	resumed := g.awaitWrites(writers, time.Now())
	cancel()
	wg.Wait()

	if f.pause {
		victim.Resume()
	}
	g.Start()
	g.AwaitInSync(topic)
	for _, w := range writers {
		rig.Eventually(g.t, "every acknowledged record", func() error { return w.check(g) })
	}
	return resumed.Sub(start)
}

// victim gives a broker that leads a partition of the topic and suits the fault.
func (g *target) victim(topic string, f fault) (victim *rig.Broker) {
	rig.Eventually(g.t, "a leader to fail", func() error {
		controller, err := g.controller(g.Brokers[0])
		if err != nil {
			return err
		}
		state, err := g.Brokers[0].Topic(topic)
		for _, p := range state.Partitions {
			if controller > 0 && p.Leader > 0 && (p.Leader == controller) == f.controller {
				victim = g.Broker(p.Leader)
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the controller is %d and the partitions are %+v", controller, state.Partitions))
	})
	return victim
}

// awaitWrites gives the time at which the last writer had an answer to a write
// that it sent after the time given.
func (g *target) awaitWrites(writers []*writer, after time.Time) (last time.Time) {
	for _, w := range writers {
		rig.Eventually(g.t, fmt.Sprint("a write to partition ", w.partition), func() error {
			w.mu.Lock()
			defer w.mu.Unlock()
			for _, a := range w.acks {
				if a.sent.After(after) {
					if a.answered.After(last) {
						last = a.answered
					}
					return nil
				}
			}
			return errors.Join(errors.New("none was acknowledged"), w.lastErr)
		})
	}
	return last
}

// writer writes numbered records to one partition, one at a time. After any error
// it asks the next broker in turn, dead or alive, who leads.
type writer struct {
	seeds     []string // in order of node ID, from 1
	topic     string
	partition int32

	mu      sync.Mutex
	acks    []ack // record n is acks[n]
	lastErr error
}

type ack struct {
	offset         int64
	sent, answered time.Time
}

func (w *writer) run(ctx context.Context) {
	for turn := int(w.partition); ctx.Err() == nil; turn++ {
		leader, err := w.findLeader(w.seeds[turn%len(w.seeds)])
		if err == nil {
			err = w.write(ctx, leader)
		}
		w.mu.Lock()
		w.lastErr = err
		w.mu.Unlock()
		time.Sleep(failoverBackoff)
	}
}

func (w *writer) findLeader(seed string) (string, error) {
	c, err := dial(seed, failoverTimeout)
	if err != nil {
		return "", err
	}
	defer c.close()
	response, err := c.call(&kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &w.topic}}})
	if err != nil {
		return "", err
	}
	for _, topic := range response.(*kmsg.MetadataResponse).Topics {
		for _, p := range topic.Partitions {
			if p.Partition == w.partition && p.Leader > 0 {
				return w.seeds[p.Leader-1], nil
			}
		}
	}
	return "", errors.New("no leader")
}

func (w *writer) write(ctx context.Context, leader string) error {
	c, err := dial(leader, failoverTimeout)
	if err != nil {
		return err
	}
	defer c.close()
	for ctx.Err() == nil {
		sent := time.Now()
		offset, err := c.produce(w.topic, w.partition, oneRecord(nil, binary.BigEndian.AppendUint64(nil, uint64(len(w.acks)))))
		if err != nil {
			return err
		}
		w.mu.Lock()
		w.acks = append(w.acks, ack{offset: offset, sent: sent, answered: time.Now()})
		w.mu.Unlock()
		time.Sleep(failoverPace)
	}
	return nil
}

// check finds each acknowledged record at its offset.
func (w *writer) check(g *target) error {
	stored := map[int64]uint64{}
	if err := g.eachRecord(w.topic, w.partition, func(r *batch.Record) { stored[r.Offset] = binary.BigEndian.Uint64(r.Value) }); err != nil {
		return err
	}
	for n, a := range w.acks {
		if got, ok := stored[a.offset]; !ok || got != uint64(n) {
			return fmt.Errorf("record %d was acknowledged at offset %d of partition %d, and is not there", n, a.offset, w.partition)
		}
	}
	return nil
}
