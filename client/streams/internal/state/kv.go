package state

import "github.com/google/btree"

// KV is an ordered key-value map with the committed state of one partition of a store. Reads may run
// concurrently with each other, but not with a write.
type KV interface {
	// Get returns a copy of a value, which may be empty, or nil if there is none.
	Get(key string) ([]byte, error)
	// Scan visits keys in order, from lower up to but without upper, until visit
	// returns false. The value is never nil, and is valid only during the call.
	Scan(lower, upper string, visit func(key string, value []byte) bool) error
	// Apply makes the changes in order, atomically. A crash may undo the latest calls.
	Apply(changes []Change) error
	Clear() error
}

// Change sets a key, or with a nil Value deletes it.
type Change struct {
	Key   string
	Value []byte
}

// Backend holds an application's KVs.
type Backend interface {
	// KV returns a KV by name. The backend may forget one that is no longer referred to.
	KV(name string) KV
	Close() error
}

// Memory returns a backend whose KVs start empty.
func Memory() Backend { return memory{} }

type memory struct{}

func (memory) Close() error { return nil }

func (memory) KV(string) KV {
	return memoryKV{btree.NewG(treeDegree, func(a, b pair) bool { return a.key < b.key })}
}

const treeDegree = 32

type pair struct{ key, value string }

type memoryKV struct{ tree *btree.BTreeG[pair] }

func (m memoryKV) Get(key string) ([]byte, error) {
	if p, found := m.tree.Get(pair{key: key}); found {
		return append([]byte{}, p.value...), nil
	}
	return nil, nil
}

func (m memoryKV) Scan(lower, upper string, visit func(string, []byte) bool) error {
	value := []byte{}
	m.tree.AscendRange(pair{key: lower}, pair{key: upper}, func(p pair) bool {
		value = append(value[:0], p.value...)
		return visit(p.key, value)
	})
	return nil
}

func (m memoryKV) Apply(changes []Change) error {
	for _, c := range changes {
		if c.Value == nil {
			m.tree.Delete(pair{key: c.Key})
		} else {
			m.tree.ReplaceOrInsert(pair{c.Key, string(c.Value)})
		}
	}
	return nil
}

func (m memoryKV) Clear() error {
	m.tree.Clear(false)
	return nil
}
