package messages

// AskVote asks a broker whether it too finds the holder of the controller lock down.
// A broker that is not monitoring that holder answers with something other than a [Vote].
type AskVote struct {
	Holder UUID `msgpack:"holder"`
}

// Vote answers [AskVote].
type Vote struct {
	Down bool `msgpack:"down"`
}

// PeerKind implements [PeerMessage].
func (*AskVote) PeerKind() uint16 { return 48 }

// PeerKind implements [PeerMessage].
func (*Vote) PeerKind() uint16 { return 49 }
