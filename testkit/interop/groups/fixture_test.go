//go:build integration

package groups

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var againstKafka = flag.Bool("kafka", false, "test Apache Kafka instead of Troupe")

// fixture is a cluster, the group "g", and all that has been sent to the group's topics.
type fixture struct {
	t       *testing.T
	cluster *rig.Cluster
	broker  *rig.Broker
	client  *kgo.Client
	topics  map[string]int32
	sent    []string
	members []member
}

// member is a consumer that logs a line for each record that it has "read" and
// for each partition that it was "assigned", has "revoked" or has "lost".
type member interface{ Log() string }

func newFixture(t *testing.T, brokers int) *fixture {
	t.Parallel()
	s := &fixture{t: t, topics: map[string]int32{}}
	settings := []string{"group.consumer.heartbeat.interval.ms=200", "offsets.topic.num.partitions=1"}
	if *againstKafka {
		s.cluster = rig.StartKafka(t, rig.KafkaConfig{Nodes: brokers, Settings: append(settings, "group.consumer.min.heartbeat.interval.ms=200", "group.initial.rebalance.delay.ms=0")})
	} else {
		s.cluster = rig.StartTroupe(t, rig.TroupeConfig{Brokers: brokers, Settings: settings})
	}
	s.broker = s.cluster.Brokers[0]
	var err error
	s.client, err = kgo.NewClient(kgo.SeedBrokers(s.cluster.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond))
	rig.Check(t, err)
	t.Cleanup(s.client.Close)
	return s
}

func (s *fixture) createTopic(name string, partitions int32) {
	s.cluster.CreateTopic(name, partitions, int16(len(s.cluster.Brokers)))
	s.topics[name] = partitions
}

// send writes ten records to every partition.
func (s *fixture) send() {
	s.t.Helper()
	var records []*kgo.Record
	for topic, partitions := range s.topics {
		for i := range 10 * partitions {
			value := fmt.Sprintf("%s-%d #%d", topic, i%partitions, len(s.sent))
			s.sent = append(s.sent, value)
			records = append(records, &kgo.Record{Topic: topic, Partition: i % partitions, Value: []byte(value)})
		}
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), rig.Patience)
	defer cancel()
	rig.Check(s.t, s.client.ProduceSync(ctx, records...).FirstErr())
}

// awaitRead waits until the members, between them, have read each record once.
func (s *fixture) awaitRead() {
	s.t.Helper()
	var read []string
	rig.Eventually(s.t, "the members to read every record", func() error {
		read = nil
		for _, m := range s.members {
			read = append(read, events(m, "read")...)
		}
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(read)))); distinct < len(s.sent) {
			return fmt.Errorf("they have read %d of %d", distinct, len(s.sent))
		}
		return nil
	})
	slices.Sort(read)
	if !slices.Equal(read, slices.Sorted(slices.Values(s.sent))) {
		s.t.Fatalf("%d records were sent and %d were read", len(s.sent), len(read))
	}
}

// awaitStable waits until the group is stable on the consumer protocol, with its
// members' client IDs and partition counts as in "a=2 b=1".
func (s *fixture) awaitStable(want string) (group kmsg.ConsumerGroupDescribeResponseGroup) {
	s.t.Helper()
	rig.Eventually(s.t, "the group to be "+want, func() error {
		response, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).RequestWith(s.t.Context(), s.client)
		if err != nil {
			return err
		}
		group = response.Groups[0]
		var shares []string
		for _, m := range group.Members {
			shares = append(shares, fmt.Sprintf("%s=%d", m.ClientID, len(partitionsOf(m))))
		}
		slices.Sort(shares)
		if group.State != "Stable" || strings.Join(shares, " ") != want {
			return fmt.Errorf("it is %q with %v (%w)", group.State, shares, kerr.ErrorForCode(group.ErrorCode))
		}
		return nil
	})
	return group
}

// awaitClassic waits until the group is stable on the classic protocol.
func (s *fixture) awaitClassic(members int) {
	s.t.Helper()
	rig.Eventually(s.t, "a stable classic group", func() error {
		response, err := (&kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).RequestWith(s.t.Context(), s.client)
		if err == nil && (response.Groups[0].State != "Stable" || len(response.Groups[0].Members) != members) {
			err = fmt.Errorf("it is %q with %d members", response.Groups[0].State, len(response.Groups[0].Members))
		}
		return err
	})
}

func partitionsOf(m kmsg.ConsumerGroupDescribeResponseGroupMember) (names []string) {
	for _, t := range m.Assignment.TopicPartitions {
		for _, index := range t.Partitions {
			names = append(names, fmt.Sprintf("%s-%d", t.Topic, index))
		}
	}
	return names
}

// events gives what follows a word on the whole lines that start with it.
func events(m member, word string) (found []string) {
	for line := range strings.Lines(m.Log()) {
		if rest, ok := strings.CutPrefix(line, word+" "); ok && strings.HasSuffix(rest, "\n") {
			found = append(found, strings.TrimSpace(rest))
		}
	}
	return found
}

func (s *fixture) wantEvents(m member, word string, want int) {
	s.t.Helper()
	if got := events(m, word); len(got) != want {
		s.t.Fatalf("%s %v, want %d partitions", word, got, want)
	}
}

func (s *fixture) launch(name string, command ...string) *rig.Process {
	p := rig.NewProcess(s.t, name, command...)
	p.Launch()
	s.members = append(s.members, p)
	return p
}

func (s *fixture) java(name, subscription string, settings ...string) *rig.Process {
	args := append([]string{subscription, "bootstrap.servers=" + s.cluster.Bootstrap(), "group.id=g", "client.id=" + name, "auto.offset.reset=earliest"}, settings...)
	return s.launch(name, rig.Java(rig.CompileJava(s.t, "testdata/Member.java"), "Member", args...)...)
}

// stopJava lets the member commit and leave.
func (s *fixture) stopJava(p *rig.Process) {
	s.t.Helper()
	before := len(p.Log())
	_ = p.Stop() // A JVM reports the signal in its exit status.
	if log := p.Log()[before:]; !strings.Contains(log, "stopped\n") {
		s.t.Fatalf("the member did not stop cleanly:\n%s", log)
	}
}

// librdkafka runs conda-forge's kcat: Debian's is too old for the consumer protocol.
// It logs only what it reads.
func (s *fixture) librdkafka(name, subscription string) *rig.Process {
	return s.launch(name, rig.CondaProgram(s.t, "kafkacat", "kcat"), "-b", s.cluster.Bootstrap(), "-u", "-E", "-f", "read %s\n",
		"-X", "group.protocol=consumer", "-X", "client.id="+name, "-X", "auto.offset.reset=earliest", "-G", "g", subscription)
}

type franz struct {
	mu  sync.Mutex
	log strings.Builder
}

func (f *franz) Log() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *franz) note(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fmt.Fprintf(&f.log, format, args...)
}

func (s *fixture) franz(name, pattern string) *franz {
	f := new(franz)
	report := func(word string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for topic, indexes := range partitions {
				for _, index := range indexes {
					f.note("%s %s-%d\n", word, topic, index)
				}
			}
		}
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(s.cluster.Addrs()...), kgo.ClientID(name), kgo.ConsumerGroup("g"), kgo.ConsumeTopics(pattern), kgo.ConsumeRegex(),
		kgo.ServerSideBalancer(), kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond),
		kgo.OnPartitionsAssigned(report("assigned")), kgo.OnPartitionsRevoked(report("revoked")), kgo.OnPartitionsLost(report("lost")),
	)
	rig.Check(s.t, err)
	var polling sync.WaitGroup
	polling.Go(func() {
		for s.t.Context().Err() == nil {
			client.PollFetches(s.t.Context()).EachRecord(func(r *kgo.Record) { f.note("read %s\n", r.Value) })
		}
	})
	s.t.Cleanup(func() {
		polling.Wait()
		client.Close()
	})
	s.members = append(s.members, f)
	return f
}
