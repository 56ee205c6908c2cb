package broker

import (
	"cmp"
	"strconv"

	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func (s seat) compare(t seat) int {
	return cmp.Or(cmp.Compare(s.topic, t.topic), cmp.Compare(s.index, t.index))
}

// updateCoordinators keeps one coordinator on each internal partition that this
// broker leads, and a new one for each leader epoch. reshaped says that topics or
// partitions have come or gone, which groups need to hear of.
func (n *Broker) updateCoordinators(view *metadata.View, reshaped bool) {
	for _, s := range n.routes.coordinators.keys(seat.compare) {
		c := n.routes.coordinators.get(s)
		if want, ok := n.wanted(view, s); !ok || want.replica != c.replica || want.epoch != c.epoch {
			n.routes.coordinators.remove(s)
			c.ref.Stop(nil)
		} else if reshaped && s.topic == messages.OffsetsTopic {
			c.ref.Send(view)
		}
	}
	n.fillSeats(view, messages.OffsetsTopic, "group ", func(index int32, c coordinator) stage.Actor {
		return group.New(group.Config{Partition: index, LeaderEpoch: c.epoch, Replica: c.replica.Ref, View: n.acting.Load, Memory: &n.groupMemory})
	})
	n.fillSeats(view, messages.TransactionsTopic, "txn ", func(index int32, c coordinator) stage.Actor {
		return txn.New(txn.Config{
			Partition: index, LeaderEpoch: c.epoch, Replica: c.replica.Ref, View: n.acting.Load,
			NewProducerID: n.gateway.NewProducerID, WriteMarkers: n.courier.WriteMarkers,
		})
	})
}

func (n *Broker) fillSeats(view *metadata.View, name, label string, produce func(int32, coordinator) stage.Actor) {
	topic := view.Topic(name)
	if topic == nil {
		return
	}
	for i := range topic.Partitions {
		s := seat{name, int32(i)}
		if want, ok := n.wanted(view, s); ok && n.routes.coordinators.get(s).ref == nil {
			seated := want
			seated.ref = n.stage.Spawn(label+strconv.Itoa(i), func() stage.Actor { return produce(s.index, want) })
			n.routes.coordinators.set(s, seated)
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
