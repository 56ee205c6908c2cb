package controller_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// beginCreate asks for a topic, and gives a function that waits for the code.
func (c *cluster) beginCreate(via *broker, name string, partitions int32, replicas int16) (wait func() messages.Code) {
	request, topic := kmsg.NewPtrCreateTopicsRequest(), kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, partitions, replicas
	request.Version, request.Topics = 7, append(request.Topics, topic)
	var codes []messages.Code
	via.Admin(request, 10*time.Second, func(response kmsg.Response, code messages.Code) {
		if created, ok := response.(*kmsg.CreateTopicsResponse); ok {
			code = created.Topics[0].ErrorCode
		}
		if code == 0 && via.View().Topic(name) == nil {
			c.t.Errorf("topic %s was reported made before the view showed it", name)
		}
		codes = append(codes, code)
		if len(codes) > 1 {
			c.t.Error("a request was answered twice")
		}
	})
	return func() messages.Code {
		c.t.Helper()
		c.Until(11*time.Second, func() bool { return len(codes) > 0 })
		return codes[0]
	}
}

func (c *cluster) create(via *broker, name string, partitions int32, replicas int16) {
	c.t.Helper()
	c.expect(c.beginCreate(via, name, partitions, replicas)(), 0)
}

func (c *cluster) expect(got, want messages.Code) {
	c.t.Helper()
	if got != want {
		c.t.Fatalf("got %s, want %s", messages.CodeName(got), messages.CodeName(want))
	}
}

func (c *cluster) allocate(via *broker) (first int64) {
	c.t.Helper()
	done := false
	via.AllocateProducerIDs(func(id int64, _ int32, code messages.Code) {
		c.expect(code, 0)
		first, done = id, true
	})
	c.Until(11*time.Second, func() bool { return done })
	return first
}

func TestLoneBrokerStartsWithOneCommitAndThenSleeps(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.lone = true
		b := c.launch(1)
		c.agree(2 * latency)
		if c.appends != 1 || b.clusterID != b.View().ClusterID || len(b.Secret()) < 32 {
			t.Errorf("%d commits, stamp %q, secret of %d bytes", c.appends, b.clusterID, len(b.Secret()))
		}
		c.create(b, "orders", 2, 1)
		c.Advance(2 * time.Second)
		timers := b.timers
		c.Advance(time.Hour)
		if b.timers != timers {
			t.Errorf("an idle broker set %d timers", b.timers-timers)
		}
	})
}

func TestLoneBrokerLeadsAgainAtOnceAfterACrash(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.lone = true
		c.start(1)
		b := c.brokers[1]
		c.create(b, "orders", 1, 1)
		before := b.View().Topic("orders").Partitions[0]
		c.kill(b)
		c.launch(1)
		c.Until(30*time.Millisecond, func() bool { return b.View() != nil && b.View().Topic("orders").Partitions[0].Leader == 1 })
		if after := b.View().Topic("orders").Partitions[0]; after.LeaderEpoch <= before.LeaderEpoch || c.logged("last_stop=unclean") != 1 {
			t.Errorf("before %+v, after %+v", before, after)
		}
	})
}

func TestBrokersFormAClusterWithoutWaitingForATick(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.launch(3)
		c.launch(1)
		c.launch(2)
		c.agree(50 * time.Millisecond)
		_, others := c.roles()
		c.create(others[0], "orders", 3, 3)
		for _, b := range c.brokers {
			if b.View().Topic("orders") == nil {
				t.Errorf("broker %d lacked the topic when its creation was answered", b.id)
			}
		}
		appends := c.appends
		c.Advance(10 * time.Second)
		if c.appends != appends || c.logged("level=WARN")+c.logged("level=ERROR") > 0 {
			t.Errorf("a quiet cluster made %d commits, or complained", c.appends-appends)
		}
	})
}

func TestAStalledBrokerDelaysAnAdminAnswerOnlyBriefly(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		controller, others := c.roles()
		c.pause(others[0])
		began := c.Now()
		c.create(controller, "orders", 1, 3)
		if c.Now().Sub(began) > 1100*time.Millisecond {
			t.Errorf("it took %v", c.Now().Sub(began))
		}
	})
}

func TestManyReportsTakeFewCommits(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		_, others := c.roles()
		b := others[0]
		c.create(b, "orders", 600, 3)
		view, appends, open := b.View(), c.appends, 0
		topic, self := view.Topic("orders"), messages.Follower{Node: b.id, BrokerEpoch: view.BrokerEpoch}
		for i, p := range topic.Partitions {
			if p.Leader != b.id {
				continue
			}
			open++
			id := messages.PartitionID{Topic: topic.ID, Index: int32(i)}
			b.Report(peer.ReplicaReport{Partition: id, From: self, ISR: []messages.Follower{self}, PartitionEpoch: p.Epoch}, func(code messages.Code) {
				open--
				if code != 0 || len(b.View().Partition(id).ISR) != 1 {
					t.Errorf("%s, with the partition at %+v", messages.CodeName(code), b.View().Partition(id))
				}
			})
		}
		if open != 200 {
			t.Fatalf("the broker leads %d partitions", open)
		}
		c.Until(time.Second, func() bool { return open == 0 })
		if c.appends-appends > 2 {
			t.Errorf("%d commits", c.appends-appends)
		}
	})
}

func TestAWriteWithAnUnknownOutcomeTakesEffectOnce(t *testing.T) {
	errLost := errors.New("lost")
	for name, fault := range map[string]func(c *cluster, write func(func(error)), reply func(error)){
		"request lost": func(_ *cluster, _ func(func(error)), reply func(error)) { reply(errLost) },
		"answer lost":  func(_ *cluster, write func(func(error)), reply func(error)) { write(func(error) { reply(errLost) }) },
		"request late": func(c *cluster, write func(func(error)), reply func(error)) {
			reply(errLost)
			c.AfterFunc(50*time.Millisecond, func() { write(func(error) {}) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			explore(t, func(t *testing.T, c *cluster) {
				c.start(1, 2)
				before := c.store.Backup().Head.Position
				c.onAppend = func(_ registry.Commit, write func(func(error)), reply func(error)) {
					c.onAppend = nil
					fault(c, write, reply)
				}
				c.create(c.brokers[2], "orders", 1, 2)
				c.Advance(time.Second)
				if after := c.store.Backup().Head.Position; after.Sequence != before.Sequence+1 {
					t.Errorf("the log went from %d to %d", before.Sequence, after.Sequence)
				}
			})
		})
	}
}

// Brokers read a change from the registry if no push brings it, so they can be ahead
// of the controller that wrote it.
func TestAWriteWhoseAnswerIsLateDoesNotFreezeTheMetadata(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2)
		var answer func()
		c.readDelay = 300 * time.Millisecond
		c.onAppend = func(_ registry.Commit, write func(func(error)), reply func(error)) {
			c.onAppend = nil
			write(func(err error) { answer = func() { reply(err) } })
		}
		c.beginCreate(c.brokers[2], "orders", 1, 2)
		c.Until(5*time.Second, func() bool { return c.logged("reads them from the registry") > 0 })
		// The next ping shows a broker ahead, and the answer comes while the controller checks that.
		c.Advance(c.readDelay - latency)
		answer()
		c.Advance(2 * time.Second)
		if c.logged(controller.FrozenMessage) > 0 {
			t.Fatal("the metadata is frozen, though the registry has lost nothing")
		}
		c.create(c.brokers[2], "later", 1, 2)
	})
}

func TestARepeatedAdminRequestGetsTheFirstAnswer(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.start(1, 2)
		_, others := c.roles()
		c.cut = func(_, _ messages.NodeID, message peer.Message) bool {
			if d, ok := message.(*peer.Decision); ok && d.Body != nil {
				c.cut = nil
				return true
			}
			return false
		}
		c.create(others[0], "orders", 1, 2)
		c.expect(c.beginCreate(others[0], "orders", 1, 2)(), kerr.TopicAlreadyExists.Code)
	})
}

func TestARequestFollowsTheController(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		controller, others := c.roles()
		first := c.allocate(controller)
		c.pause(controller)
		c.create(others[0], "orders", 1, 2)
		if next := c.allocate(others[1]); next <= first {
			t.Errorf("producer IDs went from %d to %d", first, next)
		}
	})
}

func TestRequestsThatAreNotTheControllers(t *testing.T) {
	explore(t, func(_ *testing.T, c *cluster) {
		c.start(1)
		for message, want := range map[peer.Message]*kerr.Error{
			&peer.AdminRequest{ID: messages.UUID{1}, Key: 999}:                   kerr.UnsupportedVersion,
			&peer.AdminRequest{ID: messages.UUID{2}, Key: 19, Version: 99}:       kerr.UnsupportedVersion,
			&peer.AdminRequest{ID: messages.UUID{3}, Key: 19, Body: []byte{0x7}}: kerr.InvalidRequest,
			&peer.AdminRequest{ID: messages.UUID{4}, Key: 18}:                    kerr.UnsupportedVersion,
			&peer.Pong{}: kerr.InvalidRequest,
		} {
			var decision *peer.Decision
			c.brokers[1].ServePeer(message, func(m peer.Message) { decision, _ = m.(*peer.Decision) })
			c.Until(0, func() bool { return decision != nil })
			c.expect(decision.Code, want.Code)
		}
	})
}

func TestSnapshotsTrimTheLogAndCatchBrokersUp(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		controller, others := c.roles()
		c.stop(others[0])
		var last int64
		for range 520 {
			last = c.allocate(controller)
		}
		if n := len(c.store.Backup().Deltas); n > 50 {
			t.Errorf("the registry holds %d deltas", n)
		}
		// The next controller knows no more of the past than the registry does.
		c.stop(controller)
		c.start(others[0].id)
		if next := c.allocate(others[0]); next <= last {
			t.Errorf("producer IDs went from %d to %d", last, next)
		}
	})
}

func TestPanicsLoseNoRequestAndMoveNoLeader(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		for i := range 12 {
			wait := c.beginCreate(c.brokers[messages.NodeID(1+i%3)], "t"+strconv.Itoa(i), 3, 3)
			c.Advance(time.Duration(i/3) * latency)
			c.brokers[messages.NodeID(1+c.Runtime().Uint64()%3)].stage.Actors()[i%2].Do(func() { panic("injected") })
			if code := wait(); code != 0 && code != kerr.RequestTimedOut.Code && code != kerr.TopicAlreadyExists.Code {
				t.Fatal(messages.CodeName(code))
			}
			c.Advance(time.Second)
		}
		c.create(c.brokers[1], "last", 1, 3)
		c.agree(time.Second)
		if c.logged("fenced a broker") > 0 {
			t.Error("a broker was fenced")
		}
	})
}

func TestABrokerCutOffFromTheRegistryFindsTheControllerByItsPings(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, _ := c.three()
		controller.deaf = true
		for _, notify := range controller.watchers {
			notify(registry.State{Err: errTimeout})
		}
		controller.client.Expire()
		began := c.Now()
		c.create(controller, "more", 1, 3)
		if c.Now().Sub(began) > time.Second {
			t.Errorf("it took %v", c.Now().Sub(began))
		}
		c.expectFenced(0)
	})
}
