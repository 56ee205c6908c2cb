package storage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// The payload of both files is msgpack, with each struct as the array of its
// fields in order. Adding or moving a field therefore needs a new version.
//
//	troupe.checkpoint   checkpoint
//	<offset>.producers  producerSnapshot, as of the start of that segment
var (
	checkpointFormat = vfs.Format{Magic: "TRCP", Version: 1}
	producersFormat  = vfs.Format{Magic: "TRPS", Version: 1}
)

// checkpoint is the whole state of a log at its recovery point, in one file so
// that its parts cannot disagree.
type checkpoint struct {
	Start, HighWatermark, Cleaned, Purged int64
	// Segments is never empty. The last one ends at the recovery point.
	Segments  []segmentInfo
	Epochs    epochs
	Producers producerSnapshot
}

func emptyCheckpoint(start int64) *checkpoint {
	return &checkpoint{Start: start, HighWatermark: start, Segments: []segmentInfo{emptySegment(start)}}
}

func (cp *checkpoint) end() int64 { return cp.Segments[len(cp.Segments)-1].Next }

// possible checks what the code that uses a checkpoint takes for granted. A checksum
// proves only that the bytes are the ones that were written.
func (cp *checkpoint) possible() bool {
	if len(cp.Segments) == 0 {
		return false
	}
	next := cp.Segments[0].Base
	for _, s := range cp.Segments {
		if s.Base != next || s.Base < 0 || s.Next < s.Base || s.Size < 0 || s.Size == 0 && s.Indexes != [indexCount]indexSum{} {
			return false
		}
		for i, width := range [indexCount]int64{offsetEntrySize, timeEntrySize, abortEntrySize} {
			if size := s.Indexes[i].Size; size < 0 || size%width != 0 {
				return false
			}
		}
		next = s.Next
	}
	for i := 1; i < len(cp.Epochs); i++ {
		if before, e := cp.Epochs[i-1], cp.Epochs[i]; e.Epoch <= before.Epoch || e.Offset < before.Offset {
			return false
		}
	}
	return cp.Segments[0].Base <= cp.Start && cp.Start <= cp.HighWatermark && cp.HighWatermark <= cp.end() && cp.Producers.possible()
}

func (s *producerSnapshot) possible() bool {
	return !slices.ContainsFunc(s.Producers, func(p producer) bool { return p.SentCount < 0 || p.SentCount > rememberedBatches })
}

// checkpoint gives a copy of the state that shares no memory with it.
func (c *contents) checkpoint() *checkpoint {
	cp := &checkpoint{
		Start: c.start, HighWatermark: c.highWatermark, Cleaned: c.cleaned, Purged: c.purged,
		Segments:  make([]segmentInfo, len(c.segments)),
		Epochs:    slices.Clone(c.epochs.before(c.end())),
		Producers: c.producers.snapshot(c.end()),
	}
	for i, s := range c.segments {
		cp.Segments[i] = s.segmentInfo
	}
	return cp
}

func encode(format vfs.Format, value any) ([]byte, error) {
	var payload bytes.Buffer
	encoder := msgpack.NewEncoder(&payload)
	encoder.UseArrayEncodedStructs(true)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return format.Encode(payload.Bytes()), nil
}

func (f *folder) decode(format vfs.Format, name string, value interface{ possible() bool }) error {
	payload, err := format.Read(f.disk, f.path(name))
	if err != nil {
		return err
	}
	if err := unpack.Own(payload, value); err != nil {
		return fmt.Errorf("%s: %w: %w", f.path(name), vfs.ErrCorrupt, err)
	}
	if !value.possible() {
		return fmt.Errorf("%s: %w: it describes no possible log", f.path(name), vfs.ErrCorrupt)
	}
	return nil
}

// errDiskFull is a write that found no room, and left the last checkpoint valid.
// It is the one failure of a sync that does not stop the log.
var errDiskFull = errors.New("the disk is too full for a checkpoint")

// writeAndSync gives errDiskFull only for the write: no fsync may be tried twice.
func (f *folder) writeAndSync(name string, mode vfs.Mode, data []byte, position int64) error {
	syncing := false
	err := f.with(name, mode, func(file vfs.File) error {
		if len(data) > 0 {
			if _, err := file.WriteAt(data, position); err != nil {
				return err
			}
		}
		syncing = true
		return file.Sync()
	})
	if !syncing && errors.Is(err, vfs.ErrNoSpace) {
		return fmt.Errorf("%w: %w", errDiskFull, err)
	}
	return err
}

// saveCheckpoint commits a checkpoint. All that it lists must be durable already.
func (f *folder) saveCheckpoint(cp *checkpoint) error {
	data, err := encode(checkpointFormat, cp)
	if err != nil {
		return err
	}
	if err := f.writeAndSync(checkpointName+vfs.TempSuffix, vfs.Overwrite, data, 0); err != nil {
		return err
	}
	if err := f.disk.Rename(f.path(checkpointName+vfs.TempSuffix), f.path(checkpointName)); err != nil {
		return err
	}
	return f.disk.SyncDir(f.dir)
}

// saveSnapshot need not be atomic: if the file is torn, recovery writes it again.
func (f *folder) saveSnapshot(s *producerSnapshot) error {
	data, err := encode(producersFormat, s)
	if err != nil {
		return err
	}
	return f.writeAndSync(fileName(s.Offset, producersSuffix), vfs.Overwrite, data, 0)
}
