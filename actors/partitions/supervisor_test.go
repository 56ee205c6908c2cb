package partitions_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

var offsets = topic(coordination.Groups.Topic, 3, self)

func TestAViewIsAcknowledgedAndShownOnlyOnceItsActorsExist(t *testing.T) {
	explore(t, func(b *broker) {
		applied := b.send(orders, offsets, topic("followed", 4, other, self), topic("elsewhere", 5, other))
		b.Until(0, func() bool { return *applied || b.View() != nil })
		want := "/partitions, partitions/fetcher 2, partitions/group 0, partitions/replica __consumer_offsets-0, partitions/replica followed-0, partitions/replica orders-0"
		if got := b.tree(); got != want || b.View() != b.view || b.Replica(partition(orders)) == nil {
			b.t.Fatalf("the actors are %s", got)
		}
	})
}

func TestEachLeaderEpochHasItsOwnCoordinator(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(offsets)
		first := b.Coordinator(coordination.Groups, 0)
		b.publish(offsets, orders)
		if first == nil || b.Coordinator(coordination.Groups, 0) != first {
			b.t.Fatal("another topic's change replaced the coordinator")
		}
		elected := topic(offsets.Name, 3, self)
		elected.Partitions[0].LeaderEpoch = 1
		b.publish(elected)
		if second := b.Coordinator(coordination.Groups, 0); second == nil || second == first {
			b.t.Fatal("a new epoch kept the coordinator")
		}
		b.publish(topic(offsets.Name, 3, other))
		if b.Coordinator(coordination.Groups, 0) != nil || b.tree() != "/partitions" {
			b.t.Fatalf("the partition has moved away, and the actors are %s", b.tree())
		}
	})
}

func TestARestartOfTheSupervisorKeepsRecordsAndCountsAndMissesNoView(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, offsets)
		b.expectOffset(orders, 0)
		before := b.tree()
		b.panicSupervisor()
		b.Settle()
		if got := b.produce(orders); got.Code == 0 || b.tree() != "/partitions" {
			b.t.Fatalf("while the supervisor is down, an append gave %+v, and the actors are %s", got, b.tree())
		}
		applied := b.send(orders, offsets, payments)
		b.Advance(time.Second)
		b.expectOffset(orders, 1)
		b.expectOffset(payments, 0)
		var status stats.Broker
		b.Describe(&stats.Request{}, &status)
		if !*applied || b.readies != 1 || status.Traffic.RecordsIn != 3 || b.tree() != before+", partitions/replica payments-0" {
			b.t.Fatalf("applied %t, ready %d times, %d records counted, actors %s", *applied, b.readies, status.Traffic.RecordsIn, b.tree())
		}
		b.must(b.stop())
	})
}

func TestAReplicaNoticesWhatItLostWhileTheSupervisorWasDown(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders)
		b.expectOffset(orders, 0)
		b.panicSupervisor()
		b.Settle()
		b.disk.Delete("/data/orders-0")
		b.Advance(time.Second)
		if len(b.controller.withdrawn) == 0 || b.stop() == nil {
			b.t.Fatal("want the replica to withdraw, and the stop to be unclean")
		}
	})
}

func TestACleanStopKeepsEveryRecordThroughAPowerCut(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, offsets)
		b.expectOffset(orders, 0)
		b.send(orders, offsets, payments) // The stop finds this view, or its replica, half started.
		for range b.Runtime().Uint64() % 8 {
			b.Step()
		}
		b.must(b.stop())
		b.reboot()
		b.expectOffset(orders, 1)
		if b.dir.CleanBrokerEpoch() != 7 || len(b.controller.withdrawn) > 0 {
			b.t.Fatalf("the clean epoch is %d, and %v withdrew", b.dir.CleanBrokerEpoch(), b.controller.withdrawn)
		}
	})
}

func TestABrokerThatNeverGotAViewStaysAsCleanAsItWas(t *testing.T) {
	b := start(t, actortest.New(t))
	b.publish(orders)
	b.must(b.stop())
	b.boot()
	b.must(b.stop())
	b.reboot()
	if !b.dir.WasClean() {
		t.Fatal("the mark of the clean stop is gone")
	}
}

func TestAStopIsNotCleanUnlessEveryLogWasSynced(t *testing.T) {
	for name, fault := range map[string]func(*broker){
		"the supervisor is down": func(b *broker) { b.panicSupervisor() },
		"a replica left while it was down": func(b *broker) {
			b.panicSupervisor()
			b.send()
			b.Advance(time.Second)
		},
		"a sync fails": func(b *broker) {
			b.disk.SetFault(func(op simdisk.Op, path string) error {
				if op == simdisk.OpSync && strings.HasPrefix(path, "/data/orders-0/") {
					return simdisk.ErrIO
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			explore(t, func(b *broker) {
				b.publish(orders)
				b.expectOffset(orders, 0)
				fault(b)
				b.Settle()
				err := b.stop()
				b.disk.SetFault(nil)
				b.reboot()
				if err == nil || b.dir.WasClean() {
					b.t.Fatalf("the stop gave %v, and was clean: %t", err, b.dir.WasClean())
				}
			})
		})
	}
}

func TestANewTopicWakesNoOtherReplica(t *testing.T) {
	b := start(t, actortest.New(t))
	topics := []*metadata.Topic{orders}
	b.publish(topics...)
	replica := b.stage.Actors()[1]
	before := replica.Status()
	for i := range byte(20) {
		topics = append(topics, topic(fmt.Sprint("t", i), 10+i, self))
		b.publish(topics...)
	}
	if after := replica.Status(); after != before || after.Kind != "replica" {
		t.Fatalf("%+v became %+v", before, after)
	}
}

func TestTotalsOutlastAReplicaAndATopic(t *testing.T) {
	b := start(t, actortest.New(t))
	b.publish(orders, payments)
	b.expectOffset(orders, 0)
	b.expectOffset(payments, 0)
	b.publish(topic("orders", 1, other))
	var status stats.Broker
	b.Describe(&stats.Request{Replicas: true, Topics: []messages.UUID{orders.ID, payments.ID}}, &status)
	if status.Traffic.RecordsIn != 2 || len(status.Replicas) > 0 || len(status.Topics) != 1 || status.Topics[0].Traffic.RecordsIn != 1 {
		t.Fatalf("the status is %+v", status)
	}
}
