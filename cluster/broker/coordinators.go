package broker

import (
	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// coordinatorActors has a constructor for each of [coordination.Kinds].
var coordinatorActors = map[*coordination.Kind]func(*Broker, coordination.Placement) stage.Actor{
	coordination.Groups: func(b *Broker, placement coordination.Placement) stage.Actor {
		return group.New(group.Config{Placement: placement, Memory: &b.groupMemory})
	},
	coordination.Transactions: func(b *Broker, placement coordination.Placement) stage.Actor {
		return txn.New(txn.Config{Placement: placement, NewProducerID: b.gateway.NewProducerID, WriteMarkers: b.txnRouter.WriteMarkers})
	},
}

func (b *Broker) newCoordinator(placement coordination.Placement) stage.Actor {
	return coordinatorActors[placement.Kind](b, placement)
}
