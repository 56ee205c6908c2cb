package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// inBothProtocols runs a test with a client that knows KIP-890's version 2, and with one that does not.
func inBothProtocols(t *testing.T, brokers int, test func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt)) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"older": kversion.V3_5_0(), "version 2": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			c := start(t, brokers, testkit.Setting("transaction.state.log.num.partitions", "1"), testkit.Setting("offsets.topic.num.partitions", "2"))
			c.CreateTopic("ledger", 3)
			test(t, c, kgo.MaxVersions(versions))
		})
	}
}

// beginWith opens a transaction that writes the value to each partition of the ledger.
func beginWith(t *testing.T, client *kgo.Client, value string) {
	t.Helper()
	rig.Check(t, client.BeginTransaction())
	var records []*kgo.Record
	for p := range int32(3) {
		records = append(records, &kgo.Record{Topic: "ledger", Partition: p, Value: []byte(value)})
	}
	rig.Check(t, client.ProduceSync(bounded(t), records...).FirstErr())
}

func transact(t *testing.T, client *kgo.Client, value string, end kgo.TransactionEndTry) {
	t.Helper()
	beginWith(t, client, value)
	rig.Check(t, client.EndTransaction(bounded(t), end))
}

// expectCommitted reads each partition of the ledger up to the last value wanted.
func expectCommitted(t *testing.T, c addressed, want ...string) {
	t.Helper()
	for p := range int32(3) {
		client := connect(t, c, kgo.FetchIsolationLevel(kgo.ReadCommitted()),
			kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"ledger": {p: kgo.NewOffset().AtStart()}}))
		equal(t, fmt.Sprintf("committed in partition %d", p), valuesOf(poll(t, client, len(want))), want)
		client.Close()
	}
}

func TestReadCommittedSeesCommittedTransactionsOnly(t *testing.T) {
	inBothProtocols(t, 3, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		client := connect(t, c, protocol, kgo.TransactionalID("teller"))
		var want []string
		for i, value := range numbered("entry", 20) {
			transact(t, client, value, i%3 != 0)
			if i%3 != 0 {
				want = append(want, value)
			}
		}
		expectCommitted(t, c, want...)
	})
}

func TestNewProducerAbortsAndFencesTheOld(t *testing.T) {
	inBothProtocols(t, 1, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		zombie := connect(t, c, protocol, kgo.TransactionalID("teller"))
		beginWith(t, zombie, "zombie")
		transact(t, connect(t, c, protocol, kgo.TransactionalID("teller")), "heir", kgo.TryCommit)
		wantError(t, "the old producer's commit", zombie.EndTransaction(bounded(t), kgo.TryCommit), kerr.ProducerFenced)
		expectCommitted(t, c, "heir")
	})
}

func TestAbandonedTransactionTimesOut(t *testing.T) {
	inBothProtocols(t, 1, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		idle := connect(t, c, protocol, kgo.TransactionalID("idle"), kgo.TransactionTimeout(2*time.Second))
		beginWith(t, idle, "abandoned")
		transact(t, connect(t, c, protocol, kgo.TransactionalID("teller")), "behind", kgo.TryCommit)
		expectCommitted(t, c, "behind")
		if err := idle.EndTransaction(bounded(t), kgo.TryCommit); err == nil {
			t.Fatal("a transaction committed after it had timed out")
		}
	})
}

func TestTransactionOutlivesItsCoordinatorAndItsLeaders(t *testing.T) {
	inBothProtocols(t, 3, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		client := connect(t, c, protocol, kgo.TransactionalID("teller"))
		beginWith(t, client, "before")
		coordinator := c.Leader(coordination.Transactions.Topic, 0)
		coordinator.Kill()
		rig.Check(t, client.EndTransaction(bounded(t), kgo.TryCommit))
		transact(t, client, "dropped", kgo.TryAbort)
		coordinator.Restart()
		transact(t, client, "after", kgo.TryCommit)
		expectCommitted(t, c, "before", "after")
	})
}

func TestTransactionEndsThoughOneOfItsTopicsIsDeleted(t *testing.T) {
	inBothProtocols(t, 1, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		c.CreateTopic("scratch", 1)
		client := connect(t, c, protocol, kgo.TransactionalID("teller"))
		beginWith(t, client, "first")
		write(t, client, "scratch", 0, "lost")
		must(admin(t, c).DeleteTopic(bounded(t), "scratch"))(t)
		rig.Check(t, client.EndTransaction(bounded(t), kgo.TryCommit))
		transact(t, client, "second", kgo.TryCommit)
		expectCommitted(t, c, "first", "second")
	})
}

func TestOffsetsCommitAndAbortWithTheirTransaction(t *testing.T) {
	inBothProtocols(t, 3, func(t *testing.T, c *testkit.Cluster, protocol kgo.Opt) {
		c.CreateTopic("input", 1)
		input := numbered("entry", 6)
		write(t, connect(t, c), "input", 0, input...)
		session := must(kgo.NewGroupTransactSession(append(connect(t, c).Opts(), protocol, kgo.TransactionalID("copier"),
			kgo.ConsumerGroup("copiers"), kgo.ConsumeTopics("input"))...))(t)
		defer session.Close()
		// Every other transaction aborts, and so reads its record again.
		for round, copied := 0, 0; copied < len(input); round++ {
			fetches := session.PollRecords(bounded(t), 1)
			rig.Check(t, fetches.Err())
			beginWith(t, session.Client(), string(fetches.Records()[0].Value))
			if must(session.End(bounded(t), round%2 == 1))(t) {
				copied++
			}
		}
		expectCommitted(t, c, input...)
		offsets := must(admin(t, c).FetchOffsets(kadm.RequireStable(bounded(t)), "copiers"))(t)
		if at, _ := offsets.Lookup("input", 0); at.Err != nil || at.At != int64(len(input)) {
			t.Fatalf("the group is at %d (%v), want %d", at.At, at.Err, len(input))
		}
	})
}

func TestOperatorFindsAndAbortsAnOpenTransaction(t *testing.T) {
	c := start(t, 3, testkit.Setting("transaction.state.log.num.partitions", "3"))
	c.CreateTopic("ledger", 3)
	beginWith(t, connect(t, c, kgo.TransactionalID("stuck"), kgo.TransactionTimeout(10*time.Minute)), "stuck")
	transact(t, connect(t, c, kgo.TransactionalID("teller")), "behind", kgo.TryCommit)

	operator := admin(t, c)
	equal(t, "ongoing", must(operator.ListTransactions(bounded(t), nil, []string{"Ongoing"}))(t).TransactionalIDs(), []string{"stuck"})
	described := must(operator.DescribeTransactions(bounded(t), "stuck", "unheard-of", "teller"))(t)
	wantError(t, "an unknown ID", described["unheard-of"].Err, kerr.TransactionalIDNotFound)
	stuck := described["stuck"]
	equal(t, "its partitions", stuck.Topics.Sorted()[0].Partitions, []int32{0, 1, 2})

	producers := must(operator.DescribeProducers(bounded(t), stuck.Topics))(t).SortedProducers()
	producers = slices.DeleteFunc(producers, func(p kadm.DescribedProducer) bool { return p.ProducerID != stuck.ProducerID })
	if len(producers) != 3 {
		t.Fatalf("the partitions know the producer as %+v", producers)
	}
	for _, p := range producers {
		if p.CurrentTxnStartOffset != 0 {
			t.Fatalf("the transaction starts at %d, want 0", p.CurrentTxnStartOffset)
		}
		end := func(commit bool) error {
			response, err := rig.Request(c.Leader("ledger", p.Partition).Addr(), &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
				ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Committed: commit,
				Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "ledger", Partitions: []int32{p.Partition}}},
			}}})
			rig.Check(t, err)
			return kerr.ErrorForCode(response.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[0].Partitions[0].ErrorCode)
		}
		wantError(t, "an operator's commit", end(true), kerr.InvalidRequest)
		rig.Check(t, end(false))
	}
	expectCommitted(t, c, "behind")
}
