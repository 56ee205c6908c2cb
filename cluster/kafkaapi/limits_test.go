package kafkaapi

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
	"github.com/troupe-mq/troupe/testkit/heap"
)

// populate gives every field a value that is not its default, and every array two elements.
func populate(v reflect.Value) {
	if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
		tags.Set(9000, []byte("later"))
		return
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(77)
	case v.CanUint():
		v.SetUint(77)
	case v.CanFloat():
		v.SetFloat(77)
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString("name")
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			populate(v.Field(i))
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	default:
		for i := range v.Len() {
			populate(v.Index(i))
		}
	}
}

// elements counts those of the arrays in a decoded value.
func elements(v reflect.Value) (n int) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += elements(v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type() != reflect.TypeFor[[]byte]():
		for i := range v.Len() {
			n += 1 + elements(v.Index(i))
		}
	}
	return n
}

func TestTheLayoutOfEveryRequestIsKmsgs(t *testing.T) {
	for _, api := range APIs() {
		for version := api.Min; version <= api.Max; version++ {
			full := api.Key.Request()
			populate(reflect.ValueOf(full).Elem())
			full.SetVersion(version)
			request := wire.Request{Key: api.Key, Version: version, Body: full.AppendTo(nil)}
			decoded, err := request.Decode()
			if err != nil {
				t.Fatal(err)
			}
			items, ok := api.countItems(&request)
			if want := elements(reflect.ValueOf(decoded).Elem()); !ok || items < want || items != want && !full.IsFlexible() {
				t.Errorf("%s v%d: %d items, %v, want %d", api.Key.Name(), version, items, ok, want)
			}
			if len(request.Body) > 0 {
				request.Body = request.Body[:len(request.Body)-1]
				if _, ok := api.countItems(&request); ok {
					t.Errorf("%s v%d: the layout ends before the body does", api.Key.Name(), version)
				}
			}
		}
	}
}

// FuzzDecode checks that the count of a request's items bounds what decoding it allocates.
func FuzzDecode(f *testing.F) {
	for _, api := range APIs() {
		for _, version := range []int16{api.Min, api.Max} {
			f.Add(frameOf(wiretest.Sample(api.Key, version, sampled), 77)[wire.SizeLength:])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		request, api, err := ParseRequest(frame)
		if err != nil {
			return
		}
		var decoded kmsg.Request
		items, whole := api.countItems(&request)
		if !whole {
			items = len(frame)
		}
		heap.Within(t, 2*len(frame)+itemBytes*items, func() { decoded, err = request.Decode() })
		if err != nil {
			return
		}
		if !whole && bytes.Equal(decoded.AppendTo(nil), request.Body) || whole && items < elements(reflect.ValueOf(decoded).Elem()) {
			t.Fatalf("counted %d items, %v, in %+v", items, whole, decoded)
		}
		checkRefusal(t, decoded)
	})
}

func checkRefusal(t *testing.T, request kmsg.Request) {
	frame, err := wire.AppendResponse(nil, 77, Refusal(request, 42))
	if err != nil {
		return
	}
	if id, err := wire.ParseResponse(frame[wire.SizeLength:], request.ResponseKind()); id != 77 || err != nil {
		t.Fatalf("the refusal of %+v is unreadable: %v", request, err)
	}
}
