package recordfmt

import (
	"bytes"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/messages/batch"
)

// headerCost is about what a header takes in a preview beyond its own bytes.
const headerCost = 32

// Payload is a key, a value or a header's value. It has Text if the bytes are
// UTF-8, and Base64 otherwise. A null one is a nil pointer.
type Payload struct {
	Size   int     `json:"size"`
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
	// Truncated says that only the first of Size bytes are here.
	Truncated bool `json:"truncated,omitempty"`
}

// NewPayload copies at most maxBytes of data. It cuts text only between characters.
func NewPayload(data []byte, maxBytes int) *Payload {
	if data == nil {
		return nil
	}
	p := &Payload{Size: len(data), Truncated: len(data) > maxBytes}
	end := min(len(data), maxBytes)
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

// PreviewHeader is a header of a [Preview].
type PreviewHeader struct {
	Name  string   `json:"name"`
	Value *Payload `json:"value"`
}

// Preview is a record as the console shows it, cut to a size. Its 64-bit numbers are strings
// in JSON, because JavaScript rounds a number above 2^53.
type Preview struct {
	Partition     int32           `json:"partition"`
	Offset        int64           `json:"offset,string"`
	Timestamp     int64           `json:"timestamp,string"`
	Key           *Payload        `json:"key"`
	Value         *Payload        `json:"value"`
	Headers       []PreviewHeader `json:"headers"`
	HeaderCount   int             `json:"headerCount"`
	Transactional bool            `json:"transactional"`
	// Truncated says that any part of the record is missing.
	Truncated bool `json:"truncated"`

	// MemoryBytes is about the memory that this takes.
	MemoryBytes int `json:"-"`
}

// NewPreview keeps at most maxBytes of the key, of the value, and of the headers together.
// It shares no memory with the batch.
func NewPreview(partition int32, b batch.Batch, r *batch.Record, maxBytes int) *Preview {
	p := &Preview{
		Partition: partition, Offset: r.Offset, Timestamp: r.Timestamp, Transactional: b.IsTransactional(),
		Key: NewPayload(r.Key, maxBytes), Value: NewPayload(r.Value, maxBytes), Headers: []PreviewHeader{}, HeaderCount: len(r.Headers),
		Truncated: len(r.Key) > maxBytes || len(r.Value) > maxBytes,
	}
	left := maxBytes
	for _, h := range r.Headers {
		left -= headerCost + len(h.Key)
		if left <= 0 {
			p.Truncated = true
			break
		}
		p.Headers = append(p.Headers, PreviewHeader{string([]byte(h.Key)), NewPayload(h.Value, left)})
		p.Truncated = p.Truncated || len(h.Value) > left
		left -= len(h.Value)
	}
	p.MemoryBytes = 256 + min(len(r.Key), maxBytes) + min(len(r.Value), maxBytes) + maxBytes - max(left, 0)
	return p
}
