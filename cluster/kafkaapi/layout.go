package kafkaapi

import (
	"github.com/troupe-mq/troupe/messages/wire"
)

// layout lists the fields of a request, or of a struct in it, in the order of Kafka's schema and
// without the tagged ones. An array element may take one byte to send and hundreds to decode and
// answer. kmsg cannot bound what it allocates and does not publish its schemas, so the elements
// are counted first, by walking the bytes. A test holds every layout against kmsg.
type layout []field

type field struct {
	kind fieldKind
	size int // of a fixed value
	// parts is the fields of a struct, or the one element of an array.
	parts []field
	// The field is in the versions from first on, and before end unless that is zero.
	first, end int16
}

type fieldKind uint8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	arrayField
	structField
	optionalField // a struct that may be null
)

// The types of field. A boolean is an i8 and a float an i64. Strings, bytes and arrays may be null.
var (
	i8, i16, i32, i64, uuid = field{size: 1}, field{size: 2}, field{size: 4}, field{size: 8}, field{size: 16}
	str, blob               = field{kind: stringField}, field{kind: bytesField}
)

func array(element field) field      { return field{kind: arrayField, parts: []field{element}} }
func structs(fields ...field) field  { return array(field{kind: structField, parts: fields}) }
func optional(fields ...field) field { return field{kind: optionalField, parts: fields} }

func (f field) since(version int16) field { f.first = version; return f }
func (f field) until(version int16) field { f.end = version + 1; return f }

type scanner struct {
	wire.Reader
	version int16
	items   int
}

// skip moves past one value, and counts the items in it.
func (s *scanner) skip(f *field) {
	switch f.kind {
	case fixedField:
		s.Span(f.size)
	case stringField:
		s.Text()
	case bytesField:
		s.Blob()
	case arrayField:
		for n := s.Length(); n > 0 && s.Ok(); n-- {
			s.items++
			s.skip(&f.parts[0])
		}
	case structField, optionalField:
		if f.kind == optionalField && s.Int8() == -1 {
			return
		}
		for i := range f.parts {
			if part := &f.parts[i]; s.version >= part.first && (part.end == 0 || s.version < part.end) {
				s.skip(part)
			}
		}
		tags, bytes := s.SkipTags()
		s.items += tags + bytes/32 // A tagged field may itself hold an array.
	}
}

// countItems counts the array elements and tagged fields of a request. whole is false if it is cut short.
func (a *API) countItems(request *wire.Request) (items int, whole bool) {
	s := scanner{Reader: wire.NewReader(request.Body, request.Version >= a.firstFlexible), version: request.Version}
	s.skip(&field{kind: structField, parts: a.layout})
	return s.items, s.Ok()
}
