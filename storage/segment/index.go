package segment

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// The kinds of index, and the entries of the first two. A relative offset counts from the
// segment's base, and names a batch by its last offset.
//
//	.index      relative offset: 4 | position of the batch: 4
//	.timeindex  greatest timestamp so far: 8 | relative offset of its batch: 4
const (
	OffsetIndex = iota
	TimeIndex
	TxnIndex
	IndexCount
)

const (
	offsetEntrySize = 8
	timeEntrySize   = 12
	// spillBytes is how much of an index gathers in memory before it is written.
	spillBytes = 4096
)

var (
	// IndexSuffixes has the suffix of each kind's file name.
	IndexSuffixes = [IndexCount]string{".index", ".timeindex", ".txnindex"}
	entrySizes    = [IndexCount]int64{offsetEntrySize, timeEntrySize, producer.AbortSize}

	// ErrIndex is a fault that opening the log again repairs.
	ErrIndex = errors.New("the index does not match its checksum, and is rebuilt when the log is next opened")

	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// IndexSum is what a checkpoint keeps of an index, since Kafka's format has no checksum.
type IndexSum struct {
	Size int64
	CRC  uint32
}

// Verify checks the index that consists of the start of a file, followed by the entries that are still
// pending. The error matches [ErrIndex] if it does not have this sum, as when the file is short or missing.
func (want IndexSum) Verify(f *volume.Folder, name string, pending []byte) error {
	sum := crc32.New(castagnoli)
	if written := want.Size - int64(len(pending)); written > 0 {
		err := f.With(name, vfs.ReadOnly, func(file vfs.File) error {
			_, err := io.Copy(sum, io.NewSectionReader(file, 0, written))
			return err
		})
		if err != nil && !isLostIndex(err) {
			return err
		}
	}
	if crc32.Update(sum.Sum32(), castagnoli, pending) != want.CRC {
		return fmt.Errorf("%s: %w", f.Path(name), ErrIndex)
	}
	return nil
}

// Matches reports whether data starts with the index that has this sum.
func (want IndexSum) Matches(data []byte) bool {
	return int64(len(data)) >= want.Size && crc32.Checksum(data[:want.Size], castagnoli) == want.CRC
}

// isLostIndex reports whether err comes from an index that was removed or cut short.
func isLostIndex(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) }

// Index is a file of fixed-size entries, of which the newest are still in memory.
// The file is never longer than its entries, so Kafka's tools can read it at any time.
type Index struct {
	// Pending holds the entries after the first Written bytes. Its bytes never change, so a job may share them.
	Pending []byte
	// Of the written bytes, the first Synced are durable.
	Written, Synced int64

	file *volume.Handle
}

// Size is the length of the index, with its pending entries.
func (x *Index) Size() int64 { return x.Written + int64(len(x.Pending)) }

// MarkSynced records that a job has written and synced the first size bytes.
func (x *Index) MarkSynced(size int64) {
	x.Synced = size
	if size > x.Written {
		// Appending to nil lets go of the old array even if nothing is left.
		x.Written, x.Pending = size, append([]byte(nil), x.Pending[size-x.Written:]...)
	} else if len(x.Pending) == 0 {
		x.Pending = nil
	}
}

// IndexesFull reports whether one more entry would take an index past segment.index.bytes.
func (s *Info) IndexesFull(limit int64) bool {
	return s.IndexSums[OffsetIndex].Size+offsetEntrySize > limit || s.IndexSums[TimeIndex].Size+timeEntrySize > max(limit, timeEntrySize)
}

// indexBatch adds a time entry only together with an offset entry. So the batch in which
// a timestamp is first reached can be found within one interval of the offset index.
func (s *Segment) indexBatch(lastOffset int64) {
	s.extendIndex(OffsetIndex, be.AppendUint32(be.AppendUint32(s.Indexes[OffsetIndex].Pending, uint32(lastOffset-s.Base)), uint32(s.Size)))
	s.IndexedPosition = s.Size
	if s.MaxTimestamp > s.IndexedTimestamp {
		s.extendIndex(TimeIndex, be.AppendUint32(be.AppendUint64(s.Indexes[TimeIndex].Pending, uint64(s.MaxTimestamp)), uint32(s.MaxTimestampAt-s.Base)))
		s.IndexedTimestamp = s.MaxTimestamp
	}
}

// extendIndex replaces an index's pending entries with the same and one more, and updates its sum.
func (s *Segment) extendIndex(kind int, pending []byte) {
	x, sum := &s.Indexes[kind], &s.IndexSums[kind]
	sum.CRC = crc32.Update(sum.CRC, castagnoli, pending[len(x.Pending):])
	x.Pending = pending
	sum.Size = x.Size()
}

func (s *Segment) acquireIndex(kind int, mode vfs.Mode) error {
	x := &s.Indexes[kind]
	if x.file == nil {
		x.file = s.folder.Handle(s.IndexName(kind))
	}
	return x.file.Acquire(mode)
}

// Spill writes the pending index entries, without a sync, once enough of them have gathered.
func (s *Segment) Spill() error {
	if len(s.Indexes[OffsetIndex].Pending)+len(s.Indexes[TxnIndex].Pending) < spillBytes {
		return nil
	}
	return errors.Join(s.spill(OffsetIndex), s.spill(TimeIndex), s.spill(TxnIndex))
}

func (s *Segment) spill(kind int) error {
	x := &s.Indexes[kind]
	if len(x.Pending) == 0 {
		return nil
	}
	if err := s.acquireIndex(kind, vfs.Create); err != nil {
		return err
	}
	defer x.file.Release()
	if _, err := x.file.File.WriteAt(x.Pending, x.Written); err != nil {
		return err
	}
	x.Written, x.Pending = x.Size(), make([]byte, 0, min(cap(x.Pending), 2*spillBytes))
	return nil
}

// indexReader reads entries, and opens the file only if it must.
type indexReader struct {
	segment *Segment
	kind    int
	// buffer holds what was last read from the file.
	buffer   []byte
	acquired bool
}

func (r *indexReader) count() int64 { return r.segment.IndexSums[r.kind].Size / entrySizes[r.kind] }

func (r *indexReader) entry(i int64) ([]byte, error) {
	return r.bytes(i*entrySizes[r.kind], entrySizes[r.kind])
}

// bytes returns a part of the index that fits in the buffer. It is valid until the next read.
func (r *indexReader) bytes(at, size int64) ([]byte, error) {
	x := &r.segment.Indexes[r.kind]
	if at >= x.Written {
		return x.Pending[at-x.Written:][:size], nil
	}
	if !r.acquired {
		if err := r.segment.acquireIndex(r.kind, vfs.ReadWrite); err != nil {
			return nil, err
		}
		r.acquired = true
	}
	data := r.buffer[:min(size, x.Written-at)]
	if n, err := x.file.File.ReadAt(data, at); n < len(data) {
		return nil, err
	}
	return append(data, x.Pending[:size-int64(len(data))]...), nil
}

// search counts the leading entries for which before holds.
func (r *indexReader) search(before func(entry []byte) bool) (int64, error) {
	low, high := int64(0), r.count()
	// Most searches are for recent data, so try the part in memory first.
	for probe := min(r.segment.Indexes[r.kind].Written/entrySizes[r.kind], high-1); low < high; probe = (low + high) / 2 {
		entry, err := r.entry(probe)
		if err != nil {
			return 0, err
		}
		if before(entry) {
			low = probe + 1
		} else {
			high = probe
		}
	}
	return low, nil
}

func (r *indexReader) close() {
	if r.acquired {
		r.segment.Indexes[r.kind].file.Release()
	}
}
