// Package table provides the immutable sorted collection of which the metadata is made.
// A changed table shares all but a few B-tree nodes with the one before, and can list
// its differences from that one without reading the other rows.
//
// This package is the broker's own and may change in any release.
package table

import (
	"iter"
	"reflect"
	"slices"

	"github.com/google/btree"
	"github.com/vmihailenco/msgpack/v5"
)

const (
	// degree keeps nodes small, because a change copies one node of each level.
	degree = 8
	// minHistory is how many changed keys even the smallest table remembers.
	minHistory = 64
)

// Row is an element of a table. Compare orders rows by their keys, so a lookup takes a
// row in which only the key fields are set.
//
// A table remembers the rows that it was recently given. A row that points to much memory
// should therefore also have a method Key, which returns the row with only its key fields.
type Row[T any] interface {
	Compare(T) int
}

// Table is a sorted set of rows with distinct keys. The zero value is empty. It is
// immutable, so any number of goroutines may read it and derive other tables from it.
// Two tables that are == have the same rows.
type Table[T Row[T]] struct {
	tree *btree.BTreeG[T]
	last *edit[T]
}

// edit records the keys of one call of With or Without.
type edit[T any] struct {
	previous *edit[T]
	keys     []T
	// total counts the keys of this edit and of all before it.
	total int
}

// Of returns a table of the rows.
func Of[T Row[T]](rows ...T) Table[T] { return Table[T]{}.With(rows...) }

// With returns a table in which the rows replace those that have their keys.
func (t Table[T]) With(rows ...T) Table[T] { return t.edit(rows, (*btree.BTreeG[T]).ReplaceOrInsert) }

// Without returns a table that has no rows with the keys.
func (t Table[T]) Without(keys ...T) Table[T] { return t.edit(keys, (*btree.BTreeG[T]).Delete) }

func (t Table[T]) edit(rows []T, apply func(*btree.BTreeG[T], T) (T, bool)) Table[T] {
	if len(rows) == 0 {
		return t
	}
	next := Table[T]{last: &edit[T]{}}
	if t.tree == nil {
		next.tree = btree.NewG(degree, func(a, b T) bool { return a.Compare(b) < 0 })
	} else {
		// Clone writes to its receiver, which other goroutines may be using, so it gets a copy.
		next.tree = new(*t.tree).Clone()
	}
	for _, row := range rows {
		apply(next.tree, row)
	}
	// The history starts again when it outgrows the table. Changes must then compare all
	// rows, but only once in as many changes as there are rows.
	if t.last != nil && t.last.total+len(rows) <= next.Len()+minHistory {
		*next.last = edit[T]{t.last, slices.Clone(rows), t.last.total + len(rows)}
	}
	for i := range next.last.keys {
		if row, ok := any(&next.last.keys[i]).(interface{ Key() T }); ok {
			next.last.keys[i] = row.Key()
		}
	}
	return next
}

// Len returns the number of rows.
func (t Table[T]) Len() int {
	if t.tree == nil {
		return 0
	}
	return t.tree.Len()
}

// Get returns the row that has the key.
func (t Table[T]) Get(key T) (row T, found bool) {
	if t.tree == nil {
		return row, false
	}
	return t.tree.Get(key)
}

// Floor returns the last row that does not sort after the key.
func (t Table[T]) Floor(key T) (row T, found bool) {
	if t.tree != nil {
		t.tree.DescendLessOrEqual(key, func(last T) bool {
			row, found = last, true
			return false
		})
	}
	return row, found
}

// All yields the rows in order.
func (t Table[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		if t.tree != nil {
			t.tree.Ascend(yield)
		}
	}
}

// From yields, in order, the rows that do not sort before the key.
func (t Table[T]) From(key T) iter.Seq[T] {
	return func(yield func(T) bool) {
		if t.tree != nil {
			t.tree.AscendGreaterOrEqual(key, yield)
		}
	}
}

// Changes yields, in order, each row that differs between older and t, as it was and as it
// is. One of the two is nil for a row that was added or deleted. If the tables derive from
// a common one, the amortized cost is that of the edits since then.
func (t Table[T]) Changes(older Table[T]) iter.Seq2[*T, *T] {
	return func(yield func(before, after *T) bool) {
		keys := t.changedKeys(older)
		slices.SortFunc(keys, T.Compare)
		for _, key := range slices.CompactFunc(keys, func(a, b T) bool { return a.Compare(b) == 0 }) {
			if t.differs(older, key) && !yield(older.find(key), t.find(key)) {
				return
			}
		}
	}
}

// changedKeys returns at least the keys of all rows that differ, some more than once.
func (t Table[T]) changedKeys(older Table[T]) (keys []T) {
	a, b := t.last, older.last
	for a != b && a != nil && b != nil {
		if a.total < b.total {
			a, b = b, a
		}
		keys, a = append(keys, a.keys...), a.previous
	}
	if a == b {
		return keys
	}
	keys = slices.AppendSeq(slices.AppendSeq(keys[:0], t.All()), older.All())
	return slices.DeleteFunc(keys, func(key T) bool { return !t.differs(older, key) })
}

func (t Table[T]) differs(other Table[T], key T) bool {
	a, inT := t.Get(key)
	b, inOther := other.Get(key)
	if reflect.TypeFor[T]().Comparable() {
		return inT != inOther || any(a) != any(b)
	}
	return inT != inOther || !reflect.DeepEqual(a, b)
}

func (t Table[T]) find(key T) *T {
	if row, found := t.Get(key); found {
		return &row
	}
	return nil
}

// IsZero reports whether the table is empty, for msgpack's omitempty.
func (t Table[T]) IsZero() bool { return t.Len() == 0 }

// EncodeMsgpack writes the rows as an array.
func (t Table[T]) EncodeMsgpack(e *msgpack.Encoder) error { return e.Encode(slices.Collect(t.All())) }

// DecodeMsgpack reads an array of rows, which may be in any order.
func (t *Table[T]) DecodeMsgpack(d *msgpack.Decoder) error {
	var rows []T
	err := d.Decode(&rows)
	*t = Of(rows...)
	return err
}
