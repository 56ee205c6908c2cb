package client

import (
	"errors"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Errors of any call. Test for them with [errors.Is]. A call that retried until its
// context ended wraps both the context's error and its last failure.
var (
	// ErrClosed means that the client, producer or consumer has been closed.
	ErrClosed = cluster.ErrClosed
	// ErrUnreachable means that no connection could be made. The text names the address.
	ErrUnreachable = cluster.ErrUnreachable
	// ErrAdvertisedAddress comes with ErrUnreachable when the address is one that the
	// cluster gave out. If that broker is running, it advertises the wrong address.
	ErrAdvertisedAddress = cluster.ErrAdvertised
	// ErrSignIn means that SASL authentication failed: a broker refused the user, the password or the
	// mechanism.
	ErrSignIn = cluster.ErrSignIn
	// ErrTLS means that the client or a broker did not trust the other's certificate, or that a broker uses
	// TLS and the client does not.
	ErrTLS = cluster.ErrTLS
	// ErrCorruptResponse means that a broker's response could not be decoded, or did not match the request.
	ErrCorruptResponse = cluster.ErrCorrupt
	// ErrUnsupported means that the broker is too old for what was asked.
	ErrUnsupported = cluster.ErrUnsupported
	// ErrNull means that a null key or value was read into a type that cannot hold null.
	ErrNull = errors.New("the field is null: read it with Nullable, as []byte or as None")
)
