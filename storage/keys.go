package storage

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// keySlot maps a key, known by 128 bits of its SHA-256, to its last offset.
type keySlot struct {
	high, low uint64
	// next is the offset plus one, so that zero means an empty slot.
	next int64
}

const keySlotSize = 24

// keyTable is an open-addressed hash table with no pointers, which grows with the
// keys up to a bound. A producer cannot forge a collision to erase another's key.
type keyTable struct {
	slots           []keySlot
	count, maxSlots int
	// yielder counts each look-up as a step.
	yielder *vfs.Yielder
}

func newKeyTable(bytes int64, yielder *vfs.Yielder) *keyTable {
	// While the table doubles, the old half is still in memory.
	maxSlots := int(max(bytes/keySlotSize*2/3, 4))
	size := maxSlots
	for size > 1024 {
		size /= 2
	}
	return &keyTable{slots: make([]keySlot, size), maxSlots: maxSlots, yielder: yielder}
}

func hashKey(key []byte) (high, low uint64) {
	sum := sha256.Sum256(key)
	return binary.BigEndian.Uint64(sum[:]), binary.BigEndian.Uint64(sum[8:])
}

func (t *keyTable) slot(high, low uint64) *keySlot {
	t.yielder.Step()
	for i := int(low % uint64(len(t.slots))); ; i++ {
		if i == len(t.slots) {
			i = 0
		}
		if s := &t.slots[i]; s.next == 0 || s.high == high && s.low == low {
			return s
		}
	}
}

// put records a key's offset. It reports false if the key is new and the table is full.
func (t *keyTable) put(key []byte, offset int64) bool {
	high, low := hashKey(key)
	s := t.slot(high, low)
	if s.next == 0 {
		if t.count >= len(t.slots)*3/4 {
			if !t.grow() {
				return false
			}
			s = t.slot(high, low)
		}
		t.count++
	}
	*s = keySlot{high: high, low: low, next: offset + 1}
	return true
}

func (t *keyTable) grow() bool {
	old := t.slots
	if 2*len(old) > t.maxSlots {
		return false
	}
	t.slots = make([]keySlot, 2*len(old))
	for _, s := range old {
		if s.next != 0 {
			*t.slot(s.high, s.low) = s
		}
	}
	return true
}

// superseded reports whether the key has a record after the offset.
func (t *keyTable) superseded(key []byte, offset int64) bool {
	return t.slot(hashKey(key)).next > offset+1
}
