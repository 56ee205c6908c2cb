//go:build integration

// Package sdk tests the Go SDK against real processes: Troupe, Kafka, Java's client and Consul.
package sdk

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

type (
	text       = client.Record[string, string]
	textConfig = client.ProducerConfig[string, string]
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func open(t *testing.T, config client.Config) (context.Context, *client.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	c := must(client.New(config))
	t.Cleanup(func() {
		defer cancel()
		rig.Check(t, c.Close(ctx))
	})
	return ctx, c
}

// firstValues reads n committed values of a topic with one partition.
func firstValues(ctx context.Context, t *testing.T, c *client.Client, topic string, n int) (values []string) {
	t.Helper()
	r := must(client.NewReader(c, client.ReaderConfig[string, string]{}))
	rig.Check(t, r.AssignTopic(ctx, client.AtStart(), topic))
	for len(values) < n {
		for _, m := range must(r.Poll(ctx)) {
			values = append(values, m.Value)
		}
	}
	rig.Check(t, r.Close(ctx))
	return values
}

func TestOneSuitePassesOnTroupeAndKafka(t *testing.T) {
	t.Parallel()
	settings := []string{"group.initial.rebalance.delay.ms=0"}
	for name, start := range map[string]func(*testing.T) *rig.Cluster{
		"Troupe": func(t *testing.T) *rig.Cluster { return rig.StartTroupe(t, rig.TroupeConfig{Settings: settings}) },
		"Kafka": func(t *testing.T) *rig.Cluster {
			return rig.StartKafka(t, rig.KafkaConfig{Nodes: 1, Settings: settings})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers := start(t)
			for topic, part := range map[string]func(context.Context, *testing.T, *client.Client, string){
				"produce": testProduce, "transactions": testTransactions, "groups": testGroups, "admin": testAdmin,
			} {
				t.Run(topic, func(t *testing.T) {
					t.Parallel()
					ctx, c := open(t, client.Config{Brokers: brokers.Addrs()})
					rig.Check(t, c.Admin().CreateTopic(ctx, client.TopicSpec{Name: topic, Partitions: 1, Configs: map[string]string{"max.message.bytes": "5000"}}))
					part(ctx, t, c, topic)
				})
			}
		})
	}
}

// Every batch here starts out too large for the topic, and one record cannot be made to fit.
func testProduce(ctx context.Context, t *testing.T, c *client.Client, topic string) {
	var want []string
	for _, config := range []textConfig{
		{}, {Compression: client.Gzip}, {Compression: client.Snappy}, {Compression: client.LZ4}, {Compression: client.Zstd},
		{Acks: client.AcksLeader}, {Acks: client.AcksNone, BatchBytes: 4000},
	} {
		p := must(client.NewProducer(c, config))
		for i := range 200 {
			if i == 100 && config.Acks == client.AcksAll && config.Compression == client.NoCompression {
				tooLarge := p.SendAsync(ctx, text{Topic: topic, Value: strings.Repeat("x", 6000)})
				defer func() { _, err := tooLarge.Wait(ctx); fails(t, err, kerr.MessageTooLarge) }()
			}
			want = append(want, fmt.Sprintf("%050d", len(want)))
			rig.Check(t, p.SendFunc(ctx, text{Topic: topic, Value: want[len(want)-1], Headers: []client.Header{{Key: "h"}}}, nil))
		}
		rig.Check(t, p.Flush(ctx))
	}
	equal(t, "values", firstValues(ctx, t, c, topic, len(want)), want)
}

func testTransactions(ctx context.Context, t *testing.T, c *client.Client, topic string) {
	tp, errUndo := client.TopicPartition{Topic: topic}, errors.New("undo")
	write := func(p *client.Producer[string, string], value string, outcome error) error {
		return p.Transact(ctx, func(ctx context.Context) error {
			_, err := p.Send(ctx, text{Topic: topic, Value: value})
			return errors.Join(err, p.SendOffsets(ctx, client.Membership{Group: topic}, map[client.TopicPartition]client.Offset{tp: {Next: 1, Metadata: value}}), outcome)
		})
	}
	old, successor := must(client.NewProducer(c, textConfig{TransactionalID: topic})), must(client.NewProducer(c, textConfig{TransactionalID: topic}))
	rig.Check(t, write(old, "a", nil))
	fails(t, write(old, "aborted", errUndo), errUndo)
	fails(t, write(old, strings.Repeat("x", 6000), nil), client.ErrAbortRequired)
	rig.Check(t, write(old, "b", nil))
	rig.Check(t, old.Begin(ctx))
	must(old.Send(ctx, text{Topic: topic, Value: "left open"}))
	rig.Check(t, write(successor, "c", nil))
	fails(t, errors.Join(old.Commit(ctx), old.Abort(ctx)), client.ErrFenced)
	equal(t, "values", firstValues(ctx, t, c, topic, 3), []string{"a", "b", "c"})
	rig.Eventually(t, "the last transaction's offset", func() error {
		if offset := must(c.Admin().GroupOffsets(ctx, topic))[tp]; offset.Metadata != "c" {
			return fmt.Errorf("it is %+v", offset)
		}
		return nil
	})
}

func testGroups(ctx context.Context, t *testing.T, c *client.Client, topic string) {
	admin, tp := c.Admin(), client.TopicPartition{Topic: topic}
	must(must(client.NewProducer(c, textConfig{})).Send(ctx, text{Topic: topic, Value: "v"}))
	for kind, balancer := range map[string]client.Balancer{"classic": client.BalanceSticky, "consumer": client.BalanceOnBroker} {
		consumer := must(client.NewConsumer(c, client.ConsumerConfig[string, string]{Group: kind, Topics: []string{topic}, Balancer: balancer}))
		equal(t, "value", must(consumer.Poll(ctx))[0].Value, "v")
		group := must(admin.Group(ctx, kind))
		equal(t, "group", []any{group.Type, len(group.Members), group.Members[0].Partitions}, []any{kind, 1, []client.TopicPartition{tp}})
		equal(t, "listed", slices.ContainsFunc(must(admin.Groups(ctx)), func(g client.GroupListing) bool { return g.Name == kind && g.Type == kind }), true)
		fails(t, admin.SetGroupOffsets(ctx, kind, map[client.TopicPartition]client.Offset{tp: {}}), kerr.NonEmptyGroup)
		rig.Check(t, consumer.Commit(ctx))
		rig.Check(t, consumer.Close(ctx))
		equal(t, "lag", must(admin.Lag(ctx, kind)), []client.Lag{{Partition: tp, Committed: 1, End: 1}})
		rig.Check(t, admin.DeleteGroupOffsets(ctx, kind, tp))
		rig.Check(t, admin.SetGroupOffsets(ctx, kind, map[client.TopicPartition]client.Offset{tp: {}}))
		equal(t, "lag after a reset", must(admin.Lag(ctx, kind))[0].Records, 1)
		rig.Check(t, admin.DeleteGroup(ctx, kind))
		_, err := admin.Group(ctx, kind)
		fails(t, err, kerr.GroupIDNotFound)
	}
}

func testAdmin(ctx context.Context, t *testing.T, c *client.Client, topic string) {
	admin, tp, now := c.Admin(), client.TopicPartition{Topic: topic, Partition: 1}, time.Now()
	broker := must(admin.Cluster(ctx)).Brokers[0].ID
	fails(t, admin.CreateTopic(ctx, client.TopicSpec{Name: topic}), kerr.TopicAlreadyExists)
	rig.Check(t, admin.AlterConfigs(ctx, client.TopicResource(topic), map[string]string{"retention.ms": "7000000"}, "max.message.bytes"))
	rig.Check(t, admin.GrowTopic(ctx, topic, 2))
	rig.Eventually(t, "the new partition", func() error {
		if n := len(must(admin.Topic(ctx, topic)).Partitions); n != 2 {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
	own := slices.DeleteFunc(must(admin.Configs(ctx, client.TopicResource(topic))), func(s client.Setting) bool { return s.Source != "DYNAMIC_TOPIC_CONFIG" })
	equal(t, "settings", own, []client.Setting{{Name: "retention.ms", Value: "7000000", Source: "DYNAMIC_TOPIC_CONFIG"}})
	equal(t, "the broker has settings", len(must(admin.Configs(ctx, client.BrokerResource(broker)))) > 0, true)

	p := must(client.NewProducer(c, textConfig{}))
	for i := range 3 {
		must(p.Send(ctx, text{Topic: topic, Partition: &tp.Partition, Timestamp: now.Add(time.Duration(i) * time.Second)}))
	}
	rig.Check(t, admin.DeleteRecords(ctx, tp, 1))
	equal(t, "start, at a time, end", []int64{
		must(admin.StartOffsets(ctx, topic))[tp], must(admin.OffsetsAt(ctx, now.Add(2*time.Second), topic))[tp], must(admin.EndOffsets(ctx, topic))[tp],
	}, []int64{1, 2, 3})

	rig.Check(t, admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: {broker}}))
	fails(t, admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: nil}), kerr.NoReassignmentInProgress)
	equal(t, "moves", len(must(admin.Reassignments(ctx))), 0)
	rig.Check(t, admin.ElectPreferredLeaders(ctx, tp))
	rig.Check(t, admin.DeleteTopic(ctx, topic))
}
