package client_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func TestAdminTopicsAndSettings(t *testing.T) {
	brokers, ctx := oneTopic(t, 2, "retention.ms=5000000"), testContext(t)
	admin := connect(t, brokers).Admin()
	expect(t, "brokers", must(admin.Cluster(ctx)).Brokers, []client.Broker{{ID: 1, Addr: brokers.Addrs()[0]}})

	brokers.FailNext(kmsg.CreateTopics, kerr.NotController)
	check(admin.CreateTopic(ctx, client.TopicSpec{Name: "a"}))
	expectError(t, admin.CreateTopic(ctx, client.TopicSpec{Name: "b", Replicas: 2}), kerr.InvalidReplicationFactor)
	expectError(t, admin.GrowTopic(ctx, "t", 1), kerr.InvalidPartitions)
	topics := must(admin.Topics(ctx))
	expect(t, "names", []any{len(topics), topics[0].Name, topics[1].Name}, []any{2, "a", "t"})
	expect(t, "replicas", topics[1].Partitions[1].ISR, []int32{1})
	check(admin.DeleteTopic(ctx, "a"))
	expectError(t, errorOf(admin.Topic(ctx, "a")), kerr.UnknownTopicOrPartition)

	setting := func(r client.Resource, name string) string {
		settings := must(admin.Configs(ctx, r))
		s := settings[slices.IndexFunc(settings, func(s client.Setting) bool { return s.Name == name })]
		return s.Value + " " + s.Source
	}
	check(admin.AlterConfigs(ctx, client.TopicResource("t"), map[string]string{"cleanup.policy": "compact"}, "retention.ms"))
	expect(t, "set", setting(client.TopicResource("t"), "cleanup.policy"), "compact DYNAMIC_TOPIC_CONFIG")
	expect(t, "reset", setting(client.TopicResource("t"), "retention.ms"), "604800000 DEFAULT_CONFIG")
	expectError(t, admin.AlterConfigs(ctx, client.TopicResource("t"), map[string]string{"retention.ms": "soon"}), kerr.InvalidConfig)
	check(admin.AlterConfigs(ctx, client.ClusterResource(), map[string]string{"message.max.bytes": "5000"}))
	expect(t, "inherited", setting(client.BrokerResource(1), "message.max.bytes"), "5000 DYNAMIC_DEFAULT_BROKER_CONFIG")
	expectError(t, errorOf(admin.Configs(ctx, client.BrokerResource(9))), client.ErrUnreachable)

	stalled := brokers.StallNext(kmsg.Metadata)
	defer stalled.Release()
	expectError(t, errorOf(connect(t, brokers).Admin().Cluster(briefly(t))), context.DeadlineExceeded)
}

func TestAdminOffsetsAndGroups(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	c := connect(t, brokers)
	admin, tp, start := c.Admin(), client.TopicPartition{Topic: "t"}, time.Now()
	p := must(client.NewProducer(c, textProducerConfig{}))
	for i := range 5 {
		must(p.Send(ctx, textRecord{Topic: "t", Timestamp: start.Add(time.Duration(i) * time.Second)}))
	}
	open := must(client.NewProducer(c, textProducerConfig{TransactionalID: "open"}))
	check(open.Begin(ctx))
	must(open.Send(ctx, textRecord{Topic: "t", Timestamp: start}))
	check(admin.DeleteRecords(ctx, tp, 2))
	brokers.FailNext(kmsg.ListOffsets, kerr.NotLeaderForPartition)
	expect(t, "start, stable, end, at a time, after all", []int64{
		must(admin.StartOffsets(ctx, "t", "t"))[tp], must(admin.StableOffsets(ctx, "t"))[tp], must(admin.EndOffsets(ctx, "t"))[tp],
		must(admin.OffsetsAt(ctx, start.Add(3*time.Second), "t"))[tp], must(admin.OffsetsAt(ctx, start.Add(time.Hour), "t"))[tp],
	}, []int64{2, 5, 6, 3, 6})

	brokers.FailNext(kmsg.OffsetCommit, kerr.NotCoordinator)
	check(admin.SetGroupOffsets(ctx, "g", map[client.TopicPartition]client.Offset{tp: {Next: 1}}))
	expect(t, "lag", must(admin.Lag(ctx, "g")), []client.Lag{{Partition: tp, Committed: 1, End: 6, Records: 4}})

	member := must(kgo.NewClient(kgo.SeedBrokers(brokers.Addrs()...), kgo.ClientID("other"), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"),
		kgo.DisableAutoCommit(), kgo.FetchMaxWait(20*time.Millisecond)))
	defer member.Close()
	check(member.PollFetches(ctx).Err())
	group := must(admin.Group(ctx, "g"))
	expect(t, "member", []any{len(group.Members), group.Members[0].ClientID, group.Members[0].Partitions}, []any{1, "other", []client.TopicPartition{tp}})
	expectError(t, admin.SetGroupOffsets(ctx, "g", map[client.TopicPartition]client.Offset{tp: {}}), kerr.NonEmptyGroup)
	expectError(t, admin.DeleteGroup(ctx, "g"), kerr.NonEmptyGroup)
	check(member.LeaveGroupContext(ctx))
	check(admin.DeleteGroupOffsets(ctx, "g", tp))
	expect(t, "offsets left", len(must(admin.GroupOffsets(ctx, "g"))), 0)
	check(admin.DeleteGroup(ctx, "g"))
	expectError(t, errorOf(admin.Group(ctx, "g")), kerr.GroupIDNotFound)
}

func TestAdminMovesReplicasAndLeaders(t *testing.T) {
	t.Parallel()
	brokers, ctx := testkit.NewCluster(t, testkit.Brokers(3)), testContext(t)
	admin, tp := connect(t, brokers).Admin(), client.TopicPartition{Topic: "t"}
	check(admin.CreateTopic(ctx, client.TopicSpec{Name: "t", Assignment: [][]int32{{1, 2}}}))
	brokers.Broker(3).Stop()
	check(admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: {1, 3}}))
	var moves map[client.TopicPartition]client.Reassignment
	for len(moves) == 0 {
		moves = must(admin.Reassignments(ctx))
	}
	expect(t, "adding and removing", [][]int32{moves[tp].Adding, moves[tp].Removing}, [][]int32{{3}, {2}})
	check(admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: nil}))
	expectError(t, admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: {9}}), kerr.InvalidReplicaAssignment)
	check(admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: {2, 1}}))
	check(admin.ElectPreferredLeaders(ctx))
	check(admin.ElectUncleanLeader(ctx, tp))
	expect(t, "leader", brokers.Leader("t", 0).ID(), 2)
}
