package messages

import (
	"github.com/twmb/franz-go/pkg/kerr"
)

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

// Code is a Kafka error code. Zero is success.
type Code = int16

// CodeName returns Kafka's name for a code, for logs and test failures.
func CodeName(code Code) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}
