package storage

import (
	"errors"
	"hash/crc32"
	"math"

	"github.com/troupe-mq/troupe/messages/batch"
)

// segmentInfo is all that the checkpoint knows of a segment.
type segmentInfo struct {
	// Base names the files. Next is the offset after the last batch, and the Base
	// of the next segment, whatever compaction has removed.
	Base, Next int64
	Size       int64
	// Gaps is set if some batch does not start where the one before it ends.
	Gaps bool
	// HeaderSum covers the base offsets and leader epochs, which no CRC does.
	HeaderSum uint64

	// MaxTimestamp is first reached in the batch whose last offset is MaxTimestampAt.
	MaxTimestamp, MaxTimestampAt int64
	// FirstTimestamp is the first batch's greatest.
	FirstTimestamp int64
	// FirstAppend and LastAppend are by the broker's clock.
	FirstAppend, LastAppend int64
	// Horizon is the next time at which compaction could remove a tombstone or a marker.
	Horizon int64

	Indexes [indexCount]indexSum
	// IndexedPosition and IndexedTimestamp are those of the last index entries.
	IndexedPosition, IndexedTimestamp int64

	// Swap says that the segment's files may still have their swapSuffix.
	Swap bool
}

func emptySegment(base int64) segmentInfo {
	return segmentInfo{
		Base: base, Next: base, Horizon: never,
		MaxTimestamp: batch.NoTimestamp, FirstTimestamp: batch.NoTimestamp, IndexedTimestamp: batch.NoTimestamp,
	}
}

func (s *segmentInfo) name(suffix string) string { return fileName(s.Base, suffix) }

// fileNames lists every file that may belong to the segment.
func (s *segmentInfo) fileNames() []string {
	return []string{s.name(offsetsSuffix), s.name(timesSuffix), s.name(abortsSuffix), s.name(producersSuffix), s.name(logSuffix)}
}

// oldest and newest give the segment's age by its records, or failing that by the clock.
func (s *segmentInfo) oldest() int64 {
	if s.FirstTimestamp < 0 {
		return s.FirstAppend
	}
	return s.FirstTimestamp
}

func (s *segmentInfo) newest() int64 {
	if s.MaxTimestamp < 0 {
		return s.LastAppend
	}
	return s.MaxTimestamp
}

// segment is one .log file with its indexes. While it is empty it needs no files.
type segment struct {
	segmentInfo
	data    handle
	indexes [indexCount]index
	// checkedUntil is when the last check of the whole segment by a reader lapses.
	checkedUntil int64
	// timeSums holds the time index's CRC up to the end of each block that a lookup has found sound.
	timeSums []uint32
}

// newSegment takes the indexes that info describes to be on the disk.
func newSegment(f *folder, info segmentInfo) *segment {
	s := &segment{segmentInfo: info}
	s.Swap = false
	s.data = handle{cache: &f.store.files, path: f.path(s.name(logSuffix))}
	for i, sum := range info.Indexes {
		s.indexes[i] = index{
			file:    handle{cache: &f.store.files, path: f.path(s.name(indexSuffixes[i]))},
			written: sum.Size, synced: sum.Size,
		}
	}
	return s
}

// add accounts for a batch at the end of the file. It reads only the header.
func (s *segment) add(b batch.Batch, indexInterval, now int64) {
	if s.Size == 0 {
		s.FirstTimestamp, s.FirstAppend = b.MaxTimestamp(), now
	}
	if b.MaxTimestamp() > s.MaxTimestamp && b.Count() > 0 {
		s.MaxTimestamp, s.MaxTimestampAt = b.MaxTimestamp(), b.LastOffset()
	}
	if horizon, ok := b.DeleteHorizon(); ok {
		s.Horizon = min(s.Horizon, horizon)
	}
	if s.Size-s.IndexedPosition > indexInterval && b.LastOffset()-s.Base <= math.MaxInt32 {
		s.indexBatch(b.LastOffset())
	}
	s.Gaps = s.Gaps || b.BaseOffset() != s.Next
	s.HeaderSum = sumHeader(s.HeaderSum, b)
	s.Next, s.Size, s.LastAppend = b.NextOffset(), s.Size+int64(b.Size()), now
}

// indexBatch makes time entries only together with offset entries. So the batch
// in which a timestamp is first reached lies in one interval of the offset index.
func (s *segment) indexBatch(lastOffset int64) {
	x := &s.indexes[offsetIndex]
	x.pending = be.AppendUint32(be.AppendUint32(x.pending, uint32(lastOffset-s.Base)), uint32(s.Size))
	s.sumIndex(offsetIndex)
	s.IndexedPosition = s.Size
	if s.MaxTimestamp > s.IndexedTimestamp {
		x = &s.indexes[timeIndex]
		x.pending = be.AppendUint32(be.AppendUint64(x.pending, uint64(s.MaxTimestamp)), uint32(s.MaxTimestampAt-s.Base))
		s.sumIndex(timeIndex)
		s.IndexedTimestamp = s.MaxTimestamp
	}
}

func (s *segment) indexAbort(t abortedTransaction) {
	x := &s.indexes[abortIndex]
	x.pending = t.encode(x.pending)
	s.sumIndex(abortIndex)
}

// sumIndex extends an index's sum over the entry just added.
func (s *segment) sumIndex(i int) {
	x, sum := &s.indexes[i], &s.Indexes[i]
	sum.CRC = crc32.Update(sum.CRC, castagnoli, x.pending[sum.Size-x.written:])
	sum.Size = x.size()
}

func sumHeader(sum uint64, b batch.Batch) uint64 {
	const prime = 0x100000001b3
	return ((sum^uint64(b.BaseOffset()))*prime ^ uint64(b.LeaderEpoch())) * prime
}

// spill writes the indexes out if enough of them has gathered.
func (s *segment) spill() (err error) {
	if len(s.indexes[offsetIndex].pending)+len(s.indexes[abortIndex].pending) < spillBytes {
		return nil
	}
	for i := range s.indexes {
		err = errors.Join(err, s.indexes[i].spill())
	}
	return err
}

func (s *segment) retire() {
	s.data.retire()
	for i := range s.indexes {
		s.indexes[i].file.retire()
	}
}
