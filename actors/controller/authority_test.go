package controller_test

import (
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

// send gives a broker a peer message as if from someone who knows the secret, and waits for the answer.
func (c *cluster) send(b *broker, message messages.PeerMessage) (answer messages.PeerMessage) {
	answered := false
	b.ServePeer(message, func(m messages.PeerMessage) { answer, answered = m, true })
	c.Until(5*time.Second, func() bool { return answered })
	return answer
}

func TestABrokerObeysOnlyWhatItsOwnRegistryShows(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		_, others := c.three()
		b, stranger := others[0], messages.UUID{9}
		view := b.View()
		deletion := &messages.Delta{Sequence: view.Position.Sequence + 1, Previous: view.Position.Hash, DeletedTopics: []messages.UUID{view.Topic("orders").ID}}
		restore := &messages.Delta{Generation: 1, Sequence: deletion.Sequence, Previous: deletion.Previous, DeletedTopics: deletion.DeletedTopics}
		restored, err := view.Apply(restore)
		if err != nil {
			t.Fatal(err)
		}
		for _, outage := range []error{nil, errTimeout} {
			for _, notify := range b.watchers {
				if outage != nil {
					notify(messages.RegistryState{Err: outage})
				}
			}
			if c.send(b, &messages.Ping{ClusterID: view.ClusterID, Controller: view.Controller, From: stranger}) != nil {
				t.Error("a stranger's ping was answered")
			}
			c.send(b, &messages.Push{ClusterID: view.ClusterID, From: stranger, Deltas: [][]byte{deletion.Encode()}})
			// The first release's controllers do not name themselves.
			c.send(b, &messages.Push{ClusterID: view.ClusterID, Snapshot: restored.Encode()})
			if b.View().Topic("orders") == nil {
				t.Fatalf("the topic was deleted; registry: %v", outage)
			}
		}
	})
}

func TestTheFeatureLevelRisesOnceEveryBrokerSupportsIt(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		// Broker 2 speaks as the first release does.
		old := true
		c.cut = func(from, _ messages.NodeID, message messages.PeerMessage) bool {
			if pong, ok := message.(*messages.Pong); ok && from == 2 && old {
				pong.Level = 0
				if pong.Application != nil {
					pong.Application.Level = 0
				}
			}
			return false
		}
		first := &messages.Delta{Sequence: 1, ClusterID: "c", Brokers: []*messages.Broker{{ID: 2, Fenced: true}}}
		image, err := messages.EmptyImage().Apply(first)
		if err != nil {
			t.Fatal(err)
		}
		c.store.Replace(messages.MetadataLog{Head: &messages.Head{ClusterID: "c", Secret: []byte("s"), Position: image.Position}, Snapshot: image.Encode()})
		expectLevel := func(want messages.FeatureLevel) {
			t.Helper()
			c.Advance(time.Second)
			if got := c.brokers[1].View().Level.OrFirst(); got != want {
				t.Fatalf("the level is %d, want %d", got, want)
			}
		}
		c.start(1)
		expectLevel(messages.FirstLevel)
		c.start(2)
		expectLevel(messages.FirstLevel)

		c.kill(c.brokers[2])
		old = false
		c.start(2)
		expectLevel(messages.SupportedLevel)

		c.kill(c.brokers[2])
		old = true
		b := c.launch(2)
		if c.Advance(5 * time.Second); b.View() != nil || c.logged("supports_feature_level=1") == 0 {
			t.Error("a broker below the level was registered, or nobody said why not")
		}
	})
}
