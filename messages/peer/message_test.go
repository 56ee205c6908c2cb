package peer

import (
	"errors"
	"reflect"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/metadata"
)

func TestEveryPeerMessageHasItsOwnKind(t *testing.T) {
	for _, sent := range peerMessages {
		body, err := Encode(sent)
		if err != nil {
			t.Fatal(err)
		}
		got, err := Decode(sent.PeerKind(), body)
		if err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%T came back as %#v, %v", sent, got, err)
		}
	}
}

func TestPeerMessagesOfOtherReleases(t *testing.T) {
	body, err := msgpack.Marshal(map[string]any{"node": 7, "novel": []any{1, map[string]any{"a": "b"}}})
	if err != nil {
		t.Fatal(err)
	}
	got, err := Decode((&Hello{}).PeerKind(), body)
	if err != nil || !reflect.DeepEqual(got, &Hello{Node: 7}) {
		t.Errorf("with a new and a missing field: %#v, %v", got, err)
	}
	if _, err := Decode(60000, body); !errors.Is(err, ErrUnknownKind) {
		t.Errorf("with a new kind: %v", err)
	}
}

func TestCutPeerMessageIsAnError(t *testing.T) {
	sent := &Pong{ClusterID: "c", Node: 2, Position: metadata.Position{Sequence: 9}, Application: &Application{Rack: "r", CleanEpoch: -1}}
	body, err := Encode(sent)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Decode(sent.PeerKind(), body); err != nil || !reflect.DeepEqual(got, sent) {
		t.Fatalf("whole: %#v, %v", got, err)
	}
	rapid.Check(t, func(t *rapid.T) {
		if _, err := Decode(sent.PeerKind(), body[:rapid.IntRange(0, len(body)-1).Draw(t, "length")]); err == nil {
			t.Fatal("a cut message was accepted")
		}
	})
}
