package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// scaleCase makes one kind of thing, one at a time. prepare sets a broker up for
// that many, and gives the work that is measured.
type scaleCase struct {
	name     string
	count    int
	prepare  func(g *target, c *conn, count int) (work func())
	settings []string
	// memory is the target for the broker at ten times count.
	memory []goal
}

// measureScale shows whether a change costs about its own size. If it does, ten times as
// many changes take about ten times the CPU and the memory.
func measureScale(b *bench) {
	for _, s := range b.systemsOf(troupe) {
		for _, c := range []scaleCase{
			{"topics", b.Scale, createTopics, nil, []goal{atMost(150, absolute)}},
			{"ACLs", 2 * b.Scale, createACLs, []string{"authorizer.class.name=" + settings.StandardAuthorizer, "super.users=User:ANONYMOUS"}, nil},
			{"group members", max(b.Scale*3/5, 1), joinMembers, []string{"offsets.topic.num.partitions=1"}, nil},
		} {
			name := func(count int, what string) string {
				return fmt.Sprintf("%d %s, one at a time: %s", count, c.name, what)
			}
			alternate(min(b.Rounds, 3), []int{c.count, 10 * c.count}, func(count int) {
				g := s.start(b.t, 1, c.settings...)
				// Memory is counted from here, as the work could reuse what the preparation has freed.
				fresh := g.usage()
				work := c.prepare(g, g.dial(), count)
				before := g.usage()
				work()
				after := g.usage()
				g.kill()
				b.report.add(s, name(count, "CPU"), "s", (after.cpu - before.cpu).Seconds())
				// Less than a megabyte cannot be told from the garbage collector's noise.
				b.report.add(s, name(count, "added memory"), "MB", max(float64(after.resident-fresh.resident)/1e6, 1))
				if count > c.count {
					b.report.add(s, name(count, "resident memory"), "MB", float64(after.resident)/1e6, c.memory...)
				}
			})
			for _, what := range []string{"CPU", "added memory"} {
				growth := b.report.ratio(s, name(10*c.count, what), name(c.count, what))
				b.report.add(s, "ten times the "+c.name+": growth of "+what, "ratio", growth, atMost(12, absolute))
			}
		}
	}
}

func createTopics(g *target, c *conn, count int) func() {
	return func() {
		for i := range count {
			topics := []kmsg.CreateTopicsRequestTopic{{Topic: fmt.Sprint("topic-", i), NumPartitions: 1, ReplicationFactor: 1}}
			response := mustCall[*kmsg.CreateTopicsResponse](g.t, c, &kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 30_000, Topics: topics})
			g.check(response.Topics[0].ErrorCode)
		}
		g.awaitWritable(fmt.Sprint("topic-", count-1))
	}
}

func createACLs(g *target, c *conn, count int) func() {
	return func() {
		for i := range count {
			response := mustCall[*kmsg.CreateACLsResponse](g.t, c, &kmsg.CreateACLsRequest{Version: 2, Creations: []kmsg.CreateACLsRequestCreation{{
				ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprint("topic-", i), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
				Principal: fmt.Sprint("User:app-", i), Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
			}}})
			g.check(response.Results[0].ErrorCode)
		}
	}
}

// joinMembers fills a group on the consumer protocol, whose topic has a partition for each member.
// The work goes on until each member owns one, so that it includes what the broker has put off.
func joinMembers(g *target, c *conn, count int) func() {
	topic := g.newTopic(int32(count))
	g.awaitWritable(topic)
	rig.Eventually(g.t, "the group's coordinator", func() error {
		mustCall[*kmsg.FindCoordinatorResponse](g.t, c, &kmsg.FindCoordinatorRequest{CoordinatorKey: topic})
		return kerr.ErrorForCode(mustCall[*kmsg.OffsetFetchResponse](g.t, c, &kmsg.OffsetFetchRequest{Version: 5, Group: topic}).ErrorCode)
	})
	members := make([]kmsg.ConsumerGroupHeartbeatRequest, count)
	for i := range members {
		members[i] = kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: topic, MemberID: fmt.Sprint("member-", i), RebalanceTimeoutMillis: 300_000,
			SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
	}
	// A member's first heartbeat is its join. Each one confirms the assignment that the last brought.
	heartbeatAll := func() (err error) {
		for i := range members {
			m := &members[i]
			response := mustCall[*kmsg.ConsumerGroupHeartbeatResponse](g.t, c, m)
			g.check(response.ErrorCode)
			m.MemberEpoch, m.Topics = response.MemberEpoch, m.Topics[:0]
			for _, assigned := range response.Assignment.Topics {
				m.Topics = append(m.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic(assigned))
			}
			if len(m.Topics) != 1 || len(m.Topics[0].Partitions) != 1 {
				err = fmt.Errorf("%s has %v", m.MemberID, m.Topics)
			}
		}
		return err
	}
	return func() {
		if heartbeatAll() != nil {
			// Real members pause between heartbeats. Without this, they would poll for the batched assignment.
			time.Sleep(time.Duration(count) * time.Millisecond)
			rig.Eventually(g.t, "a partition for each member", heartbeatAll)
		}
	}
}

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
