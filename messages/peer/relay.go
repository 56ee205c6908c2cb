package peer

import (
	"errors"
	"time"
)

// ErrRelayOverdue means that a broker took a [Relay] and had no response in time.
var ErrRelayOverdue = errors.New("the request was not served in time")

// Relay asks a broker to serve one Kafka request as if a client had sent it. The
// sender vouches for who the client is, and the receiver applies its ACLs and quotas.
type Relay struct {
	Principal string `msgpack:"principal"`
	// Host is the client's address as Kafka shows it, such as "/10.0.0.1".
	Host string `msgpack:"host"`
	// Frame is the request, with its size. It must be one that has a response.
	Frame []byte `msgpack:"frame"`
	// Timeout is when the receiver gives the request up, so that none piles up behind a quota.
	Timeout time.Duration `msgpack:"timeout"`
}

// Relayed answers a [Relay].
type Relayed struct {
	// Frame is the response, with its size, unless another field says why there is none.
	Frame   []byte `msgpack:"frame,omitempty"`
	Error   string `msgpack:"error,omitempty"`
	Overdue bool   `msgpack:"overdue,omitempty"`
}
