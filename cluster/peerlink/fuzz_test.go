package peerlink

import (
	"bytes"
	"crypto/sha256"
	"io"
	"reflect"
	"testing"

	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/testkit/heap"
)

// fill gives every field of v a value, so that a seed has the shape of a whole message.
func fill(v reflect.Value, depth int) {
	switch kind := v.Kind(); {
	case !v.CanSet() || depth == 0:
	case v.CanInt():
		v.SetInt(3)
	case v.CanUint():
		v.SetUint(4)
	case kind == reflect.String:
		v.SetString("a")
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), depth-1)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), depth-1)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), depth-1)
		}
	}
}

// FuzzPeer reads the same bytes as a handshake, as a frame, and as that frame's message.
func FuzzPeer(f *testing.F) {
	f.Add(uint16(0), []byte("GET / HTTP/1.1\r\n"))
	f.Add(uint16(0), append(newGreeting(supported, byte(forCalls))[:], make([]byte, sha256.Size)...))
	f.Add(uint16(0), frame{typ: frameRequest, id: 7, kind: 32, body: []byte{0x80}}.appendTo(nil))
	f.Add(uint16(0), []byte{0x07, 0xff, 0xff, 0xff, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1})
	for kind := range uint16(256) {
		if message, err := peer.Decode(kind, []byte{0x80}); err == nil {
			fill(reflect.ValueOf(message).Elem(), 6)
			body, err := peer.Encode(message)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(kind, body)
			f.Add(kind, append(body[:len(body)/2:len(body)/2], 0xdd, 0x7f, 0xff, 0xff, 0xff))
		}
	}
	f.Fuzz(func(t *testing.T, kind uint16, data []byte) {
		var message peer.Message
		heap.Within(t, 1000*len(data), func() {
			if _, err := acceptHandshake(recording{bytes.NewReader(data), io.Discard}, supported, []byte(testSecret)); err == nil {
				t.Error("admitted without the secret")
			}
			if got, err := readFrame(bytes.NewReader(data)); err == nil && !bytes.HasPrefix(data, got.appendTo(nil)) {
				t.Errorf("%x was read as %+v", data, got)
			}
			message, _ = peer.Decode(kind, data)
		})
		if message == nil {
			return
		}
		// The first trip may turn an empty list into none. After it nothing may change.
		once := travel(t, message)
		if twice := travel(t, once); message.PeerKind() != kind || !reflect.DeepEqual(once, twice) {
			t.Errorf("kind %d: %+v came back as %+v", kind, once, twice)
		}
	})
}

func travel(t *testing.T, message peer.Message) peer.Message {
	sent, err := messageFrame(frameRequest, 1, message)
	if err != nil {
		t.Fatal(err)
	}
	got, err := readFrame(bytes.NewReader(sent.appendTo(nil)))
	if err == nil {
		message, err = peer.Decode(got.kind, got.body)
	}
	if err != nil {
		t.Fatal(err)
	}
	return message
}
