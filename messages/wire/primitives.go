package wire

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
)

// ErrMalformed means that a frame does not hold what its header says.
var ErrMalformed = errors.New("malformed frame")

// Reader takes values off the front of a frame. After the first that is not all there it
// yields zeros, so that callers check Ok once, at the end.
type Reader struct {
	kbin.Reader
	// Flexible says that lengths are varints, and that structs end in tagged fields.
	Flexible bool
}

func (r *Reader) fail() { r.Span(-1) }

// Length reads the length of an array or of bytes. Null is negative.
func (r *Reader) Length() int {
	if r.Flexible {
		return int(r.Uvarint()) - 1
	}
	return int(r.Int32())
}

func (r *Reader) nullable(length int) []byte {
	if length < 0 {
		return nil
	}
	return r.Span(length)
}

// Blob reads bytes without copying them. It gives nil for null.
func (r *Reader) Blob() []byte { return r.nullable(r.Length()) }

// Text reads a string without copying it. It gives nil for null.
func (r *Reader) Text() []byte {
	if r.Flexible {
		return r.Blob()
	}
	return r.nullable(int(r.Int16()))
}

// SkipTags moves past the tagged fields that end a struct, and gives their number and size.
func (r *Reader) SkipTags() (fields, bytes int) {
	if r.Flexible {
		for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
			r.Uvarint()
			fields, bytes = fields+1, bytes+len(r.Span(int(r.Uvarint())))
		}
	}
	return fields, bytes
}

// NewReader reads from frame.
func NewReader(frame []byte, flexible bool) Reader { return Reader{kbin.Reader{Src: frame}, flexible} }

// writer appends values to a frame.
type writer struct {
	b        []byte
	flexible bool
}

func (w *writer) int16(v int16) { w.b = binary.BigEndian.AppendUint16(w.b, uint16(v)) }
func (w *writer) int32(v int32) { w.b = binary.BigEndian.AppendUint32(w.b, uint32(v)) }
func (w *writer) int64(v int64) { w.b = binary.BigEndian.AppendUint64(w.b, uint64(v)) }
func (w *writer) uvarint(v int) { w.b = binary.AppendUvarint(w.b, uint64(v)) }

// length writes the length of an array or of bytes, or -1 for null.
func (w *writer) length(n int) {
	if w.flexible {
		w.uvarint(n + 1)
	} else {
		w.int32(int32(n))
	}
}

func (w *writer) stringLength(n int) {
	if w.flexible {
		w.uvarint(n + 1)
	} else {
		w.int16(int16(n))
	}
}

func (w *writer) string(s string) {
	w.stringLength(len(s))
	w.b = append(w.b, s...)
}

// stringOrNull writes null for an empty string.
func (w *writer) stringOrNull(s string) {
	if s == "" {
		w.stringLength(-1)
	} else {
		w.string(s)
	}
}

// tags starts a section of n tagged fields.
func (w *writer) tags(n int) {
	if w.flexible {
		w.uvarint(n)
	}
}

// tag starts a tagged field of size bytes.
func (w *writer) tag(tag, size int) {
	w.uvarint(tag)
	w.uvarint(size)
}

func count(present bool) int {
	if present {
		return 1
	}
	return 0
}

// Leader points a client whose request came to the wrong broker at the right one.
type Leader struct {
	// Known is false when there is nothing to say.
	Known bool
	ID    int32
	Epoch int32
}

// Node is the address of a broker that a [Leader] names.
type Node struct {
	ID   int32
	Host string
	Port int32
	Rack string
}

func (w *writer) leaderTag(tag int, leader Leader) {
	w.tag(tag, 9)
	w.int32(leader.ID)
	w.int32(leader.Epoch)
	w.tags(0)
}

// nodeTags ends a Produce or Fetch response.
func (w *writer) nodeTags(nodes []Node) {
	w.tags(count(len(nodes) > 0))
	if len(nodes) == 0 {
		return
	}
	field := writer{flexible: true}
	field.length(len(nodes))
	for _, node := range nodes {
		field.int32(node.ID)
		field.string(node.Host)
		field.int32(node.Port)
		field.stringOrNull(node.Rack)
		field.tags(0)
	}
	w.tag(0, len(field.b))
	w.b = append(w.b, field.b...)
}
