package storage

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// cleaner writes the compacted form of a log's first segments, in two passes: one
// over the dirty part to learn each key's last offset, and one over all to copy
// what is still needed. It holds one key table and one batch in memory.
type cleaner struct {
	folder volume.Claim
	config Config
	now    int64
	// sources lie below the last stable offset, so all their transactions are decided.
	sources []segment.Info
	// from is where the dirty part starts.
	from    int64
	aborted producer.Aborts
	// pinned holds the last offsets of the batches that say what a live producer
	// has sent. They stay, if only as headers, for a new replica to learn from.
	pinned map[int64]bool
	// pinnedFrom has an offset for each producer whose remembered batches are all uncommitted. If a
	// cut removes those, an earlier batch must tell the sequence, so the producer's batches stay from
	// that offset on. It is the offset of its last batch in the dirty part, or 0 if it has none there.
	pinnedFrom map[int64]int64

	keys *keyTable
	// abortedBy holds each producer's aborted transactions, in order.
	abortedBy map[int64]producer.Aborts
	// unmarked holds the producers of which a batch was kept since their last marker.
	unmarked map[int64]bool
	result   swap

	yielder vfs.Yielder
}

func (t *cleaner) run() error {
	t.keys, t.abortedBy, t.unmarked = newKeyTable(t.folder.Volume.CleanerBytes, &t.yielder), map[int64]producer.Aborts{}, map[int64]bool{}
	defer func() { t.keys = nil }()
	for _, a := range t.aborted {
		t.abortedBy[a.ProducerID] = append(t.abortedBy[a.ProducerID], a)
	}
	err := t.learnKeys()
	for rest := t.sources; err == nil && len(rest) > 0 && rest[0].Base < t.result.cleaned; {
		n := t.groupSize(rest)
		err = t.writeGroup(rest[:n])
		t.result.replaced, rest = t.result.replaced+n, rest[n:]
	}
	if err != nil {
		return errors.Join(err, t.folder.Remove(t.result.fileNames()...))
	}
	return nil
}

// each visits the batches of a segment, all checked, until visit reports false.
func (t *cleaner) each(info *segment.Info, visit func(batch.Batch) (bool, error)) error {
	return segment.Scan(t.folder.Folder, info.LogName(), info, func(scan *segment.Scanner) error {
		for scan.More() {
			if !t.folder.Valid() {
				return volume.ErrClosed
			}
			t.yielder.Yield()
			b, err := scan.Take()
			if err != nil {
				return err
			}
			if more, err := visit(b); err != nil || !more {
				return err
			}
		}
		return scan.CheckEnd(info)
	})
}

// learnKeys fills the key table, and sets result.cleaned to the offset that it got to.
func (t *cleaner) learnKeys() error {
	full := false
	t.result.cleaned = t.sources[len(t.sources)-1].Next
	for i := 0; i < len(t.sources) && !full; i++ {
		if t.sources[i].Next <= t.from {
			continue
		}
		err := t.each(&t.sources[i], func(b batch.Batch) (bool, error) {
			if _, found := t.pinnedFrom[b.ProducerID()]; found && !b.IsControl() {
				t.pinnedFrom[b.ProducerID()] = b.BaseOffset()
			}
			if b.IsControl() || b.NextOffset() <= t.from || t.isAborted(b) {
				return true, nil
			}
			err := b.Each(func(r *batch.Record) bool {
				if r.Key != nil && r.Offset >= t.from && !t.keys.put(r.Key, r.Offset) {
					t.result.cleaned, full = r.Offset, true
				}
				return !full
			})
			return !full, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *cleaner) isAborted(b batch.Batch) bool {
	if !b.IsTransactional() {
		return false
	}
	later := t.abortedBy[b.ProducerID()].From(b.LastOffset())
	return len(later) > 0 && later[0].First <= b.BaseOffset()
}

// groupSize counts the segments that merge into one.
func (t *cleaner) groupSize(sources []segment.Info) int {
	size := sources[0].Size
	for n := 1; n < len(sources); n++ {
		s := &sources[n]
		size += s.Size
		if size > t.config.SegmentBytes || s.Next-1-sources[0].Base > math.MaxInt32 || s.Base >= t.result.cleaned {
			return n
		}
	}
	return len(sources)
}

var errNoRoomToCompact = errors.New("its copy would take the last of the disk's reserve")

func (t *cleaner) writeGroup(group []segment.Info) error {
	f, last := t.folder.Folder, &group[len(group)-1]
	out := segment.New(f, segment.Empty(group[0].Base))
	horizon := int64(never)
	err := f.With(out.LogName()+swapSuffix, vfs.Overwrite, func(file vfs.File) error {
		w := bufio.NewWriterSize(&vfs.PacedWriter{File: file}, int(min(last.Size*int64(len(group)), segment.BackgroundIO)))
		for i := range group {
			err := t.each(&group[i], func(b batch.Batch) (bool, error) {
				// The last batch stays, so that the segment still ends where the next begins.
				b, err := t.clean(b, b.NextOffset() == last.Next)
				if err != nil || b == nil {
					return true, err
				}
				if h, ok := b.DeleteHorizon(); ok && (!t.passed(h) || b.NextOffset() > t.result.cleaned) {
					horizon = min(horizon, h)
				}
				if !f.Volume.Spend(int64(len(b))) {
					return false, errNoRoomToCompact
				}
				t.addKept(out, b)
				_, err = w.Write(b)
				return true, err
			})
			if err != nil {
				return err
			}
		}
		if err := w.Flush(); err != nil {
			return err
		}
		return file.Sync()
	})
	out.FirstAppend, out.LastAppend, out.DeleteHorizon, out.Swap = group[0].FirstAppend, last.LastAppend, horizon, true
	t.result.segments = append(t.result.segments, out.Info)
	for i := 0; i < segment.IndexCount && err == nil; i++ {
		if data := out.Indexes[i].Pending; len(data) > 0 || i != segment.TxnIndex {
			err = writeAndSync(f, out.IndexName(i)+swapSuffix, vfs.Overwrite, data, 0)
		}
	}
	if err == nil && out.Size > math.MaxInt32 {
		return errors.New("a compacted segment would exceed 2 GiB; lower segment.bytes")
	}
	return err
}

// passed reports whether a tombstone or marker with that delete horizon may be removed.
func (t *cleaner) passed(horizon int64) bool { return horizon <= t.now && !t.config.ReplicaBehind }

// addKept indexes a batch that stays.
func (t *cleaner) addKept(out *segment.Segment, b batch.Batch) {
	out.Add(b, t.config.IndexIntervalBytes, t.now)
	if !b.IsControl() {
		if b.IsTransactional() {
			t.unmarked[b.ProducerID()] = true
		}
		return
	}
	if later := t.aborted.From(b.LastOffset()); len(later) > 0 && later[0].Marker == b.LastOffset() {
		out.AddAbort(later[0])
		t.result.aborted = append(t.result.aborted, later[0])
	}
	delete(t.unmarked, b.ProducerID())
}

// clean returns what stays of a batch, or nil.
//
// A tombstone, or a marker whose transaction has no batch left, first gets a delete
// horizon, and goes in a compaction after that. So a reader that has seen the record
// or the transaction has delete.retention.ms in which to see the tombstone or the marker.
func (t *cleaner) clean(b batch.Batch, last bool) (batch.Batch, error) {
	if b.BaseOffset() >= t.result.cleaned {
		return b, nil
	}
	from, found := t.pinnedFrom[b.ProducerID()]
	needed := last || t.pinned[b.LastOffset()] || found && b.BaseOffset() >= from
	horizon, stamped := b.DeleteHorizon()
	expired := stamped && t.passed(horizon)
	newHorizon := min(after(t.now, max(t.config.DeleteRetentionMs, 1)), never-1)
	if b.IsControl() {
		switch {
		case t.unmarked[b.ProducerID()] || stamped && (needed || !expired):
			return b, nil
		case expired:
			t.result.purged = b.NextOffset()
			return nil, nil
		default:
			return b.Filter(newHorizon, func(*batch.Record) bool { return true })
		}
	}

	keep := func(r *batch.Record) bool {
		return r.Offset >= t.result.cleaned || r.Key != nil && !t.keys.superseded(r.Key, r.Offset) && (r.Value != nil || !expired)
	}
	var kept int32
	tombstones := false
	if !t.isAborted(b) {
		err := b.Each(func(r *batch.Record) bool {
			if keep(r) {
				kept, tombstones = kept+1, tombstones || r.Value == nil
			} else if expired && r.Value == nil {
				t.result.purged = r.Offset + 1
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	// A horizon covers the whole batch, so it is set only once all the batch's keys are in the key table.
	stamp := tombstones && !stamped && b.NextOffset() <= t.result.cleaned
	switch {
	case kept == 0 && needed:
		return b.Emptied(), nil
	case kept == 0:
		return nil, nil
	case stamp:
		return b.Filter(newHorizon, keep)
	case kept < b.Count():
		return b.Filter(batch.NoTimestamp, keep)
	default:
		return b, nil
	}
}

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
	for i := int(low % uint64(len(t.slots))); ; i = (i + 1) % len(t.slots) {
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
