package state

import "math"

// bound is a place in the index of one kind. The zero value is its start.
type bound struct {
	index string
	time  int64
}

var nowhere = bound{indexPrefix + indexPrefix, math.MaxInt64}

// reindex is called before a timed entry appears or goes.
func (s *Store) reindex(e *Entry, present bool) {
	key := indexOf(e.key)
	index := s.entries[key]
	if index == nil {
		index = s.admit(&Entry{key: key, shelved: e.shelved})
	}
	if !present {
		s.set(index, nil)
		return
	}
	s.set(index, []byte{})
	s.lower(Kind(e.key[0]), key)
}

func (s *Store) lower(kind Kind, index string) {
	if earliest := &s.earliest[kind-firstTimed]; index < earliest.index {
		*earliest = bound{index, number(index[2:])}
	}
}

// Due reports, cheaply, whether Sweep may find anything.
func (s *Store) Due(kind Kind, horizon int64) bool {
	return s.earliest[kind-firstTimed].time <= horizon
}

// Sweep deletes up to limit entries of a kind whose time is horizon or earlier,
// earliest first. OnChange hears of an entry's last value, and not of its deletion.
// Then swept, unless it is nil, is given what was deleted, and may change the store.
func (s *Store) Sweep(kind Kind, horizon int64, limit int, swept func(key string, cell []byte)) {
	prefix := indexPrefix + string([]byte{byte(kind)})
	// Starting from the bound also spares the shelf a walk over all that was deleted before.
	from := max(s.earliest[kind-firstTimed].index, prefix)
	s.earliest[kind-firstTimed] = nowhere
	s.Scan(from, prefix+"\xff", func(index string, _ []byte) bool {
		// What swept has added earlier than this comes first, in the next call.
		limit--
		if limit < 0 || number(index[2:]) > horizon || s.earliest[kind-firstTimed].index < index {
			s.lower(kind, index)
			return false
		}
		e := s.entry(indexed(index))
		if cell := e.value; cell != nil {
			s.announce(e)
			s.Set(e, nil)
			if swept != nil {
				swept(e.key, cell)
			}
		}
		return true
	})
}
