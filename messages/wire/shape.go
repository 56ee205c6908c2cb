package wire

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// shape is the layout of a value in one version of a request. kmsg has no way to bound
// what it allocates, and does not publish its schemas, so shapes are learnt from what its
// encoder makes of each field.
type shape struct {
	kind shapeKind
	// size is that of a fixed value.
	size int
	// parts is a struct's fields but the tagged ones, or the one element of an array or an option.
	parts []shape
}

type shapeKind uint8

const (
	fixedShape shapeKind = iota
	stringShape
	bytesShape
	arrayShape
	structShape
	optionShape
)

// shapes has, by key and version, a function that learns the shape at its first call.
var shapes = func() [][]func() shape {
	table := make([][]func() shape, kmsg.MaxKey+1)
	for _, api := range apis {
		for version := range api.Max + 1 {
			table[api.Key] = append(table[api.Key], sync.OnceValue(func() shape {
				request := api.Key.Request()
				request.SetVersion(version)
				return structOf(request, reflect.ValueOf(request).Elem())
			}))
		}
	}
	return table
}()

// Items counts the array elements and tagged fields of the body, without allocating. Each
// may take hundreds of bytes to decode and answer, and as little as one to send. ok is
// false if the body is cut short.
func (r *Request) Items() (items int, ok bool) {
	body, s := reader{rest: r.Body, flexible: r.API.Flexible(r.Version)}, shapes[r.API.Key][r.Version]()
	items = s.pass(&body)
	return items, !body.bad
}

func (s *shape) pass(r *reader) (items int) {
	switch s.kind {
	case fixedShape:
		r.take(s.size)
	case stringShape:
		r.string()
	case bytesShape:
		r.nullable(r.length())
	case arrayShape:
		for n := r.length(); n > 0 && !r.bad; n-- {
			items += 1 + s.parts[0].pass(r)
		}
	case optionShape:
		if mark := r.take(1); mark != nil && int8(mark[0]) != -1 {
			items = s.parts[0].pass(r)
		}
	case structShape:
		for i := range s.parts {
			items += s.parts[i].pass(r)
		}
		if r.flexible {
			// A tagged field may itself hold an array.
			for n := r.uvarint(); n > 0 && !r.bad; n-- {
				r.uvarint()
				items += 1 + len(r.take(r.uvarint()))/32
			}
		}
	}
	return items
}

// structOf learns the shape of v, which is part of request and has its default values.
func structOf(request kmsg.Request, v reflect.Value) shape {
	s := shape{kind: structShape}
	for i := range v.NumField() {
		field := v.Field(i)
		if field.Type() == reflect.TypeFor[kmsg.Tags]() || v.Addr().Interface() == request && v.Type().Field(i).Name == "Version" {
			continue
		}
		if part, present := fieldOf(request, field); present {
			s.parts = append(s.parts, part)
		}
	}
	return s
}

// fieldOf tries three values in a field. It is absent from the version if they make no
// difference, and tagged if leaving its default costs more than the next step does.
func fieldOf(request kmsg.Request, v reflect.Value) (s shape, present bool) {
	if v.Kind() == reflect.Struct {
		s = structOf(request, v)
		return s, len(s.parts) > 0
	}
	was := reflect.New(v.Type()).Elem()
	was.Set(v)
	defer v.Set(was)
	if v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct {
		v.Set(reflect.New(v.Type().Elem()))
		s = structOf(request, v.Elem())
		return shape{kind: optionShape, parts: []shape{s}}, len(s.parts) > 0
	}
	var encoded [3][]byte
	for n := range encoded {
		if n > 0 {
			vary(v, n)
		}
		encoded[n] = request.AppendTo(nil)
	}
	first, second := len(encoded[1])-len(encoded[0]), len(encoded[2])-len(encoded[1])
	if bytes.Equal(encoded[0], encoded[1]) || first != second {
		return shape{}, false
	}
	return valueOf(request, v), true
}

func valueOf(request kmsg.Request, v reflect.Value) shape {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		return structOf(request, v)
	case kind == reflect.String || kind == reflect.Pointer:
		return shape{kind: stringShape}
	case kind != reflect.Slice:
		return shape{kind: fixedShape, size: int(v.Type().Size())}
	case v.Type() == reflect.TypeFor[[]byte]():
		return shape{kind: bytesShape}
	default:
		return shape{kind: arrayShape, parts: []shape{valueOf(request, v.Index(0))}}
	}
}

// vary changes a value, and makes it n longer than an empty one if it has a length.
func vary(v reflect.Value, n int) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(v.Int() ^ int64(n))
	case v.CanUint():
		v.SetUint(v.Uint() ^ uint64(n))
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	case kind == reflect.Bool:
		v.SetBool(v.Bool() != (n == 1))
	case kind == reflect.String:
		v.SetString(v.String() + "x")
	case kind == reflect.Array:
		vary(v.Index(0), n)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		for range n {
			vary(v.Elem(), n)
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			if element, ok := reflect.TypeAssert[interface{ Default() }](v.Index(i).Addr()); ok {
				element.Default()
			}
		}
	}
}
