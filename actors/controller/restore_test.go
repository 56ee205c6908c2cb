package controller_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

func (c *cluster) restore(force, fails bool, outcome string) {
	c.t.Helper()
	operator, order := c.store.Connect(), registry.RestoreOrder{ID: messages.NewUUID(c.Runtime().Uint64), Force: force}
	defer operator.Close()
	operator.SetRestore(order, func(error) {})
	operator.Watch(func(state registry.State) { order = state.Restore })
	c.Until(20*time.Second, func() bool { return order.Done })
	if order.Failed != fails || !strings.Contains(order.Outcome, outcome) {
		c.t.Fatalf("got %+v, want %q", order, outcome)
	}
}

// expectFrozen checks that nothing is written, even when a broker asks for it.
func (c *cluster) expectFrozen(via *broker) {
	c.t.Helper()
	head := c.store.Backup().Head
	c.expect(c.beginCreate(via, "frozen", 1, 1)(), kerr.RequestTimedOut.Code)
	if c.store.Backup().Head != head || c.logged("metadata is frozen") == 0 || via.fatal != nil {
		c.t.Fatalf("the registry was written to, or nobody said why not; fatal: %v", via.fatal)
	}
}

func TestRestoreAfterAWipe(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		_, others := c.three()
		producer, before, secret := c.allocate(others[0]), others[0].View(), others[0].Secret()
		c.store.Replace(registry.MetadataLog{})
		// Neither a new broker nor a restarted one may found a cluster.
		c.launch(4)
		c.kill(others[1])
		c.launch(others[1].id)
		c.expectFrozen(others[0])
		if others[0].View() != before || others[1].View() != nil {
			t.Error("a view changed while the metadata was frozen")
		}

		c.restore(false, false, "as generation 1 (brokers: 3, topics: 1)")
		c.agree(time.Second)
		after := c.brokers[4].View()
		if after.ClusterID != before.ClusterID || string(c.brokers[4].Secret()) == string(secret) || c.allocate(others[1]) <= producer {
			t.Error("the cluster's ID changed, its secret did not, or producer IDs went back")
		}
		for i, was := range before.Topic("orders").Partitions {
			if is := after.Topic("orders").Partitions[i]; is.LeaderEpoch <= was.LeaderEpoch || was.Leader != others[1].id && is.Leader != was.Leader {
				t.Errorf("partition %d went from %+v to %+v", i, was, is)
			}
		}
	})
}

func TestNewBrokerThatWaitedForTheRegistryLetsOthersReturnFirst(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.start(1)
		old, fresh := c.brokers[1], c.launch(2)
		fresh.deaf = true
		c.Settle()
		for _, notify := range fresh.watchers {
			notify(registry.State{Err: errTimeout})
		}
		old.client.Expire()
		fresh.deaf = false
		c.store.Replace(registry.MetadataLog{})
		c.Advance(500 * time.Millisecond)
		old.client.Renew()
		c.expectFrozen(old)
		c.restore(false, false, "the copy of broker 1")
		c.agree(time.Second)
	})
}

func TestRestoreAfterARollbackTakesTheNewestCopy(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		backup, laggard := c.store.Backup(), others[0]
		c.kill(laggard)
		c.create(controller, "newer", 1, 2)
		// The lock goes to the one broker that cannot tell from its own copy.
		controller.client.Expire()
		others[1].client.Expire()
		c.store.Replace(backup)
		c.launch(laggard.id)
		c.Advance(time.Second)
		controller.client.Renew()
		others[1].client.Renew()
		c.expectFrozen(controller)
		c.restore(false, false, "topics: 2")
		c.agree(time.Second)
		if laggard.View().Topic("newer") == nil {
			t.Error("the newer topic was lost")
		}
	})
}

func TestRestoreNeedsEveryBrokerOrForce(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		c.restore(false, false, "nothing to restore")
		c.kill(others[0])
		c.Advance(time.Second)
		c.store.Replace(registry.MetadataLog{})
		c.restore(false, true, "did not answer")
		if c.store.Backup().Head != nil {
			t.Fatal("a refused restore wrote")
		}
		c.restore(true, false, "were not heard")
		c.create(controller, "after", 1, 2)
		c.start(others[0].id)
	})
}

func TestRestoreOfADamagedLog(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, _ := c.three()
		log := c.store.Backup()
		log.Deltas = log.Deltas[:len(log.Deltas)-1]
		c.store.Replace(log)
		c.expectFrozen(controller)
		c.restore(false, false, "topics: 1")
		c.create(controller, "after", 1, 3)
	})
}

func TestBrokerReturningFromALostHistoryFreezesTheMetadata(t *testing.T) {
	for name, commits := range map[string]int{"it is ahead": 0, "the log has passed it": 20, "the log was trimmed": 520} {
		t.Run(name, func(t *testing.T) {
			explore(t, func(t *testing.T, c *cluster) {
				controller, others := c.three()
				backup, witness := c.store.Backup(), others[0]
				c.kill(others[1])
				c.Until(time.Second, replaced(witness, others[1]))
				for range 10 {
					c.allocate(witness)
				}
				c.kill(controller)
				c.kill(witness)
				c.Advance(time.Second)
				c.store.Replace(backup)
				survivor := others[1]
				c.start(survivor.id)
				for i := range commits {
					c.create(survivor, "t"+strings.Repeat("x", i%200)+strings.Repeat("y", i/200), 1, 1)
				}
				c.kill(survivor)
				c.start(survivor.id)
				c.launch(witness.id)
				c.Advance(time.Second)
				c.expectFrozen(survivor)
				if witness.View() != nil {
					t.Error("the broker took the other history")
				}
			})
		})
	}
}

func TestLoneBrokerBecomesTheFirstNodeOfACluster(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.lone = true
		c.start(1)
		b, embedded := c.brokers[1], c.store
		c.create(b, "orders", 1, 1)
		c.stop(b)

		c.lone, c.store = false, local.NewMemory()
		c.launch(1)
		c.Advance(5 * time.Second)
		c.restore(false, false, "the copy of broker 1")
		c.start(2, 3)
		if c.brokers[3].View().Topic("orders").Partitions[0].Leader != 1 || c.logged("last_stop=clean") != 1 {
			t.Error("the topic did not come along, or the clean stop was forgotten")
		}

		for id := range messages.NodeID(3) {
			c.kill(c.brokers[id+1])
		}
		c.lone, c.store = true, embedded
		c.expectFatal(c.launch(1), "start the broker with --consul")
	})
}

func TestLoneBrokerRebuildsItsRegistryUnasked(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.lone = true
		c.start(1)
		b := c.brokers[1]
		c.create(b, "orders", 1, 1)
		c.stop(b)
		c.store = local.NewMemory()
		c.start(1)
		if b.View().Topic("orders") == nil {
			t.Error("the topic was lost")
		}

		c.kill(b)
		b.disk.Wipe()
		c.store = local.NewMemory()
		c.expectFatal(c.launch(1), "from a backup")
	})
}

func TestOperatorGetsTheOutcome(t *testing.T) {
	for _, failed := range []bool{false, true} {
		store := local.NewMemory()
		broker := store.Connect()
		broker.Watch(func(state registry.State) {
			if order := state.Restore; order.Pending() && order.Force {
				order.Done, order.Failed, order.Outcome = true, failed, "the outcome"
				broker.SetRestore(order, func(error) {})
			}
		})
		outcome, err := controller.Restore(t.Context(), store.Connect(), registry.RestoreOrder{Force: true})
		if failed && (err == nil || err.Error() != "the outcome") || !failed && (err != nil || outcome != "the outcome") {
			t.Errorf("failed %v: got %q, %v", failed, outcome, err)
		}
	}
}

func TestOrderThatNobodyHearsIsTakenBack(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	operator := local.NewMemory().Connect()
	if _, err := controller.Restore(ctx, operator, registry.RestoreOrder{Force: true}); err == nil {
		t.Error("no error")
	}
	operator.Watch(func(state registry.State) {
		if state.Restore.Pending() {
			t.Error("the order stands")
		}
	})
}

func TestRestoreAfterAnEmptyBrokerFoundedAnotherCluster(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		before := controller.View()
		// One broker is down, and two run but are out of the registry when it is wiped.
		c.kill(others[0])
		controller.client.Expire()
		others[1].client.Expire()
		c.Advance(sessionLife)
		c.store.Replace(registry.MetadataLog{})
		founder := c.launch(4)
		c.Until(5*time.Second, func() bool { return founder.View() != nil })
		c.create(founder, "orders", 1, 1)

		controller.client.Renew()
		others[1].client.Renew()
		c.expectFatal(c.launch(others[0].id), "Nothing was deleted")
		c.kill(others[0])
		c.Advance(5 * time.Second)
		if v := controller.View(); v.ClusterID != before.ClusterID || v.Removals.Len() > 0 || controller.fatal != nil {
			t.Fatalf("a running broker took in the other cluster, or stopped: %v", controller.fatal)
		}

		c.kill(founder)
		c.Advance(sessionLife)
		c.store.Replace(registry.MetadataLog{})
		c.launch(others[0].id)
		c.Advance(time.Second)
		c.restore(false, false, "(brokers: 3, topics: 1)")
		c.newFolder(4)
		c.start(4)
		for id, b := range c.brokers {
			if v := b.View(); v.Topic("orders").ID != before.Topic("orders").ID || v.Removals.Len() > 0 {
				t.Errorf("broker %d has the wrong topic, or an order to delete", id)
			}
		}
	})
}
