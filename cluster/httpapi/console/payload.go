package console

import (
	"bytes"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/messages/batch"
)

// How much of a record's key, of its value, and of its headers together is shown:
// in a list, and when it is asked for alone.
const listedBytes, soleBytes = 2 << 10, 4 << 20

// headerCost stands for what a header weighs in an answer beyond its bytes.
const headerCost = 32

// payload is a key, a value or a header's value. It has Text if the bytes are
// UTF-8, and Base64 otherwise. A null one is a nil pointer.
type payload struct {
	Size   int     `json:"size"`
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
	// Truncated says that only the first of Size bytes are here.
	Truncated bool `json:"truncated,omitempty"`
}

func newPayload(data []byte, most int) *payload {
	if data == nil {
		return nil
	}
	p := &payload{Size: len(data), Truncated: len(data) > most}
	end := min(len(data), most)
	if !utf8.Valid(data) && end > 0 {
		p.Base64 = bytes.Clone(data[:end])
		return p
	}
	for p.Truncated && end > 0 && !utf8.RuneStart(data[end]) {
		end--
	}
	p.Text = new(string(data[:end]))
	return p
}

// bytes reverses newPayload for what a caller has sent.
func (p *payload) bytes() ([]byte, error) {
	switch {
	case p == nil:
		return nil, nil
	case p.Truncated:
		return nil, invalid("A truncated key or value cannot be sent: ask for the record alone to get all of it.")
	case (p.Text == nil) == (p.Base64 == nil):
		return nil, invalid(`A key or a value is null, {"text": "..."} or {"base64": "..."}.`)
	case p.Text != nil:
		return append([]byte{}, *p.Text...), nil
	}
	return p.Base64, nil
}

type header struct {
	Name  string   `json:"name"`
	Value *payload `json:"value"`
}

type recordAnswer struct {
	Partition int32 `json:"partition"`
	Offset    wide  `json:"offset"`
	// Timestamp is wide because a client may choose any number.
	Timestamp     wide     `json:"timestamp"`
	Key           *payload `json:"key"`
	Value         *payload `json:"value"`
	Headers       []header `json:"headers"`
	HeaderCount   int      `json:"headerCount"`
	Transactional bool     `json:"transactional"`
	// Truncated says that any part of the record is missing.
	Truncated bool `json:"truncated"`

	// weight is about the memory that this takes.
	weight int
}

// newRecord shares no memory with the batch.
func newRecord(partition int32, b batch.Batch, r *batch.Record, most int) *recordAnswer {
	answer := &recordAnswer{
		Partition: partition, Offset: wide(r.Offset), Timestamp: wide(r.Timestamp), Transactional: b.IsTransactional(),
		Key: newPayload(r.Key, most), Value: newPayload(r.Value, most), Headers: []header{}, HeaderCount: len(r.Headers),
		Truncated: len(r.Key) > most || len(r.Value) > most,
	}
	room := most
	for _, h := range r.Headers {
		room -= headerCost + len(h.Key)
		if room <= 0 {
			answer.Truncated = true
			break
		}
		answer.Headers = append(answer.Headers, header{string([]byte(h.Key)), newPayload(h.Value, room)})
		answer.Truncated = answer.Truncated || len(h.Value) > room
		room -= len(h.Value)
	}
	answer.weight = 256 + min(len(r.Key), most) + min(len(r.Value), most) + most - max(room, 0)
	return answer
}
