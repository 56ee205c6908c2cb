package wire

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed means that a frame does not hold what its header says.
var ErrMalformed = errors.New("malformed frame")

// reader takes values off the front of a frame. After the first that is not all
// there it yields zeros, so that callers check once, at the end.
type reader struct {
	rest     []byte
	flexible bool
	bad      bool
}

func (r *reader) fail() { r.rest, r.bad = nil, true }

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.fail()
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) int16() int16 {
	if b := r.take(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (r *reader) int32() int32 {
	if b := r.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (r *reader) uvarint() int {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || n > binary.MaxVarintLen32 || v > math.MaxInt32 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return int(v)
}

// length reads the length of an array or of bytes. Null is negative.
func (r *reader) length() int {
	if r.flexible {
		return r.uvarint() - 1
	}
	return int(r.int32())
}

func (r *reader) nullable(length int) []byte {
	if length < 0 {
		return nil
	}
	return r.take(length)
}

// string gives nil for null.
func (r *reader) string() []byte {
	if r.flexible {
		return r.nullable(r.uvarint() - 1)
	}
	return r.nullable(int(r.int16()))
}

func (r *reader) skipTags() {
	if !r.flexible {
		return
	}
	for n := r.uvarint(); n > 0 && !r.bad; n-- {
		r.uvarint()
		r.take(r.uvarint())
	}
}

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
