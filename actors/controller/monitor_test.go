package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// takeovers counts the terms that began after the cluster's first.
func (c *cluster) takeovers() int { return c.logged("this broker is now the controller") - 1 }

func (c *cluster) expectTakeovers(want int) {
	c.t.Helper()
	if got := c.takeovers(); got != want {
		c.t.Errorf("the controller changed %d times, not %d", got, want)
	}
}

// expectCalm checks that the controller stays, once the cluster has had time to settle.
func (c *cluster) expectCalm() {
	c.t.Helper()
	c.Advance(15 * time.Second)
	settled := c.takeovers()
	c.Advance(time.Minute)
	c.expectTakeovers(settled)
}

// loseRegistry is a deleted token, or an agent that is cut off: the session lives on.
func (b *broker) loseRegistry() {
	b.deaf = true
	for _, notify := range b.watchers {
		notify(registry.State{Err: errTimeout})
	}
}

func TestIsolatedControllerIsEvicted(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		c.cut = func(from, to messages.NodeID, _ peer.Message) bool {
			return from == controller.id || to == controller.id
		}
		c.Until(2100*time.Millisecond, replaced(others[0], controller))
		c.expectCalm()
		c.cut = nil
		c.agree(time.Second)
		c.expectFenced(1)
	})
}

func TestIsolatedControllerGivesWayIfNobodyEvictsIt(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		c.cut = func(from, _ messages.NodeID, message peer.Message) bool {
			_, ping := message.(*peer.Ping)
			return ping && from == controller.id
		}
		c.Until(3500*time.Millisecond, func() bool { return others[0].View().Controller != controller.id })
		c.expectCalm()
		if c.logged("gives up the controller lock") != 1 {
			t.Error("the controller did not say why it gave way")
		}
		c.expectFenced(0)
	})
}

func TestControllerWithoutTheRegistryLosesTheLockAndNoPartition(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		controller.loseRegistry()
		c.Until(4100*time.Millisecond, func() bool { return others[0].View().Controller != controller.id })
		c.expectCalm()
		c.expectFenced(0)
	})
}

func TestLastBrokerStandingEvictsTheController(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		controller, others := c.three()
		c.Advance(time.Second)
		c.pause(controller)
		c.kill(others[0])
		c.Until(4500*time.Millisecond, func() bool { return replaced(others[1], controller)() && replaced(others[1], others[0])() })
	})
}

func TestOneOfTwoBrokersReplacesAKilledController(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.start(1, 2)
		c.create(c.brokers[1], "orders", 2, 2)
		controller, others := c.roles()
		c.kill(controller)
		c.Until(300*time.Millisecond, replaced(others[0], controller))
	})
}

func TestNodeIDOfADeadBrokerIsFreed(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		_, others := c.three()
		c.kill(others[0])
		c.Advance(600 * time.Millisecond)
		c.newFolder(others[0].id)
		c.start(others[0].id)
	})
}

func TestOneWayCutStartsNoDuel(t *testing.T) {
	// Each case says whose calls are lost. Broker 0 is the controller, and 1 another.
	for _, test := range []struct {
		brokers int
		lost    [][2]int
		refused bool
		most    int
	}{
		{brokers: 3, lost: [][2]int{{1, 0}}},
		{brokers: 3, lost: [][2]int{{0, 1}}},
		{brokers: 3, lost: [][2]int{{0, 1}, {1, 0}}},
		{brokers: 3, lost: [][2]int{{0, 1}, {1, 2}, {2, 0}}},
		{brokers: 3, lost: [][2]int{{0, 1}, {1, 0}}, refused: true, most: 2},
		{brokers: 3, lost: [][2]int{{1, 0}, {2, 0}}, most: 1},
		{brokers: 2, lost: [][2]int{{1, 0}}, most: 2},
		{brokers: 2, lost: [][2]int{{1, 0}}, refused: true, most: 2},
		{brokers: 5, lost: [][2]int{{1, 0}, {2, 0}, {1, 3}, {2, 3}, {1, 4}, {2, 4}, {0, 1}, {0, 2}, {3, 1}, {3, 2}, {4, 1}, {4, 2}}},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			explore(t, func(t *testing.T, c *cluster) {
				c.start([]messages.NodeID{1, 2, 3, 4, 5}[:test.brokers]...)
				c.Advance(time.Second)
				controller, others := c.roles()
				brokers := append([]*broker{controller}, others...)
				lost := func(from, to messages.NodeID) bool {
					return slices.ContainsFunc(test.lost, func(l [2]int) bool { return brokers[l[0]].id == from && brokers[l[1]].id == to })
				}
				c.dial = func(from, to messages.NodeID) error {
					switch {
					case !lost(from, to):
						return nil
					case test.refused:
						return peer.ErrRefused
					}
					return errTimeout
				}
				c.expectCalm()
				if c.takeovers() > test.most {
					t.Errorf("the controller changed %d times", c.takeovers())
				}
			})
		})
	}
}
