package records

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/client"
)

type (
	record  = client.Record[[]byte, []byte]
	message = client.Message[[]byte, []byte]
)

// field is one field of a JSON object. Decoding into a map or a struct would lose the order
// of headers, hide a repeated name, and match names in any case.
type field struct {
	name  string
	value json.RawMessage
}

func fieldsOf(object []byte) ([]field, error) {
	// With --raw and --whole the input has not been checked, and encoding/json would replace bad bytes.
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

// pair holds the fields that give the key and the value of a record or of a header.
type pair map[string]json.RawMessage

// take keeps f if it is one of those fields.
func (p pair) take(f field) (taken bool, err error) {
	if name := strings.TrimSuffix(f.name, "_encoding"); name != "key" && name != "value" {
		return false, nil
	}
	if p[f.name] != nil {
		return true, errors.New("it is given twice")
	}
	p[f.name] = f.value
	return true, nil
}

// decode gives the bytes of "key" or of "value", which are nil if it is not given.
func (p pair) decode(name string) ([]byte, error) {
	if p[name] == nil {
		return nil, nil
	}
	data, err := bytesOf(p[name])
	switch encoding := string(p[name+"_encoding"]); {
	case encoding != "" && encoding != `"utf8"` && encoding != `"base64"`:
		err = fmt.Errorf(`its encoding is %s, and must be "utf8" or "base64"`, encoding)
	case encoding == `"base64"` && data != nil:
		data, err = base64.StdEncoding.AppendDecode([]byte{}, data)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s: %w", name, err)
	}
	return data, nil
}

// parseJSON reads a line of --json into r, whose fields are the defaults.
func parseJSON(line []byte, r *record) error {
	fields, err := fieldsOf(line)
	if err != nil {
		return fmt.Errorf("%w; --json takes one object on each line", err)
	}
	p := pair{}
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
	if p["value"] == nil {
		return errors.New(`it has no "value"; to delete a key, write "value":null`)
	}
	if p["key"] != nil {
		if r.Key, err = p.decode("key"); err != nil {
			return err
		}
	}
	r.Value, err = p.decode("value")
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
		p := pair{}
		fields, err := fieldsOf(entry)
		for _, f := range fields {
			if taken, err := p.take(f); !taken || err != nil {
				return malformed
			}
		}
		key, keyErr := p.decode("key")
		value, valueErr := p.decode("value")
		if err != nil || valueErr != nil || key == nil {
			return cmp.Or(keyErr, valueErr, malformed)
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
