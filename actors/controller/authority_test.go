package controller_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// send gives a broker a peer message as if from someone who knows the secret, and waits for the answer.
func (c *cluster) send(b *broker, message peer.Message) (answer peer.Message) {
	answered := false
	b.ServePeer(message, func(m peer.Message) { answer, answered = m, true })
	c.Until(5*time.Second, func() bool { return answered })
	return answer
}

func TestABrokerObeysOnlyWhatItsOwnRegistryShows(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		_, others := c.three()
		b, stranger := others[0], messages.UUID{9}
		view := b.View()
		deletion := &metadata.Delta{Sequence: view.Position.Sequence + 1, Previous: view.Position.Hash, DeletedTopics: []messages.UUID{view.Topic("orders").ID}}
		restore := &metadata.Delta{Generation: 1, Sequence: deletion.Sequence, Previous: deletion.Previous, DeletedTopics: deletion.DeletedTopics}
		restored, err := view.Apply(restore)
		if err != nil {
			t.Fatal(err)
		}
		for _, outage := range []error{nil, errTimeout} {
			for _, notify := range b.watchers {
				if outage != nil {
					notify(registry.State{Err: outage})
				}
			}
			if c.send(b, &peer.Ping{ClusterID: view.ClusterID, Controller: view.Controller, From: stranger}) != nil {
				t.Error("a stranger's ping was answered")
			}
			c.send(b, &peer.Push{ClusterID: view.ClusterID, From: stranger, Deltas: [][]byte{deletion.Encode()}})
			c.send(b, &peer.Push{ClusterID: view.ClusterID, Deltas: [][]byte{deletion.Encode()}})
			c.send(b, &peer.Push{ClusterID: view.ClusterID, From: view.Broker(view.Controller).Incarnation, Snapshot: restored.Encode()})
			if b.View().Topic("orders") == nil {
				t.Fatalf("the topic was deleted; registry: %v", outage)
			}
		}
	})
}

func TestABrokerOnACopyOfTheRegistryIsNotRegistered(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, _ := c.three()
		// The copy shows the live controller as the holder of its lock.
		live := c.store
		c.store = local.NewMemory()
		c.store.Replace(live.Backup())
		holder := c.store.Connect()
		holder.Join(registry.Member{Node: controller.id, Incarnation: controller.View().Incarnation, PeerAddress: strconv.Itoa(int(controller.id))})
		holder.Lock(func(error) {})
		drill := c.launch(4)
		c.store = live
		c.Advance(5 * time.Second)
		if drill.View() != nil || controller.View().Broker(4) != nil {
			t.Error("the drill's broker has joined")
		}
	})
}

func TestASnapshotFromEarlierInTheLastRunHasLostData(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.three()
		last, path := c.brokers[3], "/data/cluster.metadata"
		snapshot, err := vfs.ReadFile(last.disk.Mount(), path)
		for id := range messages.NodeID(3) {
			c.stop(c.brokers[id+1])
			c.Advance(time.Second)
		}
		whole, readErr := vfs.ReadFile(last.disk.Mount(), path)
		if err := errors.Join(err, readErr, vfs.ReplaceFile(last.disk.Mount(), path, snapshot)); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			last.cleanEpoch = -1
			c.start(3)
			if p := last.View().Topic("orders").Partitions[0]; !p.AwaitsOperator() || !p.HasLost(3) {
				t.Fatalf("the snapshot may lead: %+v", p)
			}
			c.kill(last)
			if err := vfs.ReplaceFile(last.disk.Mount(), path, snapshot); err != nil {
				t.Fatal(err)
			}
			last.runs = last.runs[:1]
		}
		if err := vfs.ReplaceFile(last.disk.Mount(), path, whole); err != nil {
			t.Fatal(err)
		}
		c.start(3)
		if last.View().Topic("orders").Partitions[0].HasLost(3) {
			t.Error("the real folder did not end the loss")
		}
	})
}

func TestAPushThatTheNextRunAnswersDoesNotMakeItsFolderOld(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		controller, others := c.three()
		b := others[0]
		// The controller hears nothing of the restart but the answers to its pushes.
		c.cut = func(from, _ messages.NodeID, message peer.Message) bool {
			_, pushed := message.(*peer.Pushed)
			return from == b.id && !pushed
		}
		c.kill(b)
		c.launch(b.id)
		c.allocate(controller)
		c.Advance(100 * time.Millisecond)
		c.stop(others[1])
		c.cut = nil
		c.agree(5 * time.Second)
		if c.logged("without the data folder") > 0 {
			t.Error("a crash was taken for an old folder")
		}
	})
}

func TestTheFeatureLevelRisesOnceEveryBrokerSupportsIt(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		// Broker 2 speaks as the first release does.
		old := true
		c.cut = func(from, _ messages.NodeID, message peer.Message) bool {
			if pong, ok := message.(*peer.Pong); ok && from == 2 && old {
				pong.Level = 0
				if pong.Application != nil {
					pong.Application.Level = 0
				}
			}
			return false
		}
		first := &metadata.Delta{Sequence: 1, ClusterID: "c", Brokers: []*metadata.Broker{{ID: 2, Fenced: true}}}
		image, err := metadata.EmptyImage().Apply(first)
		if err != nil {
			t.Fatal(err)
		}
		c.store.Replace(registry.MetadataLog{Head: &registry.Head{ClusterID: "c", Secret: []byte("s"), Position: image.Position}, Snapshot: image.Encode()})
		expectLevel := func(want metadata.FeatureLevel) {
			t.Helper()
			c.Advance(time.Second)
			if got := c.brokers[1].View().Level.OrFirst(); got != want {
				t.Fatalf("the level is %d, want %d", got, want)
			}
		}
		c.start(1)
		expectLevel(metadata.FirstLevel)
		c.start(2)
		expectLevel(metadata.FirstLevel)

		c.kill(c.brokers[2])
		old = false
		c.start(2)
		expectLevel(metadata.SupportedLevel)

		c.kill(c.brokers[2])
		old = true
		b := c.launch(2)
		c.Advance(5 * time.Second)
		if b.View() != nil || c.logged("supports_feature_level=1") == 0 {
			t.Error("a broker below the level was registered, or nobody said why not")
		}
	})
}
