package client_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

// drain polls in the background until the consumer is closed.
func (s *groupFixture) drain(consumer *textConsumer, into *sharedList) {
	var running sync.WaitGroup
	running.Go(func() {
		for {
			messages, err := consumer.Poll(s.ctx)
			for _, m := range messages {
				into.add(m.Value)
			}
			if err != nil {
				if !errors.Is(err, client.ErrClosed) {
					s.t.Error(err)
				}
				return
			}
		}
	})
	s.t.Cleanup(func() {
		_ = consumer.Close(endedContext())
		running.Wait()
	})
}

func eachBalancer(t *testing.T, test func(*testing.T, client.Balancer)) {
	t.Parallel()
	for name, balancer := range balancers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, balancer)
		})
	}
}

func TestGroupSharesPartitionsAndReadsEachRecordOnce(t *testing.T) {
	eachBalancer(t, func(t *testing.T, balancer client.Balancer) {
		s := newGroupFixture(t)
		s.CreateTopic("in", 6)
		var read, revoked sharedList
		var owners sync.Map
		join := func(name string) *textConsumer {
			consumer := s.consumer(s.connect(nil), textConfig{
				Balancer: balancer,
				OnAssigned: func(_ context.Context, partitions []client.TopicPartition) {
					for _, p := range partitions {
						if owner, held := owners.LoadOrStore(p, name); held {
							t.Errorf("%s got %s, which %s holds", name, p, owner)
						}
					}
				},
				OnRevoked: func(_ context.Context, partitions []client.TopicPartition) {
					revoked.add(fmt.Sprint(name, len(partitions)))
					for _, p := range partitions {
						owners.Delete(p)
					}
				},
			})
			s.drain(consumer, &read)
			return consumer
		}
		var want []string
		awaitBalanced := func(members ...*textConsumer) {
			s.until("the shares are even", func() bool {
				return !slices.ContainsFunc(members, func(m *textConsumer) bool { return len(m.Assigned()) != 6/len(members) })
			})
			for p := range int32(6) {
				want = append(want, fmt.Sprintf("%02d", len(want)))
				s.write("in", p, want[len(want)-1])
			}
			s.until("all is read", func() bool { return len(read.list()) >= len(want) })
		}
		a := join("a")
		awaitBalanced(a)
		b := join("b")
		awaitBalanced(a, b)
		if balancer == client.BalanceSticky || balancer == client.BalanceOnBroker {
			s.same(revoked.list(), "[a3]")
		} else {
			s.same(revoked.list(), "[a6]")
		}
		c := join("c")
		awaitBalanced(a, b, c)
		s.ok(a.Close(s.ctx))
		awaitBalanced(b, c)
		s.same(slices.Sorted(slices.Values(read.list())), fmt.Sprint(want))
	})
}

func TestAutomaticCommitsCoverOnlyWhatWasProcessed(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a", "b", "c", "d")
	consumer := s.consumer(s.connect(nil), textConfig{CommitInterval: time.Millisecond})
	for m, err := range consumer.Messages(s.ctx) {
		s.ok(err)
		if commit := s.commit("in", 0); commit > m.Offset {
			t.Fatalf("%d is committed while %d is being processed", commit, m.Offset)
		}
		if m.Value == "c" {
			break
		}
	}
	s.ok(consumer.Close(s.ctx))
	s.same(s.commit("in", 0), "2")

	var read sharedList
	s.drain(s.consumer(s.connect(nil), textConfig{CommitInterval: time.Millisecond}), &read)
	s.until("an idle poll commits", func() bool { return s.commit("in", 0) == 4 })
	s.same(read.list(), "[c d]")
}

func TestCloseLeavesOutTheLastPoll(t *testing.T) {
	t.Parallel()
	in := client.TopicPartition{Topic: "in"}
	for name, test := range map[string]struct {
		then func(*groupFixture, *textConsumer)
		want string
	}{
		"nothing more": {func(*groupFixture, *textConsumer) {}, "3"},
		"a commit":     {func(s *groupFixture, c *textConsumer) { s.ok(c.Commit(s.ctx)) }, "6"},
		"a commit of a part": {func(s *groupFixture, c *textConsumer) {
			s.ok(c.CommitOffsets(s.ctx, map[client.TopicPartition]client.Offset{in: {Next: 4}}))
		}, "4"},
		"a seek": {func(s *groupFixture, c *textConsumer) { s.ok(c.Seek(client.AtOffset(1), in)) }, "1"},
		"a poll that gets nothing": {func(s *groupFixture, c *textConsumer) {
			s.is(errorOf(c.Poll(endedContext())), context.Canceled)
		}, "6"},
		"a replay behind the commit": {func(s *groupFixture, c *textConsumer) {
			s.ok(errors.Join(c.Commit(s.ctx), c.Seek(client.AtOffset(1), in)))
			s.same(s.read(c, 3), "[b c d]")
		}, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newGroupFixture(t)
			s.CreateTopic("in", 1)
			s.write("in", 0, "a", "b", "c", "d", "e", "f")
			consumer := s.consumer(s.connect(nil), textConfig{CommitInterval: time.Hour, Fetch: client.FetchConfig{MaxMessages: 3}})
			s.same(s.read(consumer, 6), "[a b c d e f]")
			test.then(s, consumer)
			s.ok(consumer.Close(s.ctx))
			s.same(s.commit("in", 0), test.want)
		})
	}
}

func TestManualCommits(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a", "b", "c")
	strict := s.consumer(s.connect(nil), textConfig{Reset: client.ResetNever})
	s.is(s.failure(strict), client.ErrNoOffset)
	s.ok(strict.Close(s.ctx))

	var consumer *textConsumer
	consumer = s.consumer(s.connect(nil), textConfig{ManualCommit: true, OnAssigned: func(_ context.Context, partitions []client.TopicPartition) {
		s.ok(consumer.Seek(client.AtOffset(1), partitions...))
	}})
	s.same(s.read(consumer, 2), "[b c]")
	for _, passing := range []*kerr.Error{kerr.NotCoordinator, kerr.RebalanceInProgress, kerr.IllegalGeneration} {
		s.FailNext(kmsg.OffsetCommit, passing)
	}
	s.ok(consumer.Commit(s.ctx))
	s.same(s.commit("in", 0), "3")
	s.is(consumer.CommitOffsets(s.ctx, map[client.TopicPartition]client.Offset{in0: {}, in1: {}}), client.ErrNotAssigned)
	s.ok(consumer.CommitOffsets(s.ctx, map[client.TopicPartition]client.Offset{in0: {Next: 2, Metadata: "note"}}))
	s.ok(consumer.Close(s.ctx))
	offsets, err := kadm.NewClient(s.other).FetchOffsets(s.ctx, "g")
	s.same([]any{offsets["in"][0].At, offsets["in"][0].Metadata, err}, "[2 note <nil>]")
	s.is(consumer.Commit(s.ctx), client.ErrClosed)
}

func TestSlowConsumerIsEvictedAndReturns(t *testing.T) {
	eachBalancer(t, func(t *testing.T, balancer client.Balancer) {
		s := newGroupFixture(t)
		s.CreateTopic("in", 1)
		s.write("in", 0, "a")
		var lost, read sharedList
		slow := s.consumer(s.connect(nil), textConfig{Balancer: balancer, PollTimeout: 200 * time.Millisecond,
			OnLost: func(_ context.Context, partitions []client.TopicPartition) { lost.add(fmt.Sprint(partitions)) }})
		s.same(s.read(slow, 1), "[a]")
		s.until("the member has left", func() bool {
			groups, err := kadm.NewClient(s.other).ListGroups(s.ctx, "Empty")
			return err == nil && len(groups) == 1
		})
		s.is(slow.Commit(s.ctx), client.ErrEvicted)
		s.drain(slow, &read)
		s.until("the record is read again", func() bool { return len(read.list()) == 1 })
		s.same(lost.list(), "[[in-0]]")
	})
}

func TestSubscriptionFollowsNewTopicsAndPartitions(t *testing.T) {
	eachBalancer(t, func(t *testing.T, balancer client.Balancer) {
		s := newGroupFixture(t)
		consumer := s.consumer(s.connect(nil), textConfig{Balancer: balancer, Pattern: regexp.MustCompile(`^(in|_)`)})
		s.drain(consumer, new(sharedList))
		await := func(want string) { s.until(want, func() bool { return fmt.Sprint(consumer.Assigned()) == want }) }
		s.until("it has joined", func() bool { return consumer.Membership().Generation > 0 })
		s.CreateTopic("out", 1)
		s.CreateTopic("in", 1)
		await("[in-0]")
		s.CreateTopic("inner", 1)
		await("[in-0 inner-0]")
		_, err := kadm.NewClient(s.other).CreatePartitions(s.ctx, 1, "in")
		s.ok(err)
		await("[in-0 in-1 inner-0]")
		_, err = kadm.NewClient(s.other).DeleteTopic(s.ctx, "inner")
		s.ok(err)
		await("[in-0 in-1]")
	})
}

func TestStaticMemberReturnsWithoutARebalance(t *testing.T) {
	eachBalancer(t, func(t *testing.T, balancer client.Balancer) {
		s := newGroupFixture(t, testkit.Setting("group.consumer.session.timeout.ms", "60000"))
		s.CreateTopic("in", 2)
		join := func(name string) *textConsumer {
			consumer := s.consumer(s.connect(nil), textConfig{Balancer: balancer, InstanceID: name})
			s.drain(consumer, new(sharedList))
			return consumer
		}
		a, b := join("a"), join("b")
		s.until("each has one", func() bool { return len(a.Assigned()) == 1 && len(b.Assigned()) == 1 })
		share, generation := a.Assigned(), b.Membership().Generation
		s.ok(a.Close(s.ctx))
		a = join("a")
		s.until("it is back", func() bool { return len(a.Assigned()) > 0 })
		s.same([]any{a.Assigned(), b.Membership().Generation}, fmt.Sprint([]any{share, generation}))
	})
}

func TestSecondConsumerWithAnInstanceIDFencesTheFirst(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a")
	first, second := s.consumer(s.connect(nil), textConfig{InstanceID: "x"}), s.consumer(s.connect(nil), textConfig{InstanceID: "x"})
	s.same([]any{s.read(first, 1), s.read(second, 1)}, "[[a] [a]]")
	for _, err := range first.Messages(s.ctx) {
		s.is(err, client.ErrReplaced)
	}
	s.same(first.Assigned(), "[]")
}

func TestGroupOutlivesEachBroker(t *testing.T) {
	t.Parallel()
	for _, balancer := range []client.Balancer{client.BalanceSticky, client.BalanceOnBroker} {
		s := newGroupFixture(t, testkit.Brokers(3), testkit.Setting("group.consumer.session.timeout.ms", "60000"))
		s.CreateTopic("in", 1)
		consumer := s.consumer(s.connect(nil), textConfig{Balancer: balancer})
		for id := int32(1); id <= 3; id++ {
			s.Broker(id).Stop()
			s.write("in", 0, fmt.Sprint(id))
			s.same(s.read(consumer, 1), fmt.Sprintf("[%d]", id))
			s.ok(consumer.Commit(s.ctx))
			s.same(s.commit("in", 0), fmt.Sprint(id))
			s.Broker(id).Restart()
			s.until("all replicas are in sync", func() bool {
				metadata, err := kadm.NewClient(s.other).Metadata(s.ctx)
				whole := err == nil
				metadata.Topics.EachPartition(func(p kadm.PartitionDetail) { whole = whole && len(p.ISR) == 3 })
				return whole
			})
		}
	}
}

func TestRefusalToJoinIsReported(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.is(s.failure(s.consumer(s.connect(nil), textConfig{SessionTimeout: 50 * time.Millisecond})), kerr.InvalidSessionTimeout)
}

func TestConsumerCloseNeverHangsAndLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, stalled := range []kmsg.Key{kmsg.FindCoordinator, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.OffsetFetch, kmsg.ListOffsets, kmsg.Fetch, kmsg.OffsetCommit} {
		t.Run(stalled.Name(), func(t *testing.T) {
			s := newGroupFixture(t)
			s.CreateTopic("in", 1)
			c, err := client.New(client.Config{Brokers: s.Addrs(), RequestTimeout: 200 * time.Millisecond})
			s.ok(err)
			trap := s.StallNext(stalled)
			s.StallNext(kmsg.LeaveGroup)
			s.drain(s.consumer(c, textConfig{CommitInterval: time.Millisecond}), new(sharedList))
			trap.Wait()
			if err := c.Close(context.Background()); err != nil {
				s.is(err, context.DeadlineExceeded)
			}
		})
	}
}

func TestConsumerConfigIsChecked(t *testing.T) {
	c, err := client.New(client.Config{Brokers: []string{"127.0.0.1:0"}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close(t.Context()) }()
	in := []string{"in"}
	for want, config := range map[string]textConfig{
		"Group is empty":           {Topics: in},
		"either Topics or Pattern": {Group: "g"},
		"1 to 249":                 {Group: "g", Topics: []string{""}},
		"no Balancer 9":            {Group: "g", Topics: in, Balancer: 9},
		"no Reset 9":               {Group: "g", Topics: in, Reset: 9},
		"broker's to set":          {Group: "g", Topics: in, Balancer: client.BalanceOnBroker, SessionTimeout: time.Minute},
		"must be less":             {Group: "g", Topics: in, HeartbeatInterval: time.Hour},
		"from 1 ms":                {Group: "g", Topics: in, PollTimeout: 30},
		"cannot be negative":       {Group: "g", Topics: in, Fetch: client.FetchConfig{MaxMessages: -1}},
		"must exceed":              {Group: "g", Topics: in, Fetch: client.FetchConfig{MaxBytes: 1 << 30}},
	} {
		if _, err := client.NewConsumer(c, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
