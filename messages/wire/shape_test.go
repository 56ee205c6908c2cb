package wire

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// populate changes every field, and gives every array two elements.
func populate(v reflect.Value) {
	if v.Kind() != reflect.Struct {
		vary(v, 2)
		vary(v, 1)
		if v.Kind() == reflect.Slice {
			vary(v, 2)
			populate(v.Index(0))
		}
		return
	}
	if tags, ok := v.Addr().Interface().(*kmsg.Tags); ok {
		tags.Set(9000, []byte("later"))
		return
	}
	for i := range v.NumField() {
		populate(v.Field(i))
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

func TestTheShapeOfEveryRequestIsKmsgs(t *testing.T) {
	for _, api := range APIs() {
		for version := api.Min; version <= api.Max; version++ {
			full := api.Key.Request()
			populate(reflect.ValueOf(full).Elem())
			full.SetVersion(version)
			request := Request{API: Lookup(api.Key.Int16()), Version: version, Body: full.AppendTo(nil)}
			decoded, err := request.Decode()
			if err != nil {
				t.Fatal(err)
			}
			items, ok := request.Items()
			if want := elements(reflect.ValueOf(decoded).Elem()); !ok || items < want || items != want && !full.IsFlexible() {
				t.Errorf("%s v%d: %d items, %v, want %d", api.Key.Name(), version, items, ok, want)
			}
			if len(request.Body) > 0 {
				request.Body = request.Body[:len(request.Body)-1]
				if _, ok := request.Items(); ok {
					t.Errorf("%s v%d: the shape ends before the body does", api.Key.Name(), version)
				}
			}
		}
	}
}
