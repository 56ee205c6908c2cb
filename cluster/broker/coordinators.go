package broker

import (
	"cmp"
	"strconv"

	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// coordinatorActors has a constructor for each of [coordination.Kinds].
var coordinatorActors = map[*coordination.Kind]func(*Broker, coordination.Placement) stage.Actor{
	coordination.Groups: func(n *Broker, placement coordination.Placement) stage.Actor {
		return group.New(group.Config{Placement: placement, Memory: &n.groupMemory})
	},
	coordination.Transactions: func(n *Broker, placement coordination.Placement) stage.Actor {
		return txn.New(txn.Config{Placement: placement, NewProducerID: n.gateway.NewProducerID, WriteMarkers: n.txnRouter.WriteMarkers})
	},
}

func (n *Broker) newCoordinator(placement coordination.Placement) stage.Actor {
	return coordinatorActors[placement.Kind](n, placement)
}

func (s seat) compare(t seat) int {
	return cmp.Or(cmp.Compare(s.topic, t.topic), cmp.Compare(s.index, t.index))
}

// updateCoordinators keeps one coordinator on each internal partition that this
// broker leads, and a new one for each leader epoch. deleted says that a topic has gone.
func (n *Broker) updateCoordinators(view *metadata.View, deleted bool) {
	for _, s := range n.routes.coordinators.keys(seat.compare) {
		c := n.routes.coordinators.get(s)
		if want, ok := n.wanted(view, s); !ok || want.replica != c.replica || want.epoch != c.epoch {
			n.routes.coordinators.remove(s)
			c.ref.Stop(nil)
		} else if deleted && coordination.KindOf(s.topic).WatchesTopics {
			c.ref.Send(coordination.TopicsDeleted{})
		}
	}
	for _, kind := range coordination.Kinds {
		for _, index := range kind.LedPartitions(view) {
			s := seat{kind.Topic, index}
			if want, ok := n.wanted(view, s); ok && n.routes.coordinators.get(s).ref == nil {
				placement := coordination.Placement{Kind: kind, Partition: index, LeaderEpoch: want.epoch, Replica: want.replica.Ref, View: n.acting.Load}
				want.ref = n.stage.Spawn(kind.Name+" "+strconv.Itoa(int(index)), func() stage.Actor { return n.newCoordinator(placement) })
				n.routes.coordinators.set(s, want)
			}
		}
	}
}

// wanted describes the coordinator that a seat should have on this broker, if any.
func (n *Broker) wanted(view *metadata.View, s seat) (coordinator, bool) {
	topic := view.Topic(s.topic)
	p := topic.Partition(s.index)
	if p == nil || p.Leader != view.Self {
		return coordinator{}, false
	}
	replica := n.routes.replicas.get(messages.PartitionID{Topic: topic.ID, Index: s.index})
	return coordinator{replica: replica, epoch: p.LeaderEpoch}, replica != nil
}
