package metadata_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// rowType returns the type of the rows of a table or of [metadata.Topics].
func rowType(t reflect.Type) (reflect.Type, bool) {
	if with, found := t.MethodByName("With"); found && with.Type.IsVariadic() {
		return with.Type.In(1).Elem(), true
	}
	return nil, false
}

// difference compares metadata by content.
func difference(a, b any) string {
	isTable := func(p cmp.Path) bool {
		_, is := rowType(p.Last().Type())
		return is
	}
	rows := cmp.Transformer("rows", func(table any) (rows []any) {
		for row := range reflect.ValueOf(table).MethodByName("All").Call(nil)[0].Seq() {
			rows = append(rows, row.Interface())
		}
		return rows
	})
	// cmp would otherwise trust Partition.Equal, which is among the things under test.
	partition := cmp.Transformer("state", func(p *metadata.Partition) string { return fmt.Sprintf("%+v", *p) })
	return cmp.Diff(a, b, cmp.FilterPath(isTable, rows), partition, cmpopts.EquateEmpty())
}

// filler gives every collection one element, and every other field the value 1, except for
// the field whose path is odd, which gets 2 or false. It lists the paths that it has filled.
type filler struct {
	odd   string
	paths []string
}

func (f *filler) fill(v reflect.Value, path string) {
	if row, isTable := rowType(v.Type()); isTable {
		v.Set(v.MethodByName("With").Call([]reflect.Value{f.make(row, path)})[0])
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(f.make(v.Type().Elem(), path).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, f.make(v.Type().Elem(), path)))
	case reflect.Array:
		f.fill(v.Index(0), path)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(f.make(v.Type().Key(), path+".key"), f.make(v.Type().Elem(), path+".value"))
	case reflect.Struct:
		for field, value := range v.Fields() {
			f.fill(value, path+"."+field.Name)
		}
	default:
		f.paths = append(f.paths, path)
		n := 1
		if path == f.odd {
			n = 2
		}
		switch v.Kind() {
		case reflect.Bool:
			v.SetBool(n == 1)
		case reflect.String:
			v.SetString(fmt.Sprint(n))
		default:
			v.Set(reflect.ValueOf(n).Convert(v.Type()))
		}
	}
}

func (f *filler) make(t reflect.Type, path string) reflect.Value {
	v := reflect.New(t).Elem()
	f.fill(v, path)
	return v
}

func (f *filler) image() metadata.Image {
	return f.make(reflect.TypeFor[metadata.Image](), "Image").Interface().(metadata.Image)
}

// commit takes a draft that has been edited into want through a stored delta and a snapshot.
func commit(t *testing.T, base *metadata.Image, want metadata.Image) *metadata.Image {
	t.Helper()
	draft := policy.New(defaults, nil).Draft(base)
	draft.Image = want
	delta := draft.Delta()
	if delta == nil {
		t.Fatal("the draft has dropped the change: add an entry to kinds")
	}
	applied := must(base.Apply(must(metadata.DecodeDelta(delta.Encode()))))
	want.Position = delta.Position()
	if diff := difference(&want, applied); diff != "" {
		t.Fatalf("the delta has dropped a change (-want +got): add an entry to kinds\n%s", diff)
	}
	if diff := difference(&want, must(metadata.DecodeImage(applied.Encode()))); diff != "" {
		t.Fatalf("the snapshot has dropped a field (-want +got):\n%s", diff)
	}
	return applied
}

func TestEveryFieldSurvives(t *testing.T) {
	var all filler
	full := commit(t, metadata.EmptyImage(), all.image())
	for _, path := range all.paths {
		switch path {
		case "Image.Position.Generation", "Image.Position.Sequence", "Image.Position.Hash":
			// A new position is no change of its own.
		case "Image.Topics.Name", "Image.Access.Bootstrapped":
			// A topic cannot be renamed, nor a bootstrap user forgotten.
		default:
			t.Run(path, func(t *testing.T) {
				want := (&filler{odd: path}).image()
				if difference(want.Brokers, full.Brokers) == "" {
					want.Brokers = full.Brokers // Otherwise the delta would never be empty.
				}
				commit(t, full, want)
			})
		}
	}
	t.Run("deletion", func(t *testing.T) {
		commit(t, full, metadata.Image{
			ClusterID: full.ClusterID, Position: full.Position, Level: full.Level, NextProducerID: full.NextProducerID,
			Access: metadata.Access{Bootstrapped: full.Access.Bootstrapped, Decoy: full.Access.Decoy},
		})
	})
}
