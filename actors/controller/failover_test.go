package controller_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// three starts three brokers that each lead a partition of "orders".
func (c *cluster) three() (controller *broker, others []*broker) {
	c.t.Helper()
	c.start(1, 2, 3)
	c.create(c.brokers[1], "orders", 3, 3)
	c.Advance(time.Duration(c.Runtime().Uint64() % uint64(time.Second)))
	return c.roles()
}

// replaced reports whether, in the witness's view, others lead all that b led.
func replaced(witness, b *broker) func() bool {
	return func() bool {
		return !slices.ContainsFunc(witness.View().Topic("orders").Partitions, func(p *metadata.Partition) bool {
			return p.Leader == b.id || p.Leader == messages.NoNode || slices.Contains(p.ISR, b.id)
		})
	}
}

func (c *cluster) expectFenced(want int) {
	c.t.Helper()
	if got := c.logged(`msg="fenced a broker`); got != want {
		c.t.Errorf("brokers were fenced %d times, not %d", got, want)
	}
	if c.logged(controller.FrozenMessage[:18]) > 0 {
		c.t.Error("the metadata was frozen")
	}
}

func TestKilledBrokerIsReplacedAtTheNextPing(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		_, others := c.three()
		c.kill(others[0])
		c.Until(270*time.Millisecond, replaced(others[1], others[0]))
		c.start(others[0].id)
		c.expectFenced(1)
	})
}

func TestKilledControllerIsReplacedAtTheNextPing(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		c.kill(controller)
		c.Until(290*time.Millisecond, replaced(others[0], controller))
		c.start(controller.id)
		c.expectFenced(1)
	})
}

func TestQuickRestartIsUnclean(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		for _, b := range []*broker{others[0], controller} {
			c.kill(b)
			c.launch(b.id)
			c.agree(100 * time.Millisecond)
			if !replaced(b, b)() {
				t.Errorf("broker %d kept its place in the ISR", b.id)
			}
		}
	})
}

func TestPausedBrokerIsFencedAndComesBack(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		_, others := c.three()
		epoch, resume := others[0].View().BrokerEpoch, c.pause(others[0])
		c.Advance(1700 * time.Millisecond)
		c.expectFenced(0)
		c.Until(600*time.Millisecond, replaced(others[1], others[0]))
		resume()
		c.agree(time.Second)
		if others[0].View().BrokerEpoch != epoch {
			t.Error("the broker was registered again")
		}
		c.expectFenced(1)
	})
}

func TestPausedControllerWakesToNoPower(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		resume := c.pause(controller)
		wait := c.beginCreate(controller, "late", 1, 2)
		c.Until(2050*time.Millisecond, replaced(others[0], controller))
		c.Advance(3 * time.Second)
		resume()
		c.expect(wait(), 0)
		c.agree(time.Second)
		if controller.View().Controller == controller.id {
			t.Error("the woken controller took over again")
		}
		c.expectFenced(1)
	})
}

func TestStarvedControllerBlamesNobody(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		for range 5 {
			// The whole machine stalls, the registry too.
			resumes := []func(){c.pause(controller), c.pause(others[0]), c.pause(others[1])}
			c.Advance(1990 * time.Millisecond)
			resumes[0]()
			c.Advance(5 * time.Millisecond)
			resumes[1]()
			resumes[2]()
			c.Advance(300 * time.Millisecond)
		}
		c.expectFenced(0)
	})
}

func TestBrokerCutOffFromItsPeersLearnsThatItIsFenced(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		victim := others[0]
		c.cut = func(from, to messages.NodeID, _ peer.Message) bool {
			return from == victim.id || to == victim.id
		}
		c.Until(3*time.Second, replaced(controller, victim))
		c.Until(time.Second, replaced(victim, victim))
		c.Advance(30 * time.Second)
		c.cut = nil
		c.agree(time.Second)
		c.expectTakeovers(0)
		c.expectFenced(1)
	})
}

func TestLastBrokerStandingFencesTheOthers(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		c.kill(others[0])
		c.pause(others[1])
		c.Until(2800*time.Millisecond, func() bool { return replaced(controller, others[0])() && replaced(controller, others[1])() })
		c.expectFenced(2)
	})
}

func TestLosingTheRegistryMovesNoLeader(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		before := controller.View().Topic("orders")
		for _, b := range c.brokers {
			b.client.Expire()
		}
		c.Advance(30 * time.Second)
		// The former controller still answers, whatever the registry says of it.
		others[0].client.Renew()
		c.Advance(10 * time.Second)
		c.create(controller, "more", 1, 3)
		if controller.View().Topic("orders") != before {
			t.Error("the partitions changed")
		}
		c.expectFenced(0)
	})
}

func TestFormerControllerGetsItsFullTimeoutAfterAnOutage(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		for _, b := range append(others, controller) {
			b.client.Expire()
		}
		c.Advance(30 * time.Second)
		resume := c.pause(controller)
		for _, notify := range others[0].watchers {
			notify(registry.State{Err: errTimeout})
		}
		others[0].client.Renew()
		c.Advance(1500 * time.Millisecond)
		resume()
		c.agree(time.Second)
		c.expectFenced(0)
	})
}

func TestRollingRestartHandsOverFirst(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		wait, began := c.beginCreate(others[0], "during", 1, 2), c.Now()
		c.Advance(latency)
		c.stop(controller)
		if !replaced(others[0], controller)() || !replaced(others[1], controller)() {
			t.Error("the broker stopped before the others knew of its successors")
		}
		c.expect(wait(), 0)
		c.start(controller.id)
		if took := c.Now().Sub(began); took > 100*time.Millisecond || c.logged("last_stop=clean") != 1 {
			t.Errorf("the restart took %v, or was not clean", took)
		}
	})
}

func TestAllStopAtOnce(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.three()
		stopped := 0
		for id := range messages.NodeID(3) {
			b := c.brokers[id+1]
			b.Drain(func() { b.Stop(func() { b.dead = true; stopped++ }) })
		}
		c.Until(time.Second, func() bool { return stopped == 3 })
	})
}

func TestLongestLogLeadsAfterAllCrash(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.three()
		for id, logEnd := range []int64{5, 9, 7} {
			b := c.brokers[messages.NodeID(id+1)]
			b.logEnd = logEnd
			c.kill(b)
		}
		c.start(1, 2, 3)
		c.Until(time.Second, func() bool {
			return !slices.ContainsFunc(c.brokers[1].View().Topic("orders").Partitions, func(p *metadata.Partition) bool { return p.Leader != 2 })
		})
	})
}

func TestLeadershipReturnsToThePreferredReplica(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.settings.LeaderImbalanceCheckInterval = 5 * time.Second
		controller, others := c.three()
		b := others[0]
		c.stop(b)
		c.start(b.id)
		topic := b.View().Topic("orders")
		i := slices.IndexFunc(topic.Partitions, func(p *metadata.Partition) bool { return p.Replicas[0] == b.id })
		id, p := messages.PartitionID{Topic: topic.ID, Index: int32(i)}, topic.Partitions[i]
		report := peer.ReplicaReport{Partition: id, PartitionEpoch: p.Epoch}
		for _, m := range b.View().Brokers {
			report.ISR = append(report.ISR, messages.Follower{Node: m.ID, BrokerEpoch: m.Epoch})
			if m.ID == p.Leader {
				report.From = report.ISR[len(report.ISR)-1]
			}
		}
		c.brokers[p.Leader].Report(report, func(code messages.Code) { c.expect(code, 0) })
		c.Until(6*time.Second, func() bool { return controller.View().Partition(id).Leader == b.id })
	})
}

func TestBrokerThatCannotStoreDoesNotActAndIsFenced(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		b := others[0]
		b.disk.SetFault(func(op simdisk.Op, _ string) error {
			if op == simdisk.OpSync {
				return simdisk.ErrIO
			}
			return nil
		})
		c.create(controller, "more", 1, 3)
		c.Until(time.Second, replaced(controller, b))
		if b.View().Topic("more") != nil {
			t.Error("the broker acted on what it had not stored")
		}
		c.Advance(5 * time.Second)
		b.disk.SetFault(nil)
		c.agree(time.Second)
		c.expectFenced(1)
	})
}

func (c *cluster) expectFatal(b *broker, text string) {
	c.t.Helper()
	c.Until(time.Second, func() bool { return b.fatal != nil })
	if !strings.Contains(b.fatal.Error(), text) || b.View() != nil {
		c.t.Errorf("got %q, want %q", b.fatal, text)
	}
}

func TestNodeIDInUse(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.three()
		first := c.brokers[2]
		c.newFolder(2)
		second := c.launch(2)
		c.brokers[2] = first
		c.expectFatal(second, "node ID 2 is in use")
		c.kill(second)
		c.Advance(5 * time.Second)
		c.expectFenced(0)
	})
}

func TestFolderOfAnotherCluster(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, _ := c.three()
		c.newFolder(4).clusterID = "other"
		c.expectFatal(c.launch(4), "belongs to cluster other")
		c.Advance(time.Second)
		if controller.View().Broker(4) != nil {
			t.Error("it was registered")
		}
	})
}
