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
		index = s.admit(&Entry{key: key, committed: e.committed})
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

// Due reports, cheaply, whether Expire may find anything.
func (s *Store) Due(kind Kind, horizon int64) bool {
	return s.earliest[kind-firstTimed].time <= horizon
}

// Expire deletes up to limit entries of a kind whose time is horizon or earlier, earliest first. OnChange
// gets an entry's last value, but not its deletion. Then expired, if not nil, is called with the entry, and
// may change the store.
func (s *Store) Expire(kind Kind, horizon int64, limit int, expired func(key string, cell []byte)) {
	prefix := indexPrefix + string([]byte{byte(kind)})
	// Starting from the bound also spares the KV a walk over all that was deleted before.
	from := max(s.earliest[kind-firstTimed].index, prefix)
	s.earliest[kind-firstTimed] = nowhere
	s.Scan(from, prefix+"\xff", func(index string, _ []byte) bool {
		// If expired has added an earlier entry, stop, so that the next call takes that one first.
		limit--
		if limit < 0 || number(index[2:]) > horizon || s.earliest[kind-firstTimed].index < index {
			s.lower(kind, index)
			return false
		}
		e := s.entry(indexed(index))
		if cell := e.value; cell != nil {
			s.forward(e)
			s.Set(e, nil)
			if expired != nil {
				expired(e.key, cell)
			}
		}
		return true
	})
}
