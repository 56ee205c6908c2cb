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
	// Refusal makes a response to Request that has an entry for everything that the request
	// names, in the same order, and the code wherever a client looks for one.
	Refusal func(kmsg.Request, messages.Code) kmsg.Response
	// Reply gets the response, or nil when the coordinator is not there to give
	// one, which the gateway reports as NOT_COORDINATOR.
	Reply messages.Reply[kmsg.Response]
}

// Answer replies with a code for all that the request names. It does nothing if the call
// is nil or has been answered.
func (c *Call) Answer(code messages.Code) {
	if c != nil && c.Reply != nil {
		c.Reply.Send(c.Refusal(c.Request, code))
	}
}

func (c *Call) Abort() { c.Reply.Send(nil) }

// TopicsDeleted tells a coordinator of topics that its broker's current view no longer has.
// A name may belong to a new topic already.
type TopicsDeleted struct {
	Names []string
}

// ListCommittedOffsets asks a group coordinator for all its groups, in order of ID. One that is
// loading or has been deposed answers with none.
type ListCommittedOffsets struct {
	Reply messages.Reply[[]GroupOffsets]
}

func (s *ListCommittedOffsets) Abort() { s.Reply.Send(nil) }

// GroupOffsets is how far a group has committed.
type GroupOffsets struct {
	Group   string
	Members int
	Offsets map[messages.PartitionID]int64
	// Assigned has the topics of which a member owns a partition.
	Assigned map[messages.UUID]bool
}
