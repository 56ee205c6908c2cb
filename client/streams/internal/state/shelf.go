package state

import "github.com/google/btree"

// Shelf is an ordered map that holds what one partition of a store has committed.
// Reads may run at the same time as each other, but not as a change.
type Shelf interface {
	// Get gives a copy of a value, which may be empty, or nil if there is none.
	Get(key string) ([]byte, error)
	// Scan visits keys in order, from lower up to but without upper, until visit
	// returns false. The value is never nil, and is valid only during the call.
	Scan(lower, upper string, visit func(key string, value []byte) bool) error
	// Apply makes the changes in order. A crash may undo the latest calls, but only whole.
	Apply(changes []Change) error
	Clear() error
}

// Change sets a key, or with a nil Value deletes it.
type Change struct {
	Key   string
	Value []byte
}

// Backend holds an application's shelves.
type Backend interface {
	// Shelf gives a shelf by name. The backend may forget one that is no longer referred to.
	Shelf(name string) Shelf
	Close() error
}

// Memory gives a backend whose shelves start empty.
func Memory() Backend { return memory{} }

type memory struct{}

func (memory) Close() error { return nil }

func (memory) Shelf(string) Shelf {
	return memoryShelf{btree.NewG(treeDegree, func(a, b pair) bool { return a.key < b.key })}
}

const treeDegree = 32

type pair struct{ key, value string }

type memoryShelf struct{ tree *btree.BTreeG[pair] }

func (m memoryShelf) Get(key string) ([]byte, error) {
	if p, found := m.tree.Get(pair{key: key}); found {
		return append([]byte{}, p.value...), nil
	}
	return nil, nil
}

func (m memoryShelf) Scan(lower, upper string, visit func(string, []byte) bool) error {
	value := []byte{}
	m.tree.AscendRange(pair{key: lower}, pair{key: upper}, func(p pair) bool {
		value = append(value[:0], p.value...)
		return visit(p.key, value)
	})
	return nil
}

func (m memoryShelf) Apply(changes []Change) error {
	for _, c := range changes {
		if c.Value == nil {
			m.tree.Delete(pair{key: c.Key})
		} else {
			m.tree.ReplaceOrInsert(pair{c.Key, string(c.Value)})
		}
	}
	return nil
}

func (m memoryShelf) Clear() error {
	m.tree.Clear(false)
	return nil
}
