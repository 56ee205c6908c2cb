package storage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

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
	Start, HighWatermark, Cleaned int64
	// Segments is never empty. The last one ends at the recovery point.
	Segments  []segmentInfo
	Epochs    epochs
	Producers producerSnapshot
}

func emptyCheckpoint(start int64) *checkpoint {
	return &checkpoint{Start: start, HighWatermark: start, Segments: []segmentInfo{emptySegment(start)}}
}

func (cp *checkpoint) end() int64 { return cp.Segments[len(cp.Segments)-1].Next }

// checkpoint gives a copy of the state that shares no memory with it.
func (c *contents) checkpoint() *checkpoint {
	cp := &checkpoint{
		Start: c.start, HighWatermark: c.highWatermark, Cleaned: c.cleaned,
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

func (f *folder) decode(format vfs.Format, name string, value any) error {
	payload, err := format.Read(f.disk, f.path(name))
	if err != nil {
		return err
	}
	if err := msgpack.Unmarshal(payload, value); err != nil {
		return fmt.Errorf("%s: %w: %w", f.path(name), vfs.ErrCorrupt, err)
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
