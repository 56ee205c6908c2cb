package producer

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Table is the state of all of a log's producers and their transactions. The zero value is empty.
type Table struct {
	byID map[int64]*State
	// open holds the first offsets of the transactions with no marker, in order.
	open []int64
	// unreplicated holds the transactions whose marker is not below the high watermark, and so
	// may yet be cut. Both fields rise: a transaction that lies within a later one cannot hold
	// the last stable offset back any further, and is dropped.
	unreplicated []endedTransaction
	// No producer that can expire was last seen before oldestSeen. lastExpiry is when Expire last ran.
	oldestSeen, lastExpiry int64
}

// endedTransaction spans from a transaction's first batch to its marker.
type endedTransaction struct {
	First, Marker int64
}

// Get returns a copy of a producer's state, which is blank if the table does not know the producer.
func (t *Table) Get(id int64) (state State, known bool) {
	if p := t.byID[id]; p != nil {
		return *p, true
	}
	return newState(id), false
}

func (t *Table) getOrAdd(id, now int64) *State {
	p := t.byID[id]
	if p == nil {
		if len(t.byID) == 0 {
			t.byID, t.oldestSeen = map[int64]*State{}, now
		}
		p = new(newState(id))
		t.byID[id] = p
	}
	return p
}

// Apply accounts for a stored batch that has a producer. If the batch aborts a transaction, Apply returns that.
func (t *Table) Apply(b batch.Batch, highWatermark, now int64) (_ Abort, aborted bool) {
	p := t.getOrAdd(b.ProducerID(), now)
	first := p.TransactionStart
	p.Apply(b, now)
	switch {
	case first < 0 && p.TransactionStart >= 0:
		t.open = append(t.open, p.TransactionStart)
	case first >= 0 && p.TransactionStart < 0:
		t.endTransaction(first, b.LastOffset())
		t.SetHighWatermark(highWatermark)
		marker, _ := b.Marker()
		return Abort{ProducerID: p.ID, First: first, Marker: b.LastOffset(), lastStable: min(t.firstOpen(), b.NextOffset())}, !marker.Commit
	}
	return Abort{}, false
}

func (t *Table) endTransaction(first, marker int64) {
	if i, found := slices.BinarySearch(t.open, first); found {
		t.open = slices.Delete(t.open, i, i+1)
	}
	n := len(t.unreplicated)
	for n > 0 && t.unreplicated[n-1].First >= first {
		n--
	}
	t.unreplicated = append(t.unreplicated[:n], endedTransaction{First: first, Marker: marker})
}

// SetHighWatermark forgets the transactions whose markers are below the offset.
func (t *Table) SetHighWatermark(offset int64) {
	n := 0
	for n < len(t.unreplicated) && t.unreplicated[n].Marker < offset {
		n++
	}
	t.unreplicated = slices.Delete(t.unreplicated, 0, n)
}

func (t *Table) firstOpen() int64 {
	if len(t.open) == 0 {
		return math.MaxInt64
	}
	return t.open[0]
}

// FirstUnstable returns the first offset of any transaction that has no marker below the high watermark, or math.MaxInt64.
func (t *Table) FirstUnstable() int64 {
	if len(t.unreplicated) == 0 {
		return t.firstOpen()
	}
	return min(t.firstOpen(), t.unreplicated[0].First)
}

// ExpiryDue returns when to call Expire, or math.MaxInt64. It spaces the calls out, since each visits every producer.
func (t *Table) ExpiryDue(expiryMs int64) int64 {
	const longestPauseMs = 600_000
	if len(t.byID) == 0 {
		return math.MaxInt64
	}
	return max(t.oldestSeen+min(expiryMs, math.MaxInt64/2), t.lastExpiry+min(expiryMs/10, longestPauseMs))
}

// Expire forgets the producers that have been silent for that long and have no open transaction.
func (t *Table) Expire(expiryMs, now int64) {
	t.oldestSeen, t.lastExpiry = now, now
	for id, p := range t.byID {
		switch {
		case p.TransactionStart >= 0:
		case now-p.LastSeen >= expiryMs:
			delete(t.byID, id)
		default:
			t.oldestSeen = min(t.oldestSeen, p.LastSeen)
		}
	}
}

// Snapshot is the stored form of a table, as of an offset.
type Snapshot struct {
	Offset int64
	// Producers is sorted by ID.
	Producers    []State
	Unreplicated []endedTransaction
}

// Snapshot returns a copy of the table that shares no memory with it.
func (t *Table) Snapshot(offset int64) Snapshot {
	s := Snapshot{Offset: offset, Producers: make([]State, 0, len(t.byID)), Unreplicated: slices.Clone(t.unreplicated)}
	for _, p := range t.byID {
		s.Producers = append(s.Producers, *p)
	}
	slices.SortFunc(s.Producers, func(a, b State) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

// Valid reports whether a decoded snapshot is safe to restore.
func (s *Snapshot) Valid() bool {
	return !slices.ContainsFunc(s.Producers, func(p State) bool { return p.SentCount < 0 || p.SentCount > rememberedBatches })
}

// Restore returns the table of which s is a snapshot.
func (s *Snapshot) Restore() Table {
	t := Table{unreplicated: slices.Clone(s.Unreplicated)}
	for _, p := range s.Producers {
		*t.getOrAdd(p.ID, p.LastSeen) = p
		t.oldestSeen = min(t.oldestSeen, p.LastSeen)
		if p.TransactionStart >= 0 {
			t.open = append(t.open, p.TransactionStart)
		}
	}
	slices.Sort(t.open)
	return t
}

// Staged holds the states that producers will have once the batches of one write are stored.
// It lets a leader check each batch against those before it, without changing the table.
type Staged struct {
	states []State
	// slots indexes states by producer ID.
	slots map[int64]int
}

// Get returns a producer's staged state, which starts as a copy from the table. It is valid until the next call.
func (s *Staged) Get(id int64, t *Table) *State {
	slot, ok := s.slots[id]
	if !ok {
		if s.slots == nil {
			s.slots = map[int64]int{}
		}
		state, _ := t.Get(id)
		slot, s.states = len(s.states), append(s.states, state)
		s.slots[id] = slot
	}
	return &s.states[slot]
}

// AtLimit reports whether the table and the staged batches together have that many producers.
func (s *Staged) AtLimit(limit int, t *Table) bool {
	count := len(t.byID)
	if count+len(s.states) < limit {
		return false
	}
	for _, p := range s.states {
		if p.Epoch >= 0 && t.byID[p.ID] == nil {
			count++
		}
	}
	return count >= limit
}

// Reset forgets the staged states, and keeps their memory.
func (s *Staged) Reset() {
	clear(s.slots)
	s.states = s.states[:0]
}

// AbortSize is the size of an entry of Kafka's .txnindex file:
//
//	version 0: 2 | producer ID: 8 | first offset: 8 | marker's offset: 8 | last stable offset: 8
const AbortSize = 34

// Abort is an aborted transaction, from the offset of its first batch to that of its marker.
type Abort struct {
	ProducerID    int64
	First, Marker int64
	// lastStable is an offset before which no transaction with a later marker starts.
	lastStable int64
}

// Encode appends the transaction as an entry of a .txnindex file.
func (a Abort) Encode(dst []byte) []byte {
	dst = append(dst, 0, 0)
	for _, n := range [...]int64{a.ProducerID, a.First, a.Marker, a.lastStable} {
		dst = binary.BigEndian.AppendUint64(dst, uint64(n))
	}
	return dst
}

// Aborts lists aborted transactions in the order of their markers.
type Aborts []Abort

// Decode appends the entries of a .txnindex file, whose length must be a multiple of [AbortSize].
func (list Aborts) Decode(data []byte) Aborts {
	for entry := range slices.Chunk(data, AbortSize) {
		number := func(i int) int64 { return int64(binary.BigEndian.Uint64(entry[2+8*i:])) }
		list = append(list, Abort{number(0), number(1), number(2), number(3)})
	}
	return list
}

// From returns the transactions whose marker is at or after an offset.
func (list Aborts) From(offset int64) Aborts {
	return list[sort.Search(len(list), func(i int) bool { return list[i].Marker >= offset }):]
}

// Overlapping returns the transactions that overlap the offsets [from, to), sorted by first offset.
func (list Aborts) Overlapping(from, to int64) (found []messages.AbortedTransaction) {
	if from >= to {
		return nil
	}
	for _, a := range list.From(from) {
		if a.First < to {
			found = append(found, messages.AbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
		}
		if a.lastStable >= to {
			break
		}
	}
	slices.SortFunc(found, func(a, b messages.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return found
}
