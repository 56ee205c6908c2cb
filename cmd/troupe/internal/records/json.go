package records

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

type (
	record  = client.Record[[]byte, []byte]
	message = client.Message[[]byte, []byte]
)

// AppendJSON appends a record as a line of JSON, which "troupe produce --json" turns back
// into the same bytes. A field that is not UTF-8 is in base64, and says so
// as "troupe export" does.
func AppendJSON(line []byte, m client.Message[[]byte, []byte]) []byte {
	line = appendBytes(append(line, '{'), "topic", []byte(m.Topic))
	line = strconv.AppendInt(append(line, `,"partition":`...), int64(m.Partition), 10)
	line = strconv.AppendInt(append(line, `,"offset":`...), m.Offset, 10)
	line = append(line, `,"timestamp":`...)
	switch t := m.Timestamp.UTC(); {
	case t.IsZero():
		line = append(line, "null"...)
	case t.Year() < 0 || t.Year() > 9999:
		line = strconv.AppendInt(line, t.UnixMilli(), 10)
	default:
		line = t.AppendFormat(line, `"2006-01-02T15:04:05.000Z"`)
	}
	line = appendBytes(append(line, ','), "key", m.Key)
	line = appendBytes(append(line, ','), "value", m.Value)
	line = append(line, `,"headers":[`...)
	for i, h := range m.Headers {
		if i > 0 {
			line = append(line, ',')
		}
		line = appendBytes(append(line, '{'), "key", append([]byte{}, h.Key...))
		line = append(appendBytes(append(line, ','), "value", h.Value), '}')
	}
	return append(line, "]}\n"...)
}

func appendBytes(line []byte, name string, data []byte) []byte {
	line = append(append(line, '"'), name...)
	switch {
	case data == nil:
		return append(line, `":null`...)
	case !utf8.Valid(data):
		line = base64.StdEncoding.AppendEncode(append(line, `":"`...), data)
		return append(line, `","`+name+`_encoding":"base64"`...)
	}
	buffer := bytes.NewBuffer(nil)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(string(data)); err != nil {
		panic(err) // Every string has an encoding, and a buffer takes every write.
	}
	return append(append(line, `":`...), display.SafeJSON(string(bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))))...)
}

// field is one of an object's, which encoding/json's maps and structs would reorder, merge
// or match in the wrong case.
type field struct {
	name  string
	value json.RawMessage
}

func fieldsOf(object []byte) ([]field, error) {
	if !utf8.Valid(object) {
		return nil, errors.New("it is not UTF-8, as JSON must be; save the file as UTF-8")
	}
	if !json.Valid(object) {
		return nil, fmt.Errorf("it is not one whole JSON value (%w)", json.Unmarshal(object, new(any)))
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return nil, errors.New("it is not a JSON object")
	}
	var fields []field
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		f := field{name: name.(string)}
		if err := decoder.Decode(&f.value); err != nil {
			return nil, err
		}
		fields = append(fields, f)
	}
	return fields, nil
}

var replacementCharacter = regexp.MustCompile(`(?i)\\ufffd|\x{fffd}`)

// bytesOf gives a string's text, nil for null, and any other value as compact JSON.
func bytesOf(value json.RawMessage) ([]byte, error) {
	switch value[0] {
	case 'n':
		return nil, nil
	case '"':
		var text string
		err := json.Unmarshal(value, &text)
		data := append([]byte{}, text...)
		if bytes.ContainsRune(data, utf8.RuneError) && !replacementCharacter.Match(value) {
			return nil, errors.New("it has half of a surrogate pair, which is no character")
		}
		return data, err
	default:
		var compact bytes.Buffer
		err := json.Compact(&compact, value)
		return compact.Bytes(), err
	}
}

// pair is the key and value of a record or of a header.
type pair struct{ key, value encoded }

// encoded is a field and the one that says how it is encoded, each nil if it is not given.
type encoded struct{ raw, encoding json.RawMessage }

// take keeps f if it is one of the pair's fields.
func (p *pair) take(f field) (taken bool, err error) {
	var into *json.RawMessage
	switch f.name {
	case "key":
		into = &p.key.raw
	case "key_encoding":
		into = &p.key.encoding
	case "value":
		into = &p.value.raw
	case "value_encoding":
		into = &p.value.encoding
	default:
		return false, nil
	}
	if *into != nil {
		return true, errors.New("it is given twice")
	}
	*into = f.value
	return true, nil
}

func (p *pair) decode() (key, value []byte, err error) {
	if key, err = p.key.decode(); err != nil {
		return nil, nil, fmt.Errorf("the key: %w", err)
	}
	if value, err = p.value.decode(); err != nil {
		return nil, nil, fmt.Errorf("the value: %w", err)
	}
	return key, value, nil
}

func (e encoded) decode() ([]byte, error) {
	if e.raw == nil {
		return nil, nil
	}
	data, err := bytesOf(e.raw)
	switch encoding := string(e.encoding); {
	case encoding != "" && encoding != `"utf8"` && encoding != `"base64"`:
		return nil, fmt.Errorf(`its encoding is %s, and must be "utf8" or "base64"`, encoding)
	case encoding != `"base64"` || data == nil:
		return data, err
	}
	return base64.StdEncoding.AppendDecode([]byte{}, data)
}

// parseJSON reads a line of --json into r, whose fields are the defaults.
func parseJSON(line []byte, r *record) error {
	fields, err := fieldsOf(line)
	if err != nil {
		return fmt.Errorf("%w; --json takes one object on each line", err)
	}
	var p pair
	for _, f := range fields {
		taken, err := p.take(f)
		switch {
		case taken, f.name == "topic", f.name == "offset":
		case f.name == "headers":
			err = parseHeaders(f.value, r)
		case f.name == "timestamp":
			r.Timestamp, err = parseTimestamp(f.value)
		case f.name == "partition":
			var n *int32
			if json.Unmarshal(f.value, &n) != nil {
				err = errors.New("it must be a whole number")
			} else if r.Partition == nil {
				r.Partition = n
			}
		default:
			err = errors.New("a record has only key, value, headers, timestamp and partition; to send each line as a value, leave out --json")
		}
		if err != nil {
			return fmt.Errorf("field %q: %w", f.name, err)
		}
	}
	if p.value.raw == nil {
		return errors.New(`it has no "value"; to delete a key, write "value":null`)
	}
	key, value, err := p.decode()
	r.Value = value
	if p.key.raw != nil {
		r.Key = key
	}
	return err
}

func parseTimestamp(value json.RawMessage) (time.Time, error) {
	var t time.Time
	var millis int64
	if json.Unmarshal(value, &t) == nil && (t.IsZero() || t.UnixMilli() >= 0) {
		return t, nil
	}
	if json.Unmarshal(value, &millis) == nil && millis >= 0 {
		return time.UnixMilli(millis), nil
	}
	return t, fmt.Errorf(`%s is neither Unix milliseconds nor a time since 1970 with its zone, such as "2026-03-01T14:30:00Z"`, value)
}

// parseHeaders takes an object of names and values, or a list of pairs.
func parseHeaders(value json.RawMessage, r *record) error {
	if value[0] == '{' {
		fields, err := fieldsOf(value)
		for _, f := range fields {
			data, err := bytesOf(f.value)
			if err != nil {
				return err
			}
			r.Headers = append(r.Headers, client.Header{Key: f.name, Value: data})
		}
		return err
	}
	malformed := errors.New(`it must be like {"name":"text"} or [{"key":"name","value":"text"}]`)
	var list []json.RawMessage
	if json.Unmarshal(value, &list) != nil {
		return malformed
	}
	for _, entry := range list {
		var p pair
		fields, err := fieldsOf(entry)
		for _, f := range fields {
			if taken, err := p.take(f); !taken || err != nil {
				return malformed
			}
		}
		key, value, undecodable := p.decode()
		if err != nil || undecodable != nil || key == nil {
			return cmp.Or(undecodable, malformed)
		}
		r.Headers = append(r.Headers, client.Header{Key: string(key), Value: value})
	}
	return nil
}

// keyField gives a field of a JSON object, for use as its key.
func keyField(line []byte, name string) ([]byte, error) {
	fields, err := fieldsOf(line)
	if err != nil {
		return nil, fmt.Errorf("%w; --key-field takes one object on each line", err)
	}
	for _, f := range fields {
		if f.name == name {
			return bytesOf(f.value)
		}
	}
	return nil, fmt.Errorf("it has no field %q to be its key", name)
}
