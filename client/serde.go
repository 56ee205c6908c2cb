package client

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

// Envelope is what a serializer sees of the record around a key or value. It must
// not change or keep the headers.
type Envelope struct {
	Topic   string
	Headers []Header
}

// Serializer turns keys or values into bytes. It must be safe for concurrent use.
// If it is an [io.Closer], it is closed with its producer.
type Serializer[T any] interface {
	// Serialize returns the bytes of v, or nil for null. It may append them to buf, which is empty and never
	// nil, to save an allocation. It must not keep buf.
	Serialize(buf []byte, v T, in Envelope) ([]byte, error)
}

// Deserializer turns bytes into keys or values. If it is an [io.Closer], it is closed
// with its consumer.
type Deserializer[T any] interface {
	// Deserialize reads data, which is nil for null.
	Deserialize(data []byte, in Envelope) (T, error)
}

// Serde is a serializer with its deserializer.
type Serde[T any] interface {
	Serializer[T]
	Deserializer[T]
}

// SerializerFunc makes a function a [Serializer].
type SerializerFunc[T any] func(buf []byte, v T, in Envelope) ([]byte, error)

// Serialize calls f.
func (f SerializerFunc[T]) Serialize(buf []byte, v T, in Envelope) ([]byte, error) {
	return f(buf, v, in)
}

// DeserializerFunc makes a function a [Deserializer].
type DeserializerFunc[T any] func(data []byte, in Envelope) (T, error)

// Deserialize calls f.
func (f DeserializerFunc[T]) Deserialize(data []byte, in Envelope) (T, error) { return f(data, in) }

// None is the type of a key or value that is not used. It is written as null, and
// whatever is there is ignored on reading. It needs no serializer.
type None struct{}

type noneSerde struct{}

func (noneSerde) Serialize([]byte, None, Envelope) ([]byte, error) { return nil, nil }
func (noneSerde) Deserialize([]byte, Envelope) (None, error)       { return None{}, nil }

// Bytes passes bytes through. A nil slice is null, and an empty one is empty.
func Bytes() Serde[[]byte] { return bytesSerde{} }

type bytesSerde struct{}

func (bytesSerde) Serialize(_, v []byte, _ Envelope) ([]byte, error)   { return v, nil }
func (bytesSerde) Deserialize(data []byte, _ Envelope) ([]byte, error) { return data, nil }

// Int16 matches Java's ShortSerializer: two bytes, big-endian.
func Int16() Serde[int16] { return integer[int16](2) }

// Int32 matches Java's IntegerSerializer: four bytes, big-endian.
func Int32() Serde[int32] { return integer[int32](4) }

// Int64 matches Java's LongSerializer: eight bytes, big-endian.
func Int64() Serde[int64] { return integer[int64](8) }

// Float32 matches Java's FloatSerializer: IEEE 754, big-endian.
func Float32() Serde[float32] {
	return &number[float32]{4,
		func(v float32) uint64 { return uint64(math.Float32bits(v)) },
		func(bits uint64) float32 { return math.Float32frombits(uint32(bits)) },
	}
}

// Float64 matches Java's DoubleSerializer: IEEE 754, big-endian, with one pattern for every NaN.
func Float64() Serde[float64] {
	return &number[float64]{8, func(v float64) uint64 {
		if math.IsNaN(v) {
			return 0x7ff8 << 48
		}
		return math.Float64bits(v)
	}, math.Float64frombits}
}

func integer[T int16 | int32 | int64](size int) Serde[T] {
	return &number[T]{size, func(v T) uint64 { return uint64(v) }, func(bits uint64) T { return T(bits) }}
}

type number[T any] struct {
	size     int
	toBits   func(T) uint64
	fromBits func(uint64) T
}

func (n *number[T]) Serialize(buf []byte, v T, _ Envelope) ([]byte, error) {
	var wide [8]byte
	binary.BigEndian.PutUint64(wide[:], n.toBits(v))
	return append(buf, wide[8-n.size:]...), nil
}

func (n *number[T]) Deserialize(data []byte, _ Envelope) (v T, err error) {
	if data == nil {
		return v, ErrNull
	}
	if len(data) != n.size {
		return v, fmt.Errorf("%T takes %d bytes, and the field has %d", v, n.size, len(data))
	}
	var wide [8]byte
	copy(wide[8-n.size:], data)
	return n.fromBits(binary.BigEndian.Uint64(wide[:])), nil
}

// JSON uses [encoding/json]. It never writes Kafka's null: for that, see [Nullable].
func JSON[T any]() Serde[T] { return &marshaled[T]{json.Marshal, json.Unmarshal} }

// Msgpack uses MessagePack, with structs as maps and "msgpack" field tags.
func Msgpack[T any]() Serde[T] { return &marshaled[T]{marshalMsgpack, unpack.Foreign} }

// marshalMsgpack sorts the keys of the maps whose keys the library can sort.
func marshalMsgpack(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&out)
	err := encoder.SetSortMapKeys(true).Encode(v)
	return out.Bytes(), err
}

type marshaled[T any] struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

func (m *marshaled[T]) Serialize(_ []byte, v T, _ Envelope) ([]byte, error) { return m.marshal(v) }

func (m *marshaled[T]) Deserialize(data []byte, _ Envelope) (v T, err error) {
	if data == nil {
		return v, ErrNull
	}
	err = m.unmarshal(data, &v)
	return v, err
}

// Nullable adds null to a serde, as a nil pointer. A null value deletes its key from a compacted topic. Only
// [Bytes] and Nullable can read null. The other serdes return [ErrNull], so that null is not mistaken for ""
// or 0.
func Nullable[T any](inner Serde[T]) Serde[*T] { return &nullable[T]{inner} }

type nullable[T any] struct{ inner Serde[T] }

func (n *nullable[T]) Serialize(buf []byte, v *T, in Envelope) ([]byte, error) {
	if v == nil {
		return nil, nil
	}
	return n.inner.Serialize(buf, *v, in)
}

func (n *nullable[T]) Deserialize(data []byte, in Envelope) (*T, error) {
	if data == nil {
		return nil, nil
	}
	v, err := n.inner.Deserialize(data, in)
	if err != nil {
		return nil, err
	}
	return &v, nil
}

func (n *nullable[T]) wrapped() any { return n.inner }

// DefaultSerde returns the serde that is used for T when none is named. Only []byte,
// string, *string, numbers and [None] have one.
func DefaultSerde[T any]() (Serde[T], bool) {
	serde, err := defaultSerde[T]("value")
	return serde, err == nil
}

// defaultSerde returns the serde of a type that has only one natural encoding.
func defaultSerde[T any](field string) (Serde[T], error) {
	for _, serde := range []any{Bytes(), String(), Nullable(String()), noneSerde{}, Int16(), Int32(), Int64(), Float32(), Float64()} {
		if match, ok := serde.(Serde[T]); ok {
			return match, nil
		}
	}
	return nil, fmt.Errorf("a %s of type %v has no default encoding: choose one, such as client.JSON", field, reflect.TypeFor[T]())
}

func serializerFor[T any](given Serializer[T], field string) (Serializer[T], error) {
	if given != nil {
		return given, nil
	}
	return defaultSerde[T](field)
}

func deserializerFor[T any](given Deserializer[T], field string) (Deserializer[T], error) {
	if given != nil {
		return given, nil
	}
	return defaultSerde[T](field)
}

// closeAll closes those of plugins that are an [io.Closer], once each.
func closeAll(plugins ...any) error {
	var closed []io.Closer
	var errs []error
	for _, plugin := range plugins {
		if wrapper, ok := plugin.(interface{ wrapped() any }); ok {
			plugin = wrapper.wrapped()
		}
		closer, ok := plugin.(io.Closer)
		if !ok {
			continue
		}
		if reflect.ValueOf(closer).Comparable() {
			if slices.Contains(closed, closer) {
				continue
			}
			closed = append(closed, closer)
		}
		errs = append(errs, closer.Close())
	}
	return errors.Join(errs...)
}
