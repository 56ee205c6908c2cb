package peer

import "github.com/troupe-mq/troupe/messages"

// AskVote asks a broker whether it too finds the holder of the controller lock down.
// A broker that is not monitoring that holder answers with something other than a [Vote].
type AskVote struct {
	Holder messages.UUID `msgpack:"holder"`
}

// Vote answers [AskVote].
type Vote struct {
	Down bool `msgpack:"down"`
}

// PeerKind implements [Message].
func (*AskVote) PeerKind() uint16 { return 48 }

// PeerKind implements [Message].
func (*Vote) PeerKind() uint16 { return 49 }
