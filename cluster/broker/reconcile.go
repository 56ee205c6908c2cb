package broker

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// takeView brings the broker's actors into line with new metadata. It runs on the
// metadata actor.
func (n *Broker) takeView(view *metadata.View) {
	before := n.shown.Load()
	if n.reconcile(before, view) && before == nil && n.config.OnReady != nil {
		<-n.started
		n.config.OnReady()
	}
}

func (n *Broker) reconcile(before, view *metadata.View) (running bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopping != nil {
		return false
	}
	n.acting.Store(view)
	if before == nil {
		before = metadata.NewView(nil, view.Self, messages.UUID{}, view.Settings)
	}

	// A folder's users take turns in the order of these three steps, so a topic that
	// is made again under its old name finds the folder gone.
	for old, topic := range view.ChangedTopics(before.Image) {
		n.retireReplicas(old, topic, view)
	}
	n.startRemovals(view)
	deleted := false
	for old, topic := range view.ChangedTopics(before.Image) {
		n.updateReplicas(old, topic, view)
		n.ledger.countChanges(old, topic, view.Self)
		deleted = deleted || topic == nil
	}

	if view.Settings != before.Settings || !slices.Equal(view.Brokers, before.Brokers) {
		n.tellReplicas(view)
		n.fetchers.tellMoved(before, view)
	}
	n.updateCoordinators(view, deleted)
	n.recorder.Send(view)
	n.shown.Store(view)
	return true
}

func hosts(view *metadata.View, p *metadata.Partition) bool {
	return p != nil && slices.Contains(p.Replicas, view.Self)
}

// retireReplicas stops the replicas that a topic's change has taken from this broker.
func (n *Broker) retireReplicas(old, topic *metadata.Topic, view *metadata.View) {
	if old == nil {
		return
	}
	for i, p := range old.Partitions {
		if index := int32(i); hosts(view, p) && !hosts(view, topic.Partition(index)) {
			n.retire(old.Name, messages.PartitionID{Topic: old.ID, Index: index})
		}
	}
}

// updateReplicas starts the replicas that a topic's change has given to this broker,
// and wakes those that it concerns.
func (n *Broker) updateReplicas(old, topic *metadata.Topic, view *metadata.View) {
	if topic == nil {
		return
	}
	reconfigured := old == nil || n.shown.Load().TopicSettings(old.ID) != view.TopicSettings(topic.ID)
	for i, p := range topic.Partitions {
		id, was := messages.PartitionID{Topic: topic.ID, Index: int32(i)}, old.Partition(int32(i))
		switch {
		case !hosts(view, p):
		case !hosts(view, was):
			n.host(topic.Name, id)
		case reconfigured || p != was:
			if h := n.routes.replicas.get(id); h != nil {
				h.Send(view)
			}
		}
	}
}
