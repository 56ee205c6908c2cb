//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// eachRole hands fail a broker that is only a leader, then one that is only the
// controller, then one that is both.
func eachRole(l *load, fail func(victim *rig.Broker)) {
	for _, role := range []struct{ leader, controller bool }{{true, false}, {false, true}, {true, true}} {
		victim := l.controller()
		if !role.controller {
			victim = l.other(victim)
		}
		if role.leader {
			l.leadFrom(victim)
		} else {
			l.leadFrom(l.other(victim))
		}
		l.progress()
		l.t.Logf("failing broker %d: %+v", victim.ID, role)
		fail(victim)
		l.heal()
	}
}

func TestKill(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{})
	eachRole(l, func(victim *rig.Broker) {
		victim.Kill()
		l.progress()
	})
	l.verify()
}

func TestPause(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{})
	round := 0
	eachRole(l, func(victim *rig.Broker) {
		round++
		contested := fmt.Sprint("contested-", round)
		victim.Pause()
		l.progress()
		successor := l.controller()

		// The paused broker reads this request when it resumes, and its stale metadata shows the name as free.
		late := make(chan error, 1)
		go func() { late <- createTopic(victim, contested, 1) }()
		rig.Check(t, createTopic(successor, contested, 2))
		want, err := successor.Topic(contested)
		rig.Check(t, err)
		victim.Resume()
		if err := <-late; !errors.Is(err, kerr.TopicAlreadyExists) && !kerr.IsRetriable(err) {
			t.Fatalf("the woken broker answered a clashing CreateTopics with %v", err)
		}

		l.AwaitInSync(contested)
		for _, b := range l.Brokers {
			if got, err := b.Topic(contested); err != nil || got.TopicID != want.TopicID || len(got.Partitions) != 2 {
				t.Fatalf("broker %d has %+v, %v; want %+v", b.ID, got, err, want)
			}
		}
		if got := l.controller(); got != successor {
			t.Fatalf("broker %d took control back from broker %d", got.ID, successor.ID)
		}
	})
	l.verify()
}

// createTopic asks one broker, once, for a topic with one replica.
func createTopic(b *rig.Broker, name string, partitions int32) error {
	response, err := rig.Request(b.Addr, &kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: 5000, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: 1},
	}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
}

func TestLastBrokerServesWithMinISROne(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 1, rig.TroupeConfig{})
	// Enough groups that each broker coordinates some.
	committed := map[string]int64{}
	for i := range 6 {
		group := fmt.Sprint("group-", i)
		committed[group] = l.readAndCommit(group, 0)
	}
	l.AwaitInSync("__consumer_offsets")

	last := l.other(l.controller())
	l.leadFrom(l.other(last))
	l.other(last).Kill()
	l.other(last).Kill()
	l.progress()
	for group, offset := range committed {
		l.readAndCommit(group, offset)
	}
	l.verify()
}

// readAndCommit joins a group, which must resume partition 0 at that offset, and
// commits one record more.
func (l *load) readAndCommit(group string, want int64) (committed int64) {
	l.t.Helper()
	ctx := rig.Context(l.t)
	member := l.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	defer member.Close()
	for {
		fetches := member.PollFetches(ctx)
		rig.Check(l.t, rig.PollError(fetches))
		for r := range fetches.RecordsAll() {
			if r.Partition != 0 {
				continue
			}
			if r.Offset != want {
				l.t.Fatalf("%s resumed at offset %d, want %d", group, r.Offset, want)
			}
			rig.Check(l.t, member.CommitRecords(ctx, r))
			offsets, err := kadm.NewClient(member).FetchOffsets(ctx, group)
			rig.Check(l.t, err)
			if got, _ := offsets.Lookup(topic, 0); got.At != want+1 {
				l.t.Fatalf("%s has committed %+v, want %d", group, got, want+1)
			}
			return want + 1
		}
	}
}

func TestWritesWaitWithMinISRTwo(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{})
	l.CreateTopic("strict", 1, 3, "min.insync.replicas=2")
	controller := l.controller()
	last := l.other(controller)
	l.other(controller, last).Kill()
	controller.Kill()

	last.Await("an ISR of one", func() error {
		state, err := last.Topic("strict")
		if err == nil && !slices.Equal(state.Partitions[0].ISR, []int32{last.ID}) {
			err = fmt.Errorf("it is %v", state.Partitions[0].ISR)
		}
		return err
	})
	last.Await("a refusal", func() error {
		err := write(last, "strict", -1, "refused")
		if errors.Is(err, kerr.NotEnoughReplicas) {
			return nil
		}
		// The replica may hear of its leadership a moment after the gateway.
		if !errors.Is(err, kerr.NotLeaderForPartition) {
			t.Fatalf("a write got %v, want NOT_ENOUGH_REPLICAS", err)
		}
		return err
	})

	controller.Start()
	l.progress()
	last.Await("an accepted write", func() error { return write(last, "strict", -1, "accepted") })
	if got, err := visible(last, "strict"); err != nil || !slices.Equal(got, []string{"accepted"}) {
		t.Fatalf("the log has %q, %v; want only the accepted record", got, err)
	}
	l.verify()
}

func TestHighWatermarkWaitsForAStalledFollower(t *testing.T) {
	t.Parallel()
	// The follower must leave the ISR for its lag, not because its broker is fenced.
	s := &fixture{t, rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: []string{
		"broker.session.timeout.ms=600000", "replica.lag.time.max.ms=10000",
	}})}
	s.CreateTopic(topic, 1, 3)
	leader := s.controller()
	s.leadFrom(leader)
	stalled := s.other(leader)
	keen := s.other(leader, stalled)
	values := []string{"0", "1", "2", "3", "4"}
	leader.Await("the first write", func() error { return write(leader, topic, -1, values[0]) })
	for _, value := range values[1:4] {
		rig.Check(t, write(leader, topic, -1, value))
	}

	stalled.Pause()
	rig.Check(t, write(leader, topic, 1, values[4]))
	awaitEnds := func(want ...int64) {
		rig.Eventually(t, fmt.Sprint("log ends of ", want), func() error {
			got := []int64{s.stored(leader, topic, 0).end, s.stored(keen, topic, 0).end, s.stored(stalled, topic, 0).end}
			if !slices.Equal(got, want) {
				return fmt.Errorf("they are %v", got)
			}
			return nil
		})
	}
	awaitEnds(5, 5, 4)

	// We fetch before we read the ISR, since the fetch is checked against that ISR.
	looks := 0
	leader.Await("the stalled follower to leave the ISR", func() error {
		got, err := visible(leader, topic)
		rig.Check(t, err)
		state, err := leader.Topic(topic)
		rig.Check(t, err)
		if !slices.Contains(state.Partitions[0].ISR, stalled.ID) {
			return nil
		}
		looks++
		if !slices.Equal(got, values[:4]) {
			t.Fatalf("with log ends of 5, 5 and 4 in the ISR, a consumer sees %q", got)
		}
		return errors.New("it is still there")
	})
	if looks == 0 {
		t.Fatal("the follower left the ISR before a consumer could look")
	}
	s.awaitISR(leader, keen)
	leader.Await("the fifth record", func() error {
		got, err := visible(leader, topic)
		if !slices.Equal(got, values) {
			return errors.Join(err, fmt.Errorf("a consumer sees %q", got))
		}
		return nil
	})

	stalled.Resume()
	s.awaitISR(s.Brokers...)
	if end := s.stored(stalled, topic, 0).end; end != 5 {
		t.Fatalf("the follower rejoined with a log end of %d", end)
	}
}
