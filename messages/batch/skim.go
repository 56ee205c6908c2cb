package batch

import "encoding/binary"

// skim checks a record that is larger than the window without ever holding it. The record has
// length bytes. In the result, only the deltas and whether the key is nil are meaningful.
func (c *cursor) skim(r *rawRecord, length int64) error {
	s := skimmer{cursor: *c, left: length}
	s.skip(1)
	*r = rawRecord{timestampDelta: s.varint(), offsetDelta: s.varint()}
	if s.field() {
		r.key = []byte{}
	}
	s.field()
	headers := s.varint()
	for ; headers > 0 && s.err == nil; headers-- {
		if named := s.field(); !named && s.err == nil {
			return errRecord
		}
		s.field()
	}
	c.window = s.window
	if s.err == nil && (headers < 0 || s.left > 0) {
		return errRecord
	}
	return s.err
}

// skimmer passes over the bytes of one record. After an error it does nothing.
type skimmer struct {
	// cursor is a copy, since a pointer would move every cursor to the heap.
	cursor
	left int64
	err  error
}

func (s *skimmer) skip(n int64) {
	if s.err == nil && n > s.left {
		s.err = errRecord
	}
	for n > 0 && s.err == nil {
		step := min(n, int64(len(s.window)))
		s.window, s.left, n = s.window[step:], s.left-step, n-step
		if n > 0 {
			var more bool
			more, s.err = s.fill()
			if !more && s.err == nil {
				s.err = errCount
			}
		}
	}
}

func (s *skimmer) varint() int64 {
	if s.err == nil && len(s.window) < binary.MaxVarintLen64 {
		_, s.err = s.fill()
	}
	value, size := varint(s.window, 0)
	if s.err == nil && size == bad {
		s.err = errRecord
	}
	s.skip(int64(size))
	return value
}

// field reports whether the field is not null.
func (s *skimmer) field() bool {
	length := s.varint()
	s.skip(length)
	return length >= 0
}
