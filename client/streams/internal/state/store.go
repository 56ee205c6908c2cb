package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/google/btree"
)

// Entry is a key in the cache. It may have no value.
type Entry struct {
	key   string
	value []byte
	// timestamp is that of the change that has not been forwarded yet.
	timestamp int64
	// committed says that the KV has the key.
	committed, dirty, unforwarded, used bool
}

// Value is nil if the key has none. It is valid until the entry is next set.
func (e *Entry) Value() []byte { return e.value }

// Key is the whole key, with its kind.
func (e *Entry) Key() string { return e.key }

func (e *Entry) size() int { return entryOverhead + len(e.key) + cap(e.value) }

// Marks are numbers that an operator keeps with its entries, such as its stream time.
type Marks [3]int64

// Store is one partition of a store, as its task sees it. It is for one goroutine.
// After it has called fail, it must not be committed.
type Store struct {
	// Marks commit with the entries.
	Marks Marks
	// OnChange, if set, is called for the changes that were made with Update. A nil cell is a deletion.
	OnChange func(key string, cell []byte, timestamp int64)
	// Eager calls OnChange for every change at once. Otherwise Forward calls it for each key's last change.
	Eager bool

	name  string
	kv    KV
	cache *Cache
	fail  func(error)

	committedMarks Marks
	entries        map[string]*Entry
	dirty          []*Entry
	unforwarded    []*Entry
	// ordered has the dirty entries that a scan can meet: timed ones and their index.
	ordered *btree.BTreeG[*Entry]
	probe   Entry
	// earliest is, for each timed kind, a lower bound of its entries in the index.
	earliest [timedKinds]bound
}

// Open returns a store on a KV that has been restored. fail is called with the KV's errors.
func Open(name string, kv KV, cache *Cache, fail func(error)) *Store {
	s := &Store{
		name: name, kv: kv, cache: cache, fail: fail, entries: map[string]*Entry{},
		ordered: btree.NewG(treeDegree, func(a, b *Entry) bool { return a.key < b.key }),
	}
	cache.stores[s] = struct{}{}
	marks, err := kv.Get(marksKey)
	s.check(err)
	for i := range min(len(marks)/8, len(s.Marks)) {
		s.Marks[i] = int64(binary.BigEndian.Uint64(marks[8*i:]))
	}
	s.committedMarks = s.Marks
	return s
}

// Close drops the changes that have not committed, and gives their memory back to the cache.
func (s *Store) Close() {
	for _, e := range s.entries {
		s.cache.total -= e.size()
		if e.dirty {
			s.cache.dirty -= e.size()
		}
	}
	s.entries = nil
	delete(s.cache.stores, s)
}

func (s *Store) check(err error) {
	if err != nil {
		s.fail(fmt.Errorf("reading store %q: %w", s.name, err))
	}
}

// Entry brings a key into the cache. The result is valid until the cache is trimmed.
func (s *Store) Entry(key []byte) *Entry {
	if e := s.entries[string(key)]; e != nil {
		e.used = true
		return e
	}
	return s.load(string(key))
}

func (s *Store) entry(key string) *Entry {
	if e := s.entries[key]; e != nil {
		return e
	}
	return s.load(key)
}

func (s *Store) load(key string) *Entry {
	value, err := s.kv.Get(key)
	s.check(err)
	return s.admit(&Entry{key: key, value: value, committed: value != nil})
}

func (s *Store) admit(e *Entry) *Entry {
	s.entries[e.key] = e
	s.cache.total += e.size()
	return e
}

// Set copies a cell into an entry, or with nil deletes it.
func (s *Store) Set(e *Entry, cell []byte) {
	if cell == nil && e.value == nil {
		return
	}
	if (cell == nil) != (e.value == nil) && timed(e.key) {
		s.reindex(e, cell != nil)
	}
	s.set(e, cell)
}

func (s *Store) set(e *Entry, value []byte) {
	before := e.size()
	switch {
	case Kind(e.key[0]) < firstTimed:
	case value == nil && !e.committed: // There is no committed entry to hide from a scan.
		s.ordered.Delete(e)
	case !e.dirty || e.value == nil:
		s.ordered.ReplaceOrInsert(e)
	}
	if !e.dirty {
		e.dirty, s.dirty = true, append(s.dirty, e)
		s.cache.dirty += before
	}
	switch {
	case value == nil:
		e.value = nil
	case e.value == nil:
		e.value = slices.Clone(value)
	default:
		e.value = append(e.value[:0], value...)
	}
	growth := e.size() - before
	s.cache.total += growth
	s.cache.dirty += growth
}

// Update is Set for a change that is forwarded to OnChange.
func (s *Store) Update(e *Entry, cell []byte, timestamp int64) {
	if cell == nil && e.value == nil {
		return
	}
	s.Set(e, cell)
	e.timestamp = timestamp
	switch {
	case s.OnChange == nil:
	case s.Eager:
		s.OnChange(e.key, e.value, timestamp)
	case !e.unforwarded:
		e.unforwarded, s.unforwarded = true, append(s.unforwarded, e)
	}
}

// Forward calls OnChange for the changes that were held back. It goes in order of timestamp, so that holding
// them back does not make them late for a window downstream.
func (s *Store) Forward() {
	slices.SortStableFunc(s.unforwarded, func(a, b *Entry) int { return cmp.Compare(a.timestamp, b.timestamp) })
	for _, e := range s.unforwarded {
		s.forward(e)
	}
	clear(s.unforwarded)
	s.unforwarded = s.unforwarded[:0]
}

func (s *Store) forward(e *Entry) {
	// A key that was added and deleted between two commits was never forwarded, so neither is its deletion.
	if e.unforwarded && (e.value != nil || e.committed) {
		s.OnChange(e.key, e.value, e.timestamp)
	}
	e.unforwarded = false
}

// Scan is [KV.Scan] for timed entries, with the changes that have not committed.
// visit may change the store, and then may or may not meet those changes.
func (s *Store) Scan(lower, upper string, visit func(key string, cell []byte) bool) {
	next, more := s.dirtyFrom(lower, false, upper), true
	visitNext := func() {
		if next.value != nil {
			more = visit(next.key, next.value)
		}
		next = s.dirtyFrom(next.key, true, upper)
	}
	s.check(s.kv.Scan(lower, upper, func(key string, value []byte) bool {
		for more && next != nil && next.key < key {
			visitNext()
		}
		switch {
		case !more:
		case next != nil && next.key == key:
			visitNext()
		default:
			more = visit(key, value)
		}
		return more
	}))
	for more && next != nil {
		visitNext()
	}
}

// dirtyFrom returns the first dirty entry that is at or after a key, and before upper.
func (s *Store) dirtyFrom(key string, after bool, upper string) (first *Entry) {
	s.probe.key = key
	s.ordered.AscendGreaterOrEqual(&s.probe, func(e *Entry) bool {
		if after && e.key == key {
			return true
		}
		if e.key < upper {
			first = e
		}
		return false
	})
	return first
}

// entryOverhead is about what an [Entry] and its places in a map and a list take.
const entryOverhead = 160

// Cache is the memory that the stores of one application share. It can exceed its limit only while a record
// is processed. Between records, its owner calls Trim, and commits if it is Full.
type Cache struct {
	limit int
	// total counts the bytes of all entries, and dirty of those that have not committed.
	total, dirty int
	stores       map[*Store]struct{}
}

// NewCache returns a cache of about limit bytes.
func NewCache(limit int) *Cache { return &Cache{limit: limit, stores: map[*Store]struct{}{}} }

// Full reports whether changes take their half of the cache, which only a commit frees.
func (c *Cache) Full() bool { return c.dirty > c.limit/2 }

// Overrun reports whether changes take all of the cache.
func (c *Cache) Overrun() bool { return c.dirty > c.limit }

// Trim evicts committed entries if the cache is over its limit, first those that have not been used since the
// last eviction. It invalidates every [Entry].
func (c *Cache) Trim() {
	if c.total > c.limit {
		c.evict()
	}
}

func (c *Cache) evict() {
	goal := c.limit / 4 * 3
	for range 2 {
		for s := range c.stores {
			for key, e := range s.entries {
				switch {
				case c.total <= goal:
					return
				case e.dirty:
				case e.used:
					e.used = false
				default:
					delete(s.entries, key)
					c.total -= e.size()
				}
			}
		}
	}
}
