package client_test

import (
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/heap"
)

// FuzzMsgpack reads a record that anyone may have written. It must take little memory,
// and what it gives must survive a round trip.
func FuzzMsgpack(f *testing.F) {
	type order struct {
		At    time.Time
		Items []int64
		Notes map[string][]byte
	}
	serde := client.Msgpack[order]()
	whole := must(serde.Serialize(nil, order{time.Unix(1, 2), []int64{3}, map[string][]byte{"a": {4}}}, client.Envelope{}))
	if _, err := serde.Deserialize(whole, client.Envelope{}); err != nil {
		f.Fatal(err)
	}
	f.Add(whole)
	f.Add([]byte("\x81\xa5Items\xdd\x01\x00\x00\x00"))
	f.Add([]byte("\x81\xa2At\xc9\x01\x00\x00\x00\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var (
			got order
			err error
		)
		heap.Within(t, 1000*len(data), func() { got, err = serde.Deserialize(data, client.Envelope{}) })
		if err != nil {
			return
		}
		again, err := serde.Deserialize(must(serde.Serialize(nil, got, client.Envelope{})), client.Envelope{})
		if err != nil || !again.At.Equal(got.At) || len(again.Items) != len(got.Items) || len(again.Notes) != len(got.Notes) {
			t.Fatalf("%+v came back as %+v, %v", got, again, err)
		}
	})
}

// FuzzStringIn checks that no charset guesses: the text that it reads is written as the same bytes again.
func FuzzStringIn(f *testing.F) {
	for _, seed := range []string{"", "a", "a\x00", "\xff\xfd", "\xef\xbf\xbd", "\xd8\x00\x00a", "\xd8\x3d\xde\x00", "\xc3"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, charset := range []client.Charset{client.UTF8, client.UTF16BE, client.UTF16LE, client.Latin1, client.ASCII} {
			serde := client.StringIn(charset)
			if text, err := serde.Deserialize(data, client.Envelope{}); err == nil {
				expect(t, "the bytes", string(must(serde.Serialize(nil, text, client.Envelope{}))), string(data))
			}
		}
	})
}
