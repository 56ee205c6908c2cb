package export

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"unicode/utf8"
)

// jsonRecord is a line. Every line has every field, since readers guess the schema from
// the first few.
type jsonRecord struct {
	Offset    int64  `json:"offset"`
	Timestamp *int64 `json:"timestamp"`
	jsonPair
	Headers []jsonPair `json:"headers"`
}

type jsonPair struct {
	Key           *string `json:"key"`
	KeyEncoding   string  `json:"key_encoding"`
	Value         *string `json:"value"`
	ValueEncoding string  `json:"value_encoding"`
}

func newJSONPair(key, value []byte) (p jsonPair) {
	p.Key, p.KeyEncoding = jsonText(key)
	p.Value, p.ValueEncoding = jsonText(value)
	return p
}

func jsonText(data []byte) (text *string, encoding string) {
	switch {
	case data == nil:
		return nil, "utf8"
	case utf8.Valid(data):
		return new(string(data)), "utf8"
	}
	return new(base64.StdEncoding.EncodeToString(data)), "base64"
}

type jsonLines struct{ *json.Encoder }

func newJSONLines(w io.Writer) encoder {
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	return jsonLines{e}
}

func (e jsonLines) add(m *message) error {
	r := jsonRecord{Offset: m.Offset, jsonPair: newJSONPair(m.Key, m.Value), Headers: make([]jsonPair, len(m.Headers))}
	if !m.Timestamp.IsZero() {
		r.Timestamp = new(m.Timestamp.UnixMilli())
	}
	for i, h := range m.Headers {
		r.Headers[i] = newJSONPair([]byte(h.Key), h.Value)
	}
	return e.Encode(&r)
}

func (jsonLines) finish() error { return nil }
