package storage

import (
	"bufio"
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// cleaner writes the compacted form of a log's first segments, in two passes: one
// over the dirty part to learn each key's last offset, and one over all to copy
// what is still needed. It holds one key table and one batch in memory.
type cleaner struct {
	folder     *folder
	generation uint64
	config     Config
	now        int64
	// sources lie below the last stable offset, so all their transactions are decided.
	sources []segmentInfo
	// from is where the dirty part starts.
	from    int64
	aborted aborts
	// pinned holds the last offsets of the batches that say what a live producer
	// has sent. They stay, if only as headers, for a new replica to learn from.
	pinned map[int64]bool
	// pinnedFrom has the producers none of whose remembered batches is committed. A cut
	// may take those, and then an earlier batch must tell the sequence. So their batches stay
	// from this offset on: that of the last in the dirty part, or 0 if there is none.
	pinnedFrom map[int64]int64

	keys *keyTable
	// abortedBy holds each producer's aborted transactions, in order.
	abortedBy map[int64]aborts
	// unmarked holds the producers of which a batch was kept since their last marker.
	unmarked map[int64]bool
	result   swap

	courtesy vfs.Courtesy
	steps    int
}

// step counts a small piece of work, such as a record, and now and then gives way to requests.
func (t *cleaner) step() {
	t.steps++
	if t.steps%32 == 0 {
		t.courtesy.Offer(t.folder.disk)
	}
}

func (t *cleaner) run() error {
	t.keys, t.abortedBy, t.unmarked = newKeyTable(t.folder.store.options.CleanerBytes), map[int64]aborts{}, map[int64]bool{}
	t.keys.step = t.step
	defer func() { t.keys = nil }()
	for _, a := range t.aborted {
		t.abortedBy[a.producerID] = append(t.abortedBy[a.producerID], a)
	}
	err := t.learnKeys()
	for rest := t.sources; err == nil && len(rest) > 0 && rest[0].Base < t.result.cleaned; {
		n := t.groupSize(rest)
		err = t.writeGroup(rest[:n])
		t.result.replaced, rest = t.result.replaced+n, rest[n:]
	}
	if err != nil {
		return errors.Join(err, t.folder.remove(t.result.fileNames()...))
	}
	return nil
}

// each visits the batches of a segment, all checked, until visit reports false.
func (t *cleaner) each(info *segmentInfo, visit func(batch.Batch) (bool, error)) error {
	return t.folder.scan(info, func(scan *scanner) error {
		for scan.more() {
			if t.folder.generation.Load() != t.generation {
				return ErrClosed
			}
			t.courtesy.Offer(t.folder.disk)
			b, err := scan.take()
			if err != nil {
				return err
			}
			if more, err := visit(b); err != nil || !more {
				return err
			}
		}
		return scan.matches(info)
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
	later := t.abortedBy[b.ProducerID()].from(b.LastOffset())
	return len(later) > 0 && later[0].first <= b.BaseOffset()
}

// groupSize counts the segments that merge into one.
func (t *cleaner) groupSize(sources []segmentInfo) int {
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

func (t *cleaner) writeGroup(group []segmentInfo) error {
	f, last := t.folder, &group[len(group)-1]
	out := newSegment(f, emptySegment(group[0].Base))
	horizon := int64(never)
	err := f.with(out.name(logSuffix)+swapSuffix, vfs.Overwrite, func(file vfs.File) error {
		w := bufio.NewWriterSize(&vfs.Trickle{File: file}, int(min(last.Size*int64(len(group)), politeIO)))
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
				if spend := f.store.options.Spend; spend != nil && !spend(int64(len(b))) {
					return false, errNoRoomToCompact
				}
				t.account(out, b)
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
	out.FirstAppend, out.LastAppend, out.Horizon, out.Swap = group[0].FirstAppend, last.LastAppend, horizon, true
	t.result.segments = append(t.result.segments, out.segmentInfo)
	for i := 0; i < indexCount && err == nil; i++ {
		if data := out.indexes[i].pending; len(data) > 0 || i != abortIndex {
			err = f.writeAndSync(out.name(indexSuffixes[i])+swapSuffix, vfs.Overwrite, data, 0)
		}
	}
	if err == nil && out.Size > math.MaxInt32 {
		return errors.New("a compacted segment would exceed 2 GiB; lower segment.bytes")
	}
	return err
}

// passed reports whether what has that delete horizon may go.
func (t *cleaner) passed(horizon int64) bool { return horizon <= t.now && !t.config.ReplicaBehind }

// account indexes a batch that stays.
func (t *cleaner) account(out *segment, b batch.Batch) {
	out.add(b, t.config.IndexIntervalBytes, t.now)
	if !b.IsControl() {
		if b.IsTransactional() {
			t.unmarked[b.ProducerID()] = true
		}
		return
	}
	i, found := slices.BinarySearchFunc(t.aborted, b.LastOffset(), func(a abortedTransaction, marker int64) int { return cmp.Compare(a.marker, marker) })
	if found {
		out.indexAbort(t.aborted[i])
		t.result.aborted = append(t.result.aborted, t.aborted[i])
	}
	delete(t.unmarked, b.ProducerID())
}

// clean gives what stays of a batch, or nil.
//
// A tombstone, or a marker whose transaction has no batch left, first gets a delete
// horizon, and goes in a compaction after that. A reader that has seen the record
// or the transaction has delete.retention.ms to see its end.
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
	// A horizon covers the whole batch, so it waits until all of that is in the key table.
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
