package messages

import "github.com/twmb/franz-go/pkg/kmsg"

// Reply is the way back to whoever made a request. The function runs on the
// answering actor's goroutine, so it must not block.
//
// A request has one owner at a time, and only the owner may call Send.
type Reply[T any] func(T)

// Send gives the answer. Only the first call has an effect, so an actor that
// fails may abort every request that it holds without knowing which it answered.
func (r *Reply[T]) Send(answer T) {
	if f := *r; f != nil {
		*r = nil
		f(answer)
	}
}

// Aborter is a message that someone waits on or that holds a resource. When such
// a message cannot be handled, because its actor panicked, is restarting or has
// stopped, Abort answers it with a retriable error and frees what it holds.
// Abort is harmless on a message that was already answered.
type Aborter interface {
	Abort()
}

// Mailbox is the address of an actor. Send never blocks, and aborts a message
// that it cannot deliver.
type Mailbox interface {
	Send(message any)
}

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
	// Sight goes with a ConsumerGroupHeartbeat.
	Sight Sight
	// DecidedAt goes with a WriteTxnMarkers, for [Append.DecidedAt].
	DecidedAt int64
	// Reply gets the response, or nil when the coordinator is not there to give
	// one, which the gateway reports as NOT_COORDINATOR.
	Reply Reply[kmsg.Response]
}

// Abort implements [Aborter].
func (c *Call) Abort() { c.Reply.Send(nil) }
