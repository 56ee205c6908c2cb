package client

import (
	"encoding/binary"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// String is text in UTF-8. The bytes pass through unchecked, as in a Go conversion.
func String() Serde[string] { return utf8Serde{} }

type utf8Serde struct{}

func (utf8Serde) Serialize(buf []byte, v string, _ Envelope) ([]byte, error) {
	return append(notNull(buf), v...), nil
}

func (utf8Serde) Deserialize(data []byte, _ Envelope) (string, error) {
	if data == nil {
		return "", ErrNull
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

// StringIn is text in a charset, with the same bytes as Java's StringSerializer.
// Where Java would put "?" for what the charset cannot hold, it gives an error.
func StringIn(charset Charset) Serde[string] {
	switch charset {
	case UTF8:
		return String()
	case UTF16, UTF16BE, UTF16LE:
		return utf16Serde{charset}
	case Latin1:
		return narrowSerde{"ISO-8859-1", 0xff}
	case ASCII:
		return narrowSerde{"US-ASCII", 0x7f}
	default:
		panic(fmt.Sprintf("client.StringIn: %d is not one of the Charset constants", charset))
	}
}

// narrowSerde is a charset whose bytes are the first code points of Unicode.
type narrowSerde struct {
	name string
	last rune
}

func (s narrowSerde) Serialize(buf []byte, v string, _ Envelope) ([]byte, error) {
	for _, r := range v {
		if r > s.last {
			return nil, fmt.Errorf("%s cannot hold %q", s.name, r)
		}
		buf = append(buf, byte(r))
	}
	return notNull(buf), nil
}

func (s narrowSerde) Deserialize(data []byte, _ Envelope) (string, error) {
	if data == nil {
		return "", ErrNull
	}
	text := make([]byte, 0, len(data))
	for _, b := range data {
		if rune(b) > s.last {
			return "", fmt.Errorf("the byte %#x is not %s", b, s.name)
		}
		text = utf8.AppendRune(text, rune(b))
	}
	return string(text), nil
}

const byteOrderMark = 0xfeff

type utf16Serde struct{ charset Charset }

func (s utf16Serde) Serialize(buf []byte, v string, _ Envelope) ([]byte, error) {
	if !utf8.ValidString(v) {
		return nil, fmt.Errorf("%.40q is not UTF-8, so it has no UTF-16 form", v)
	}
	var order binary.AppendByteOrder = binary.BigEndian
	if s.charset == UTF16LE {
		order = binary.LittleEndian
	}
	if s.charset == UTF16 && v != "" {
		buf = order.AppendUint16(buf, byteOrderMark)
	}
	var units [2]uint16
	for _, r := range v {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			buf = order.AppendUint16(buf, unit)
		}
	}
	return notNull(buf), nil
}

func (s utf16Serde) Deserialize(data []byte, _ Envelope) (string, error) {
	if data == nil {
		return "", ErrNull
	}
	if len(data)%2 != 0 {
		return "", fmt.Errorf("UTF-16 has an even number of bytes, and the field has %d", len(data))
	}
	var order binary.ByteOrder = binary.BigEndian
	marked := s.charset == UTF16 && len(data) > 0
	if s.charset == UTF16LE || marked && binary.LittleEndian.Uint16(data) == byteOrderMark {
		order = binary.LittleEndian
	}
	if marked && order.Uint16(data) == byteOrderMark {
		data = data[2:]
	}
	text := make([]byte, 0, len(data))
	for ; len(data) > 0; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if len(data) < 4 || utf16.DecodeRune(r, rune(order.Uint16(data[2:]))) == utf8.RuneError {
				return "", fmt.Errorf("the UTF-16 surrogate %#x has no partner", r)
			}
			data = data[2:]
			r = utf16.DecodeRune(r, rune(order.Uint16(data)))
		}
		text = utf8.AppendRune(text, r)
	}
	return string(text), nil
}
