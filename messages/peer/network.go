package peer

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// ErrRefused means that nothing listens at a peer's address, which proves
// that the broker's process has gone. Any other failure proves nothing.
var ErrRefused = errors.New("the peer's port refused the connection")

// ErrSecret means that a peer runs, but with another peer secret.
var ErrSecret = errors.New("the other end has another peer secret, so it belongs to another cluster or has missed a restore")

// Network is a broker's way to other brokers. No method blocks, and each reply
// function is called exactly once, on any goroutine.
type Network interface {
	// Call sends a peer message to the broker at address and waits for its answer.
	// Calls are not ordered with respect to each other.
	Call(address string, request Message, timeout time.Duration, reply func(Message, error))
	// Follow makes a link on which this broker may fetch as a follower.
	Follow(address string) FetchLink
}

// Handler serves the receiving end of [Network.Call]. It must not block, and
// calls reply exactly once; a nil answer reaches the caller as an error.
type Handler func(request Message, reply func(Message))

// FetchLink is a follower's connection to one leader. It connects when needed.
type FetchLink interface {
	// Fetch sends a request, of which one may be under way at a time. The batches
	// in the response lie in buffer, which the receiver must release. After an
	// error the next Fetch uses a new connection. reply may write the batches to
	// their logs and call Fetch again before it returns.
	Fetch(request *kmsg.FetchRequest, timeout time.Duration, reply func(response *kmsg.FetchResponse, buffer messages.Releaser, err error))
	// Close fails a Fetch that is under way.
	Close()
}
