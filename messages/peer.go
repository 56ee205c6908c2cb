package messages

// PeerMessage is a request or an answer that travels between brokers as msgpack.
type PeerMessage interface {
	// PeerKind names the message's type on the wire. A number is never reused.
	PeerKind() uint16
}
