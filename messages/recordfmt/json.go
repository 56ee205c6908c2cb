// Package recordfmt shows a record as JSON or as a row, for the commands, export and the console.
//
// This package is the broker's own and may change in any release.
package recordfmt

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/messages/batch"
)

// TimeLayout is how a record's timestamp is shown to people. The time must be in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

type object struct {
	Topic     *string `json:"topic,omitempty"`
	Partition *int32  `json:"partition,omitempty"`
	Offset    int64   `json:"offset"`
	Timestamp any     `json:"timestamp"`
	pair
	Headers []pair `json:"headers"`
}

// pair is the key and the value of a record or of a header.
type pair struct {
	Key           *string `json:"key"`
	KeyEncoding   string  `json:"key_encoding,omitempty"`
	Value         *string `json:"value"`
	ValueEncoding string  `json:"value_encoding,omitempty"`
}

// AppendLine appends a record as a line of "troupe consume --json". It names its topic and
// partition, spells out its time, and has an encoding only for a field that is in base64.
func AppendLine(out []byte, topic string, partition int32, r *batch.Record) []byte {
	o := newObject(r, "")
	o.Topic, o.Partition = &topic, &partition
	if t := time.UnixMilli(r.Timestamp).UTC(); o.Timestamp != nil && t.Year() >= 0 && t.Year() <= 9999 {
		o.Timestamp = t.Format(TimeLayout)
	}
	return o.appendTo(out)
}

// AppendRow appends a record as a line of "troupe export". Every row has every field, each
// always of one type, since the tools that load them infer a schema from the first few.
func AppendRow(out []byte, r *batch.Record) []byte { return newObject(r, "utf8").appendTo(out) }

// newObject gives textEncoding as the encoding of each field that is not in base64.
func newObject(r *batch.Record, textEncoding string) *object {
	encode := func(data []byte) (text *string, encoding string) {
		switch {
		case data == nil:
			return nil, textEncoding
		case utf8.Valid(data):
			return new(string(data)), textEncoding
		}
		return new(base64.StdEncoding.EncodeToString(data)), "base64"
	}
	newPair := func(key, value []byte) (p pair) {
		p.Key, p.KeyEncoding = encode(key)
		p.Value, p.ValueEncoding = encode(value)
		return p
	}
	o := &object{Offset: r.Offset, pair: newPair(r.Key, r.Value), Headers: make([]pair, len(r.Headers))}
	if r.Timestamp != batch.NoTimestamp {
		o.Timestamp = r.Timestamp
	}
	for i, h := range r.Headers {
		o.Headers[i] = newPair([]byte(h.Key), h.Value)
	}
	return o
}

func (o *object) appendTo(out []byte) []byte {
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(o); err != nil {
		panic(err) // An object is plain data, and a buffer takes every write.
	}
	return buffer.Bytes()
}
