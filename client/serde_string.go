package client

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

const (
	unwritableText = "%.40q cannot be written in %s"
	unreadableText = "the bytes %.40q are not valid %s: check the producer's charset, or read them as []byte"
)

// String passes a string's bytes through unchecked, as a Go conversion does. To refuse text that is not
// valid UTF-8, use StringIn(UTF8).
func String() Serde[string] { return utf8Serde{} }

type utf8Serde struct{ checked bool }

func (s utf8Serde) Serialize(buf []byte, v string, _ Envelope) ([]byte, error) {
	if s.checked && !utf8.ValidString(v) {
		return nil, fmt.Errorf(unwritableText, v, "UTF-8")
	}
	return append(notNull(buf), v...), nil
}

func (s utf8Serde) Deserialize(data []byte, _ Envelope) (string, error) {
	if data == nil {
		return "", ErrNull
	}
	if s.checked && !utf8.Valid(data) {
		return "", fmt.Errorf(unreadableText, data, "UTF-8")
	}
	return string(data), nil
}

func notNull(buf []byte) []byte {
	if buf == nil {
		return []byte{}
	}
	return buf
}

// Charset is an encoding of text.
type Charset int

// The charsets that every Java runtime has.
const (
	UTF8 Charset = iota
	// UTF16 writes a byte-order mark and big-endian text, and reads either order.
	UTF16
	UTF16BE
	UTF16LE
	// Latin1 is ISO-8859-1.
	Latin1
	ASCII
)

// StringIn is text in a charset, with the same bytes as Java's StringSerializer. Where Java would substitute
// "?" or U+FFFD, because the text is not valid or the charset cannot represent it, this serde returns an error.
func StringIn(charset Charset) Serde[string] {
	if charset == UTF8 {
		return utf8Serde{checked: true} // It needs no transcoding, and so no buffers.
	}
	big, little := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	serde, ok := map[Charset]*charsetSerde{
		UTF16:   {name: "UTF-16", forms: []encoding.Encoding{unicode.UTF16(unicode.BigEndian, unicode.UseBOM), unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), big}},
		UTF16BE: {name: "UTF-16BE", forms: []encoding.Encoding{big}},
		UTF16LE: {name: "UTF-16LE", forms: []encoding.Encoding{little}},
		Latin1:  {name: "ISO-8859-1", forms: []encoding.Encoding{charmap.ISO8859_1}},
		ASCII:   {name: "US-ASCII", forms: []encoding.Encoding{charmap.ISO8859_1}, ascii: true},
	}[charset]
	if !ok {
		panic(fmt.Sprintf("client.StringIn: %d is not one of the Charset constants", charset))
	}
	return serde
}

type charsetSerde struct {
	name string
	// forms are the ways in which valid text may be stored. The first is written, and reads all of them.
	forms []encoding.Encoding
	// ascii narrows Latin-1 to the characters that take one byte in UTF-8 too.
	ascii bool
}

func (s *charsetSerde) Serialize(buf []byte, v string, _ Envelope) ([]byte, error) {
	if v == "" {
		return notNull(buf), nil // Java writes no byte-order mark for it.
	}
	data, err := s.forms[0].NewEncoder().Bytes([]byte(v))
	if err != nil || !utf8.ValidString(v) || s.ascii && len(data) != len(v) {
		return nil, fmt.Errorf(unwritableText, v, s.name)
	}
	return data, nil
}

func (s *charsetSerde) Deserialize(data []byte, _ Envelope) (string, error) {
	if data == nil {
		return "", ErrNull
	}
	text, err := s.forms[0].NewDecoder().Bytes(data)
	// The decoders put U+FFFD in place of invalid bytes. If the text really has it, encoding gives the same bytes again.
	replaced := bytes.ContainsRune(text, utf8.RuneError) && !slices.ContainsFunc(s.forms, func(form encoding.Encoding) bool {
		again, err := form.NewEncoder().Bytes(text)
		return err == nil && bytes.Equal(again, data)
	})
	if err != nil || replaced || s.ascii && len(text) != len(data) {
		return "", fmt.Errorf(unreadableText, data, s.name)
	}
	return string(text), nil
}
