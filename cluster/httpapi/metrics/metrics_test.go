package metrics_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/httpapi/metrics"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/stats"
)

func lagOf(group string, partition int) string {
	return fmt.Sprintf(`troupe_group_lag{group=%q,partition="%d",topic="orders"}`, group, partition)
}

func TestLagRisesAndFalls(t *testing.T) {
	s := start(t, 3, slog.DiscardHandler, nil)
	s.createTopic("orders", 3, 1, nil)
	// Each partition is on another broker, so two of the three are not on the coordinator's.
	for p := range 3 {
		s.produce("orders", int32(p), 10*(p+1))
		s.commit("billing", "orders", int32(p), 4)
		s.awaitValues(lagOf("billing", p), float64(10*(p+1)-4))
	}
	s.produce("orders", 1, 5)
	s.awaitValues(lagOf("billing", 1), 21)
	s.commit("billing", "orders", 1, 25)
	s.awaitValues(lagOf("billing", 1), 0)

	s.commit("odd\xff", "orders", 0, 1)
	s.awaitValues(lagOf(`"odd\xff"`, 0), 9)

	// The coordinator moves, and one partition's end can no longer be known.
	coordinator := s.admin.FindGroupCoordinators(s.ctx, "billing")["billing"].NodeID
	topic := s.brokers[0].Node().View().Topic("orders")
	s.kill(coordinator)
	s.awaitValues(`troupe_group_lag_unknown_partitions{group="billing"}`, 1)
	for p, lag := range []float64{6, 0, 26} {
		if topic.Partitions[p].Leader == coordinator {
			s.awaitValues(lagOf("billing", p))
		} else {
			s.awaitValues(lagOf("billing", p), lag)
		}
	}
	s.awaitValues("troupe_offline_partitions ", 1, 1)
	s.restart(coordinator)
	s.awaitSum(`troupe_group_lag{group="billing"`, 32)
	s.awaitValues("troupe_offline_partitions ", 0, 0, 0)
	s.awaitSum("troupe_unclean_leader_elections_total ", 1)
}

func TestGroupThatHasCommittedNothingLagsByAllThatIsKept(t *testing.T) {
	s := start(t, 1, slog.DiscardHandler, nil)
	s.createTopic("orders", 1, 1, nil)
	s.produce("orders", 0, 7)
	for group, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		member := s.connect(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(10*time.Millisecond))...)
		s.awaitValues(lagOf(group, 0), 7)
		member.Close()
	}
}

func TestUnderReplicationRisesAndFalls(t *testing.T) {
	s := start(t, 3, slog.DiscardHandler, nil)
	s.createTopic("orders", 3, 3, nil)
	s.createTopic("strict", 3, 3, map[string]*string{"min.insync.replicas": new("3")})
	s.awaitSum(`troupe_replicas{role="follower"}`, 12)
	s.awaitValues("troupe_under_replicated_partitions ", 0, 0, 0)
	s.awaitSum("troupe_controller ", 1)
	s.awaitValues("troupe_healthy ", 1, 1, 1)

	s.kill(3)
	s.awaitSum("troupe_under_replicated_partitions ", 6)
	s.awaitSum("troupe_under_min_isr_partitions ", 3)
	s.awaitSum("troupe_isr_shrinks_total ", 6)
	s.awaitSum("troupe_leader_elections_total ", 2)
	s.awaitValues(`troupe_brokers{state="fenced"}`, 1, 1)
	s.awaitValues("troupe_healthy ", 0, 0)
	s.awaitValues("troupe_failover_possible ", 1, 1)
	s.awaitValues(`troupe_health_problem{kind="broker_down"}`, 1, 1)

	s.restart(3)
	s.awaitValues("troupe_under_replicated_partitions ", 0, 0, 0)
	s.awaitValues("troupe_under_min_isr_partitions ", 0, 0, 0)
	s.awaitSum("troupe_isr_expands_total ", 6)
	s.awaitSum("troupe_unclean_leader_elections_total ", 0)
}

func TestTrafficMatchesTheLogs(t *testing.T) {
	s := start(t, 2, slog.DiscardHandler, nil)
	s.createTopic("orders", 1, 2, nil)
	for range 10 {
		s.produce("orders", 0, 1)
	}
	var size float64
	must(s.admin.DescribeBrokerLogDirs(s.ctx, 1, nil)).EachPartition(func(p kadm.DescribedLogDirPartition) { size += float64(p.Size) })
	reader := s.connect(kgo.ConsumeTopics("orders"))
	for n := 0; n < 10; {
		fetches := reader.PollFetches(s.ctx)
		s.check(fetches.Err())
		n += fetches.NumRecords()
	}
	reader.Close()
	s.commit("billing", "orders", 0, 1)
	s.awaitValues(`troupe_log_size_bytes{topic="orders"}`, size, size)
	s.awaitSum(`troupe_records_in_total{topic="orders"}`, 10)
	s.awaitSum(`troupe_bytes_in_total{topic="orders"}`, size)
	s.awaitSum(`troupe_bytes_out_total{topic="orders"}`, size)
	s.awaitSum("troupe_replication_bytes_in_total ", s.sum("troupe_bytes_in_total"))
	s.awaitSum("troupe_replication_bytes_out_total ", s.sum("troupe_bytes_in_total"))
	// The client tries again if it comes before the leader has heard of the topic.
	s.awaitSum(`troupe_requests_total{api="Produce"}`, 10+s.sum(`troupe_request_errors_total{api="Produce"`))
	s.awaitSum(`troupe_request_duration_seconds_count{api="Produce"}`, 2)

	must(s.admin.CreateTopics(s.ctx, 1, 1, nil, "orders", "a b", "c d"))
	s.awaitSum(`troupe_request_errors_total{api="CreateTopics",error="TOPIC_ALREADY_EXISTS"}`, 1)
	s.awaitSum(`troupe_request_errors_total{api="CreateTopics",error="INVALID_TOPIC_EXCEPTION"}`, 2)
	for _, name := range append(metrics.Names(), "go_goroutines") {
		if len(s.values(name)) == 0 {
			t.Errorf("no broker reports %s", name)
		}
	}

	topic := s.brokers[0].Node().View().Topic("orders")
	leader := topic.Partitions[0].Leader
	before := must(s.status(leader, stats.Request{Replicas: true, Topics: []messages.UUID{topic.ID}}))
	want := stats.Replica{Partition: messages.PartitionID{Topic: topic.ID}, Role: stats.RoleLeader, LastStableOffset: 10, HighWatermark: 10, LogEndOffset: 10, SizeBytes: int64(size)}
	if !slices.Equal(before.Replicas, []stats.Replica{want}) || before.Disk.UsableBytes <= 0 {
		t.Errorf("the leader's status is %+v", before)
	}
	must(s.admin.DeleteTopic(s.ctx, "orders"))
	s.awaitValues(`troupe_bytes_in_total{topic="orders"}`)
	s.awaitValues(lagOf("billing", 0))
	if after := must(s.status(leader, stats.Request{})); after.Traffic.BytesOut != int64(size) {
		t.Errorf("the broker's totals went from %+v to %+v", before.Traffic, after.Traffic)
	}
	if _, err := s.status(9, stats.Request{}); err == nil {
		t.Error("a broker that does not exist gave a status")
	}
}

func TestStuckAndFailingActorsShow(t *testing.T) {
	s := start(t, 2, slog.DiscardHandler, nil)
	s.createTopic("orders", 1, 2, nil)
	n := s.brokers[1].Node()
	replica := n.Replica(messages.PartitionID{Topic: n.View().Topic("orders").ID}).(*stage.Ref)
	actor := func() stats.Actor {
		all := must(s.status(2, stats.Request{Actors: true, Replicas: true})).Actors
		return all[slices.IndexFunc(all, func(a stats.Actor) bool { return a.Name == "replica orders-0" })]
	}
	stuck, release := make(chan struct{}), make(chan struct{})
	replica.Do(func() { close(stuck); <-release; panic("injected") })
	<-stuck
	for range 500 {
		replica.Do(func() {})
	}
	if got, depth := actor(), s.sum(`troupe_mailbox_deepest_messages{kind="replica"}`); got.Mailbox < 500 || depth < 500 {
		t.Errorf("a stuck actor shows as %+v, and with a depth of %v", got, depth)
	}
	close(release)
	s.awaitValues(`troupe_actor_restarts_total{kind="replica"}`, 0, 1)
	s.awaitSum(`troupe_mailbox_messages{kind="replica"}`, 0)
	if got := actor(); got.Restarts != 1 || got.LastFailure != "injected" || got.Handled < 501 {
		t.Errorf("after a panic it shows as %+v", got)
	}
}

// logBuffer is a log that a test can read while brokers write.
type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) has(text string) bool {
	b.Lock()
	defer b.Unlock()
	return strings.Contains(b.text.String(), text)
}

func TestLogLevelChangesLive(t *testing.T) {
	var log logBuffer
	s := start(t, 1, slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}), nil)
	s.createTopic("orders", 1, 1, nil)
	s.produce("orders", 0, 1)
	// A group's rebalance is logged at the info level, before its member gets a record.
	logsInfo := func(group string) bool {
		member := s.connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
		defer member.Close()
		s.check(member.PollFetches(s.ctx).Err())
		must(s.admin.DescribeGroups(s.ctx, group))
		return log.has("group=" + group)
	}
	type alter func(context.Context, []kadm.AlterConfig, ...int32) (kadm.AlterConfigsResponses, error)
	set := func(alter alter, op kadm.IncrementalOp, level string, brokers ...int32) error {
		return must(alter(s.ctx, []kadm.AlterConfig{{Op: op, Name: "log.level", Value: &level}}, brokers...))[0].Err
	}
	for i, step := range []struct {
		change func() error
		info   bool
	}{
		{func() error { return nil }, false},
		{func() error { return set(s.admin.AlterBrokerConfigs, kadm.SetConfig, "DEBUG") }, true},
		{func() error { return set(s.admin.AlterBrokerConfigsState, kadm.SetConfig, "error", 1) }, false},
		{func() error { return set(s.admin.AlterBrokerConfigs, kadm.DeleteConfig, "", 1) }, true},
		{func() error { return set(s.admin.AlterBrokerConfigs, kadm.DeleteConfig, "") }, false},
	} {
		s.check(step.change())
		if got := logsInfo(fmt.Sprint("g", i)); got != step.info {
			t.Errorf("step %d: logging at the info level is %t", i, got)
		}
	}
	if set(s.admin.AlterBrokerConfigs, kadm.SetConfig, "loud") == nil {
		t.Error("a level that does not exist was accepted")
	}
}

func TestProfilesAreOffByDefault(t *testing.T) {
	s := start(t, 1, slog.DiscardHandler, nil)
	if status, body := s.get(s.brokers[0], "/debug/pprof/heap"); status != http.StatusNotFound || !strings.Contains(body, "--pprof") {
		t.Errorf("got %d, %q", status, body)
	}
}

func TestProfiles(t *testing.T) {
	s := start(t, 1, slog.DiscardHandler, map[string]string{"http.pprof.enable": "true"})
	const gzip = "\x1f\x8b"
	for path, want := range map[string]string{
		"": "goroutine", "heap": gzip, "goroutine?debug=2": "TestProfiles", "profile?seconds=1": gzip,
		"profile?seconds=0": "from 1 to 300", "trace?seconds=x": "from 1 to 300", "heap?seconds=5": "snapshot", "other": "no such profile",
	} {
		if _, body := s.get(s.brokers[0], "/debug/pprof/"+path); !strings.Contains(body, want) {
			t.Errorf("%s gave %.100q", path, body)
		}
	}
}

func TestLargeScrapeIsBoundedAndCompressed(t *testing.T) {
	s := start(t, 1, slog.DiscardHandler, nil)
	s.createTopic("orders", 1, 1, nil)
	s.produce("orders", 0, 3)
	// These names differ only beyond what a label keeps of them.
	for i := range 80 {
		s.commit(strings.Repeat("\xff", 20_000)+fmt.Sprint(i), "orders", 0, 1)
	}
	s.awaitSum("troupe_group_lag{", 80*2)
	if _, body := s.get(s.brokers[0], "/metrics"); len(body) > 300_000 {
		t.Errorf("long names made a scrape of %d bytes", len(body))
	}
	response, err := http.Get("http://" + s.brokers[0].Info().HTTP + "/metrics")
	s.check(err)
	s.check(response.Body.Close())
	if !response.Uncompressed {
		t.Error("a large scrape came uncompressed")
	}
}
