package kafkaapi

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// itemBytes is about what an item of a request takes to decode, serve and answer.
	itemBytes = 512
	// maxRepeats bounds how often a request may ask about something that it has named already. The
	// answer for a name can be thousands of times its size. With this bound, the size of a response
	// follows the size of what the broker holds.
	maxRepeats = 100
)

func (c *connection) CheckSize(size int, start []byte) error {
	if size > smallFrame && len(start) >= 2 {
		key := int16(binary.BigEndian.Uint16(start))
		if api := Lookup(key); api == nil {
			return fmt.Errorf("%w: %s (key %d)", wire.ErrUnsupported, kmsg.NameForKey(key), key)
		} else if size > api.MaxFrame {
			return fmt.Errorf("%w: %s claims %d bytes, and may have %d", wire.ErrMalformed, api.Key.Name(), size, api.MaxFrame)
		}
	}
	switch session := c.signIn; {
	case session == nil || session.Known() || size <= int(session.Settings.MaxFrame):
	case !c.pipeline.Drained(): // The request in flight may be the one that signs in.
		return transport.ErrWait
	case !session.Known():
		return signInError("a request of %d bytes came first, and sasl.server.max.receive.size is %d", size, session.Settings.MaxFrame)
	}
	return nil
}

func (c *connection) Cost(frame []byte) (bytes int, mayWait bool, err error) {
	header, api, err := ParseRequest(frame)
	if err != nil {
		return 0, false, nil // Offer says what is wrong with it.
	}
	items, whole := api.countItems(&header)
	if most := maxItems(c.gateway.config.Backend.View()); items > most {
		return 0, false, tooManyItems(api, most)
	} else if !whole {
		return 0, false, fmt.Errorf("%w: %s version %d is cut short", wire.ErrMalformed, api.Key.Name(), header.Version)
	}
	bytes = items * itemBytes
	if api.Key != kmsg.Produce { // Only Produce is served without a copy of its frame.
		bytes += len(frame)
	}
	return bytes, api.waits, nil
}

func maxItems(view *metadata.View) int { return int(view.Settings.Limits.RequestItems) }

func tooManyItems(api *API, most int) error {
	return fmt.Errorf("%w: %s lists over %d items, which is socket.request.max.items", wire.ErrMalformed, api.Key.Name(), most)
}

// subject is something that a request asks about.
type subject struct {
	owner, topic string
	id           [16]byte
	index        int32
}

// nameCounter counts the names in a request, and the repeats among them.
type nameCounter struct {
	seen          map[subject]struct{}
	most, repeats int
}

func (c *nameCounter) add(name subject) {
	if _, repeated := c.seen[name]; repeated {
		c.repeats++
	} else if len(c.seen) <= c.most {
		c.seen[name] = struct{}{}
	}
}

func (c *nameCounter) addKeys(keys []string) {
	for _, key := range keys {
		c.add(subject{owner: key})
	}
}

func (c *nameCounter) addPartitions(of subject, indexes []int32) {
	for _, of.index = range indexes {
		c.add(of)
	}
}

// checkNames refuses a request that would multiply the broker's state in its answer.
func (a *API) checkNames(request kmsg.Request, most int) error {
	c := nameCounter{seen: make(map[subject]struct{}), most: most}
	a.names(request, &c)
	if len(c.seen) > most {
		return tooManyItems(a, most)
	} else if c.repeats > maxRepeats {
		return fmt.Errorf("%w: %s repeats over %d names", wire.ErrMalformed, a.Key.Name(), maxRepeats)
	}
	return nil
}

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
