package peer

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// This file holds what a broker asks of the controller. Each request is answered
// with a [Decision].

// Hello asks the controller to ping a broker that wants to be registered.
type Hello struct {
	Node    messages.NodeID `msgpack:"node"`
	Address string          `msgpack:"address"`
}

// AdminRequest carries a Kafka request that changes metadata.
type AdminRequest struct {
	// ID is the same in every attempt, so that a controller acts on it only once.
	ID      messages.UUID `msgpack:"id"`
	Key     int16         `msgpack:"key"`
	Version int16         `msgpack:"version"`
	Body    []byte        `msgpack:"body"`
}

// Reports carries the reports that a broker's replicas have made since its last.
type Reports struct {
	Reports []ReplicaReport `msgpack:"reports"`
}

// AskProducerIDs asks for a block of producer IDs.
type AskProducerIDs struct{}

// RemovalsDone says that a broker has deleted folders as it was told to.
type RemovalsDone struct {
	Removals []metadata.Removal `msgpack:"removals"`
}

// Drain asks the controller to move leadership off a broker that is about to stop.
type Drain struct {
	From messages.Follower `msgpack:"from"`
}

// Decision is the controller's answer.
type Decision struct {
	// Code is NOT_CONTROLLER when the request should be tried again.
	Code messages.Code `msgpack:"code"`
	// Position is a place in the metadata log at which the decision is in force.
	Position metadata.Position `msgpack:"position"`
	// Body is the Kafka response to an [AdminRequest], in the request's version.
	Body []byte `msgpack:"body,omitempty"`
	// Codes has an entry for each of [Reports].
	Codes []messages.Code `msgpack:"codes,omitempty"`
	// FirstID and Count are the block that [AskProducerIDs] reserved.
	FirstID int64 `msgpack:"first,omitempty"`
	Count   int32 `msgpack:"count,omitempty"`
}
