package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/troupe-mq/troupe/messages/wire"
)

// layout lists the fields of a request, or of a struct in it, in the order of Kafka's schema and
// without the tagged ones. An array element may take one byte to send and hundreds to decode and
// answer. kmsg cannot bound what it allocates and does not publish its schemas, so the elements
// are counted first, by walking the bytes. A test holds every layout against kmsg.
type layout []field

type field struct {
	// skip moves past one value, and counts the items in it.
	skip func(*scanner)
	// The field is in the versions from first on, and before end unless that is zero.
	first, end int16
}

func (f field) since(version int16) field { return field{f.skip, version, f.end} }
func (f field) until(version int16) field { return field{f.skip, f.first, version + 1} }

// The types of field. A boolean is an i8 and a float an i64. Nullable types need no names of their own.
var (
	i8, i16, i32, i64, uuid = fixed(1), fixed(2), fixed(4), fixed(8), fixed(16)

	str  = field{skip: func(s *scanner) { s.Span(s.length(2)) }}
	blob = field{skip: func(s *scanner) { s.Span(s.length(4)) }}
)

func fixed(size int) field { return field{skip: func(s *scanner) { s.Span(size) }} }

func array(element field) field {
	return field{skip: func(s *scanner) {
		for n := s.length(4); n > 0 && s.Ok(); n-- {
			s.items++
			element.skip(s)
		}
	}}
}

// structs is an array of structs.
func structs(fields ...field) field { return array(field{skip: layout(fields).skip}) }

// optional is a struct that may be null.
func optional(fields ...field) field {
	return field{skip: func(s *scanner) {
		if s.Int8() != -1 {
			layout(fields).skip(s)
		}
	}}
}

func (l layout) skip(s *scanner) {
	for _, f := range l {
		if s.version >= f.first && (f.end == 0 || s.version < f.end) {
			f.skip(s)
		}
	}
	if s.flexible {
		for n := s.Uvarint(); n > 0 && s.Ok(); n-- {
			s.Uvarint()
			s.items += 1 + len(s.Span(int(s.Uvarint())))/32 // A tagged field may itself hold an array.
		}
	}
}

type scanner struct {
	kbin.Reader
	version  int16
	flexible bool
	items    int
}

// length reads a length that has width bytes unless the version is flexible. Null gives zero.
func (s *scanner) length(width int) int {
	switch {
	case s.flexible:
		return max(int(int32(s.Uvarint())-1), 0)
	case width == 2:
		return max(int(s.Int16()), 0)
	default:
		return max(int(s.Int32()), 0)
	}
}

// countItems counts the array elements and tagged fields of a request. whole is false if it is cut short.
func (a *API) countItems(request *wire.Request) (items int, whole bool) {
	s := scanner{Reader: kbin.Reader{Src: request.Body}, version: request.Version, flexible: request.Version >= a.firstFlexible}
	a.layout.skip(&s)
	return s.items, s.Ok()
}
