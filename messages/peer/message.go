// Package peer holds what brokers say to each other, and the interfaces through which they say it.
//
// This package is the broker's own and may change in any release.
package peer

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/messages/unpack"
)

// Message is a request or an answer that travels between brokers as msgpack.
// It is always a pointer to a struct, and nobody changes it once it is sent.
//
// Brokers of different releases must understand each other during an upgrade. So
// fields travel by name, an unknown field is skipped, a missing one is zero, and
// an unknown kind fails that one call.
type Message interface {
	// PeerKind names the message's type on the wire. A number is never reused.
	PeerKind() uint16
}

// ErrUnknownKind means that a message comes from a newer release. The
// connection that carried it is still good.
var ErrUnknownKind = errors.New("unknown kind of peer message")

// peerMessages has an example of each kind. Package stats has the numbers 96 and 97.
var peerMessages = []Message{
	&Ping{}, &Pong{}, &Push{}, &Pushed{}, &AskCopy{}, &Copy{}, &AskLogEnds{}, &LogEnds{},
	&Hello{}, &AdminRequest{}, &Reports{}, &AskProducerIDs{}, &RemovalsDone{}, &Drain{}, &Decision{},
	&AskVote{}, &Vote{},
	&VerifyPartition{}, &PartitionVerified{}, &WriteMarkers{}, &MarkersWritten{},
	&stats.Request{}, &stats.Broker{}, &Relay{}, &Relayed{},
}

func (*Ping) PeerKind() uint16              { return 1 }
func (*Pong) PeerKind() uint16              { return 2 }
func (*Push) PeerKind() uint16              { return 3 }
func (*Pushed) PeerKind() uint16            { return 4 }
func (*AskCopy) PeerKind() uint16           { return 5 }
func (*Copy) PeerKind() uint16              { return 6 }
func (*AskLogEnds) PeerKind() uint16        { return 7 }
func (*LogEnds) PeerKind() uint16           { return 8 }
func (*Hello) PeerKind() uint16             { return 32 }
func (*AdminRequest) PeerKind() uint16      { return 33 }
func (*Reports) PeerKind() uint16           { return 34 }
func (*AskProducerIDs) PeerKind() uint16    { return 35 }
func (*RemovalsDone) PeerKind() uint16      { return 36 }
func (*Drain) PeerKind() uint16             { return 37 }
func (*Decision) PeerKind() uint16          { return 38 }
func (*AskVote) PeerKind() uint16           { return 48 }
func (*Vote) PeerKind() uint16              { return 49 }
func (*VerifyPartition) PeerKind() uint16   { return 64 }
func (*PartitionVerified) PeerKind() uint16 { return 65 }
func (*WriteMarkers) PeerKind() uint16      { return 66 }
func (*MarkersWritten) PeerKind() uint16    { return 67 }
func (*Relay) PeerKind() uint16             { return 80 }
func (*Relayed) PeerKind() uint16           { return 81 }

var peerTypes = func() map[uint16]reflect.Type {
	types := make(map[uint16]reflect.Type, len(peerMessages))
	for _, m := range peerMessages {
		types[m.PeerKind()] = reflect.TypeOf(m).Elem()
	}
	return types
}()

// Encode gives a message's body. Its kind travels beside it.
func Encode(message Message) ([]byte, error) {
	body, err := msgpack.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", message, err)
	}
	return body, nil
}

// Decode reverses [Encode]. The message shares no memory with body.
func Decode(kind uint16, body []byte) (Message, error) {
	t, known := peerTypes[kind]
	if !known {
		return nil, fmt.Errorf("%w: %d", ErrUnknownKind, kind)
	}
	message, _ := reflect.TypeAssert[Message](reflect.New(t))
	if err := unpack.Own(body, message); err != nil {
		return nil, fmt.Errorf("decode %T: %w", message, err)
	}
	return message, nil
}
