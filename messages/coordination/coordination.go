// Package coordination has the table of the kinds of coordinator, and the messages that
// coordinator actors take.
//
// This package is the broker's own and may change in any release.
package coordination

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Client describes the sender of a Kafka request.
type Client struct {
	// ID is the client.id of the request's header.
	ID string `msgpack:"id"`
	// Host is the client's address as Kafka shows it, such as "/127.0.0.1".
	Host string `msgpack:"host"`
}

// Call hands a decoded Kafka request to a coordinator. The request shares no
// memory with a pooled buffer, and names only groups or transactions that hash
// to that coordinator.
type Call struct {
	Request kmsg.Request
	Client  Client
	// Bytes is the size in which the request arrived.
	Bytes int
	// Authorizer tells which topics the client may describe. A ConsumerGroupHeartbeat needs it.
	Authorizer metadata.TopicAuthorizer
	// DecisionOffset goes with a WriteTxnMarkers, for [messages.Append.DecisionOffset].
	DecisionOffset int64
	// Reply gets the response, or nil when the coordinator is not there to give
	// one, which the gateway reports as NOT_COORDINATOR.
	Reply messages.Reply[kmsg.Response]
}

// Abort implements [messages.Aborter].
func (c *Call) Abort() { c.Reply.Send(nil) }

// TopicsDeleted tells a coordinator that the current view lacks a topic which an earlier one had.
type TopicsDeleted struct{}

// ListCommittedOffsets asks a group coordinator for all its groups, in order of ID. One that is
// loading or has been deposed answers with none.
type ListCommittedOffsets struct {
	Reply messages.Reply[[]GroupOffsets]
}

// Abort implements [messages.Aborter].
func (s *ListCommittedOffsets) Abort() { s.Reply.Send(nil) }

// GroupOffsets is how far a group has committed.
type GroupOffsets struct {
	Group   string
	Members int
	Offsets map[messages.PartitionID]int64
}
