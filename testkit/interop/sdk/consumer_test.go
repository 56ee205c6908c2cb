//go:build integration

package sdk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// Each cluster serves all the cases at once, since starting Kafka is most of the cost.
func TestConsumer(t *testing.T) {
	settings := []string{
		"group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
		"group.consumer.heartbeat.interval.ms=100", "group.consumer.min.heartbeat.interval.ms=100",
	}
	for name, start := range map[string]func(*testing.T) *rig.Cluster{
		"Troupe": func(t *testing.T) *rig.Cluster {
			return rig.StartTroupe(t, rig.TroupeConfig{Brokers: 1, Settings: settings})
		},
		"Kafka": func(t *testing.T) *rig.Cluster {
			return rig.StartKafka(t, rig.KafkaConfig{Nodes: 1, Settings: settings})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := start(t)
			t.Run("exactly once", func(t *testing.T) { newConsumerSite(t, cluster, "relay").relayExactlyOnce() })
			t.Run("beside Java", func(t *testing.T) { newConsumerSite(t, cluster, "shared").shareWithJava() })
		})
	}
}

// consumerFixture is a topic of four partitions, and what has been sent to it.
type consumerFixture struct {
	t        *testing.T
	ctx      context.Context
	cluster  *rig.Cluster
	client   *client.Client
	producer *client.Producer[client.None, string]
	topic    string
	sent     []string
}

func newConsumerSite(t *testing.T, cluster *rig.Cluster, topic string) *consumerFixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
	t.Cleanup(cancel)
	cluster.CreateTopic(topic, 4, 1)
	c, err := client.New(client.Config{Brokers: cluster.Addrs()})
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, c.Close(ctx)) })
	producer, err := client.NewProducer(c, client.ProducerConfig[client.None, string]{Compression: client.LZ4})
	rig.Check(t, err)
	return &consumerFixture{t: t, ctx: ctx, cluster: cluster, client: c, producer: producer, topic: topic}
}

func (s *consumerFixture) send() {
	for i := range int32(20) {
		s.sent = append(s.sent, fmt.Sprintf("%03d", len(s.sent)))
		_, err := s.producer.Send(s.ctx, client.Record[client.None, string]{Topic: s.topic, Partition: new(i % 4), Value: s.sent[len(s.sent)-1]})
		rig.Check(s.t, err)
	}
}

// A first run fails halfway, with output in the log. The second must make up the rest exactly.
func (s *consumerFixture) relayExactlyOnce() {
	type record = client.Record[client.None, string]
	s.cluster.CreateTopic("relayed", 1, 1)
	s.send()
	errHalfway, seen := errors.New("halfway"), 0
	relay := func(ctx context.Context) error {
		consumer, err := client.NewConsumer(s.client, client.ConsumerConfig[client.None, string]{
			Group: "relay", Topics: []string{s.topic}, Fetch: client.FetchConfig{MaxMessages: 4, MaxWait: 50 * time.Millisecond},
		})
		if err != nil {
			return err
		}
		producer, err := client.NewProducer(s.client, client.ProducerConfig[client.None, string]{TransactionalID: "relay"})
		if err != nil {
			return err
		}
		err = client.ExactlyOnce(ctx, consumer, producer, client.LoopConfig{}, func(ctx context.Context, m client.Message[client.None, string]) ([]record, error) {
			seen++
			if seen == 11 {
				return nil, errors.Join(errHalfway, producer.Flush(ctx))
			}
			return []record{{Topic: "relayed", Value: m.Value}}, nil
		})
		return errors.Join(err, consumer.Close(s.ctx))
	}
	if err := relay(s.ctx); !errors.Is(err, errHalfway) {
		s.t.Fatalf("the first run ended with %v", err)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		ended <- relay(ctx)
		cancel()
	}()
	reader, err := client.NewReader(s.client, client.ReaderConfig[client.None, string]{})
	rig.Check(s.t, err)
	rig.Check(s.t, reader.AssignTopic(ctx, client.AtTime(time.Unix(0, 0)), "relayed"))
	var read []string
	for m, err := range reader.Messages(ctx) {
		read = append(read, m.Value)
		if err != nil || len(read) == len(s.sent) {
			break
		}
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || !slices.Equal(slices.Sorted(slices.Values(read)), s.sent) {
		s.t.Fatalf("the second run ended with %v, and the output is %v", err, read)
	}
}

// One JVM has a member in each of four groups. In the classic ones the SDK leads at
// first, and Java once the SDK has left and come back.
func (s *consumerFixture) shareWithJava() {
	groups := map[string]client.Balancer{
		"Range": client.BalanceRange, "RoundRobin": client.BalanceRoundRobin, "CooperativeSticky": client.BalanceSticky, "consumer": client.BalanceOnBroker,
	}
	var java *rig.Process
	var polling sync.WaitGroup
	var mu sync.Mutex
	read := map[string][]string{}
	members := map[string]*client.Consumer[client.None, string]{}
	join := func() {
		for group, balancer := range groups {
			config := client.ConsumerConfig[client.None, string]{
				Group: group, Topics: []string{s.topic}, Balancer: balancer, Fetch: client.FetchConfig{MaxWait: 100 * time.Millisecond},
			}
			if balancer != client.BalanceOnBroker {
				config.HeartbeatInterval = 100 * time.Millisecond
			}
			consumer, err := client.NewConsumer(s.client, config)
			rig.Check(s.t, err)
			members[group] = consumer
			polling.Go(func() {
				for m, err := range consumer.Messages(s.ctx) {
					mu.Lock()
					if err == nil {
						read[group] = append(read[group], m.Value)
					} else if !errors.Is(err, client.ErrClosed) {
						s.t.Error(err)
					}
					mu.Unlock()
				}
			})
		}
	}
	leave := func() {
		for _, consumer := range members {
			if err := consumer.Close(s.ctx); err != nil {
				s.t.Error(err)
			}
		}
		polling.Wait()
	}
	defer leave()
	// fromJava gives what follows a prefix on Java's lines.
	fromJava := func(prefix string) (found []string) {
		if java == nil {
			return nil
		}
		for line := range strings.Lines(java.Log()) {
			if rest, ok := strings.CutPrefix(line, prefix); ok && strings.HasSuffix(rest, "\n") {
				found = append(found, strings.TrimSpace(rest))
			}
		}
		return found
	}
	awaitAssignment := func(ours int) {
		s.t.Helper()
		for group, consumer := range members {
			rig.Eventually(s.t, fmt.Sprintf("the SDK to have %d partitions in group %s, and Java the rest", ours, group), func() error {
				theirs := len(fromJava(group+" assigned ")) - len(fromJava(group+" revoked "))
				if len(consumer.Assigned()) != ours || theirs != 4-ours {
					return fmt.Errorf("they have %v and %d", consumer.Assigned(), theirs)
				}
				return nil
			})
		}
		s.send()
		for group := range groups {
			rig.Eventually(s.t, "group "+group+" to read each record once", func() error {
				mu.Lock()
				defer mu.Unlock()
				if all := slices.Sorted(slices.Values(slices.Concat(read[group], fromJava(group+" read ")))); !slices.Equal(all, s.sent) {
					return fmt.Errorf("it has read %v", all)
				}
				return nil
			})
		}
	}
	classPath := rig.CompileJava(s.t, "testdata/Members.java")
	join()
	awaitAssignment(4)
	java = rig.NewProcess(s.t, "Java members", rig.Java(classPath, "Members", s.cluster.Bootstrap(), s.topic)...)
	java.Launch()
	awaitAssignment(2)
	leave()
	awaitAssignment(0)
	join()
	awaitAssignment(2)
}
