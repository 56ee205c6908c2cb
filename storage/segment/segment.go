// Package segment is one segment of a log, in Kafka's formats: a file of record batches, its three
// indexes, and a scanner that checks the batches as it reads them from any [io.ReaderAt].
//
// This package is the broker's own and may change in any release.
package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// A segment's files are named by its base offset, in 20 digits, and a suffix. See also [IndexSuffixes].
const (
	LogSuffix       = ".log"
	ProducersSuffix = ".producers"

	nameDigits = 20
)

func FileName(number int64, suffix string) string { return fmt.Sprintf("%020d%s", number, suffix) }

// ParseFileName undoes FileName. It rejects the folder's topic ID file, although that name may begin with 20 digits.
func ParseFileName(name string) (number int64, suffix string, ok bool) {
	if len(name) <= nameDigits || name[0] != '0' || name[nameDigits] != '.' {
		return 0, "", false
	}
	number, err := strconv.ParseInt(name[:nameDigits], 10, 64)
	return number, name[nameDigits:], err == nil
}

// Info is all that a checkpoint knows of a segment. It is stored with its fields in order.
type Info struct {
	// Base names the files. Next is the offset after the last batch, and the Base
	// of the next segment, whatever compaction has removed.
	Base, Next int64
	Size       int64
	// Gaps is set if some batch does not start where the one before it ends.
	Gaps bool
	// HeaderSum is a hash of the batches' base offsets and leader epochs, which no CRC covers.
	HeaderSum uint64

	// MaxTimestamp is first reached in the batch whose last offset is MaxTimestampAt.
	MaxTimestamp, MaxTimestampAt int64
	// FirstTimestamp is the greatest timestamp of the first batch.
	FirstTimestamp int64
	// FirstAppend and LastAppend are by the broker's clock.
	FirstAppend, LastAppend int64
	// DeleteHorizon is the next time at which compaction could remove a tombstone or a marker.
	DeleteHorizon int64

	IndexSums [IndexCount]IndexSum
	// IndexedPosition and IndexedTimestamp are those of the last index entries.
	IndexedPosition, IndexedTimestamp int64

	// Swap says that the files may still have the names under which compaction wrote them.
	Swap bool
}

// Empty describes a segment with no batch.
func Empty(base int64) Info {
	return Info{
		Base: base, Next: base, DeleteHorizon: math.MaxInt64,
		MaxTimestamp: batch.NoTimestamp, FirstTimestamp: batch.NoTimestamp, IndexedTimestamp: batch.NoTimestamp,
	}
}

// Valid reports whether a decoded Info could describe a segment.
func (s *Info) Valid() bool {
	for kind, sum := range s.IndexSums {
		if sum.Size < 0 || sum.Size%entrySizes[kind] != 0 || s.Size == 0 && sum != (IndexSum{}) {
			return false
		}
	}
	return s.Base >= 0 && s.Next >= s.Base && s.Size >= 0
}

// LogName is the name of the file of batches.
func (s *Info) LogName() string { return FileName(s.Base, LogSuffix) }

func (s *Info) IndexName(kind int) string { return FileName(s.Base, IndexSuffixes[kind]) }

// FileNames lists every file that may belong to the segment.
func (s *Info) FileNames() []string {
	return []string{s.IndexName(OffsetIndex), s.IndexName(TimeIndex), s.IndexName(TxnIndex), FileName(s.Base, ProducersSuffix), s.LogName()}
}

// Start is the progress of a scan that has yet to read a batch.
func (s *Info) Start() Progress {
	return Progress{Boundary: Boundary{Next: s.Base}, Epoch: math.MinInt32}
}

// End is the boundary after the last batch.
func (s *Info) End() Boundary { return Boundary{Next: s.Next, Position: s.Size} }

// Oldest is the timestamp of the first batch or, if that has none, the time of its append.
func (s *Info) Oldest() int64 {
	if s.FirstTimestamp < 0 {
		return s.FirstAppend
	}
	return s.FirstTimestamp
}

// Newest is the greatest timestamp or, if no batch has one, the time of the last append.
func (s *Info) Newest() int64 {
	if s.MaxTimestamp < 0 {
		return s.LastAppend
	}
	return s.MaxTimestamp
}

// Segment is one .log file with its indexes. While it is empty it needs no files. Only the log's owner may use it.
type Segment struct {
	Info
	Indexes [IndexCount]Index
	// Recent holds the boundaries before the last few batches of an active segment, so that
	// a reader at the tail costs no system call.
	Recent []Boundary
	// VerifiedUntil is when the last check of the whole segment for a reader lapses.
	VerifiedUntil int64

	folder *volume.Folder
	// data is nil until it is first needed, as are the indexes' handles, which keeps idle segments small.
	data *volume.Handle
	// timeSums holds the time index's CRC up to the end of each block that a lookup has verified.
	timeSums []uint32
}

// maxRecent bounds [Segment.Recent].
const maxRecent = 256

// New assumes that the indexes which info describes are on the disk.
func New(f *volume.Folder, info Info) *Segment {
	s := &Segment{Info: info, folder: f}
	s.Swap = false
	for kind, sum := range info.IndexSums {
		s.Indexes[kind] = Index{Written: sum.Size, Synced: sum.Size}
	}
	return s
}

// Acquire opens the .log file, and creates it if the segment is empty. The caller must release the handle.
func (s *Segment) Acquire() (*volume.Handle, error) {
	if s.data == nil {
		s.data = s.folder.Handle(s.LogName())
	}
	if s.Size == 0 {
		return s.data, s.data.Acquire(vfs.Create)
	}
	err := s.data.Acquire(vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Missing(s.folder, s.Base)
	}
	return s.data, err
}

// Add accounts for a batch at the end of the file. It reads only the header.
func (s *Segment) Add(b batch.Batch, indexInterval, now int64) {
	if s.Size == 0 {
		s.FirstTimestamp, s.FirstAppend = b.MaxTimestamp(), now
	}
	if b.MaxTimestamp() > s.MaxTimestamp && b.Count() > 0 {
		s.MaxTimestamp, s.MaxTimestampAt = b.MaxTimestamp(), b.LastOffset()
	}
	if horizon, ok := b.DeleteHorizon(); ok {
		s.DeleteHorizon = min(s.DeleteHorizon, horizon)
	}
	if s.Size-s.IndexedPosition > indexInterval && b.LastOffset()-s.Base <= math.MaxInt32 {
		s.indexBatch(b.LastOffset())
	}
	if len(s.Recent) == maxRecent {
		s.Recent = slices.Delete(s.Recent, 0, maxRecent/2)
	}
	s.Recent = append(s.Recent, s.End())
	s.Gaps = s.Gaps || b.BaseOffset() != s.Next
	s.HeaderSum = sumHeader(s.HeaderSum, b)
	s.Next, s.Size, s.LastAppend = b.NextOffset(), s.Size+int64(b.Size()), now
}

// AddAbort indexes a transaction whose abort marker is in this segment.
func (s *Segment) AddAbort(a producer.Abort) {
	s.extendIndex(TxnIndex, a.Encode(s.Indexes[TxnIndex].Pending))
}

func sumHeader(sum uint64, b batch.Batch) uint64 {
	const prime = 0x100000001b3
	return ((sum^uint64(b.BaseOffset()))*prime ^ uint64(b.LeaderEpoch())) * prime
}

// Retire closes the segment's files as soon as nobody uses them.
func (s *Segment) Retire() {
	s.data.Retire()
	for kind := range s.Indexes {
		s.Indexes[kind].file.Retire()
	}
}
