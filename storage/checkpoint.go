package storage

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

const (
	checkpointName = "troupe.checkpoint"
	// swapSuffix follows the name of a file that compaction has written, and
	// deletedSuffix that of the file that it replaced.
	swapSuffix    = ".swap"
	deletedSuffix = ".deleted"
)

// Flags are empty files that tell the next recovery something. A flag cannot tear, and the
// owner can create one without an fsync. See also [volume.UnsyncedFlag].
const (
	// suspectSuffix asks for a full check of the segment with that base offset.
	suspectSuffix = ".suspect"
	// epochSuffix says that batches past the recovery point may have this leader epoch. No
	// CRC covers an epoch, so recovery takes a greater one for a flipped bit.
	epochSuffix = ".epoch"
	// startSuffix says that the segments below this offset have expired and may be gone,
	// though the checkpoint still lists them.
	startSuffix = ".start"
	// guessedSuffix says that the checkpoint was rebuilt, and took this start from the first segment that was there.
	guessedSuffix = ".guessed"
	// gapsFlag says that batches past the recovery point may skip offsets.
	gapsFlag = "troupe.gaps"
)

// The payload of both files is msgpack, with each struct as the array of its
// fields in order. Adding or moving a field therefore needs a new version.
//
//	troupe.checkpoint   checkpoint
//	<offset>.producers  producer.Snapshot, as of the start of that segment
var (
	checkpointFormat = vfs.Format{Magic: "TRCP", Version: 1}
	producersFormat  = vfs.Format{Magic: "TRPS", Version: 1}
)

// checkpoint is the whole state of a log at its recovery point, in one file so
// that its parts cannot disagree.
type checkpoint struct {
	Start, HighWatermark, Cleaned, Purged int64
	// Segments is never empty. The last one ends at the recovery point.
	Segments  []segment.Info
	Epochs    epochs
	Producers producer.Snapshot
}

func emptyCheckpoint(start int64) *checkpoint {
	return &checkpoint{Start: start, HighWatermark: start, Segments: []segment.Info{segment.Empty(start)}}
}

func (cp *checkpoint) end() int64 { return cp.Segments[len(cp.Segments)-1].Next }

// Valid checks what the code that uses a checkpoint takes for granted. A checksum
// proves only that the bytes are the ones that were written.
func (cp *checkpoint) Valid() bool {
	if len(cp.Segments) == 0 {
		return false
	}
	next := cp.Segments[0].Base
	for _, s := range cp.Segments {
		if s.Base != next || !s.Valid() {
			return false
		}
		next = s.Next
	}
	for i := 1; i < len(cp.Epochs); i++ {
		if before, e := cp.Epochs[i-1], cp.Epochs[i]; e.Epoch <= before.Epoch || e.Offset < before.Offset {
			return false
		}
	}
	return cp.Segments[0].Base <= cp.Start && cp.Start <= cp.HighWatermark && cp.HighWatermark <= cp.end() && cp.Producers.Valid()
}

// from returns a copy of the checkpoint without the segments below start, at which one of them must begin or end.
func (cp checkpoint) from(start int64) *checkpoint {
	cp.Segments = slices.DeleteFunc(slices.Clone(cp.Segments), func(s segment.Info) bool { return s.Base < start })
	if len(cp.Segments) == 0 {
		cp.Segments = []segment.Info{segment.Empty(start)}
	}
	cp.Start, cp.HighWatermark = max(cp.Start, start), max(cp.HighWatermark, start)
	return &cp
}

// checkpoint returns a copy of the state that shares no memory with it.
func (c *logState) checkpoint() *checkpoint {
	cp := &checkpoint{
		Start: c.start, HighWatermark: c.highWatermark, Cleaned: c.cleaned, Purged: c.purged,
		Segments:  make([]segment.Info, len(c.segments)),
		Epochs:    slices.Clone(c.epochs.before(c.end())),
		Producers: c.producers.Snapshot(c.end()),
	}
	for i, s := range c.segments {
		cp.Segments[i] = s.Info
	}
	return cp
}

// store writes and syncs a checkpoint or a snapshot. That is not atomic.
func store(f *volume.Folder, format vfs.Format, name string, value any) error {
	var payload bytes.Buffer
	encoder := msgpack.NewEncoder(&payload)
	encoder.UseArrayEncodedStructs(true)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return writeAndSync(f, name, vfs.Overwrite, format.Encode(payload.Bytes()), 0)
}

func decode(f *volume.Folder, format vfs.Format, name string, value interface{ Valid() bool }) error {
	if err := format.Read(f.Disk, f.Path(name), value); err != nil {
		return err
	}
	if !value.Valid() {
		return fmt.Errorf("%s: %w: it describes no possible log", f.Path(name), vfs.ErrCorrupt)
	}
	return nil
}

// errDiskFull is a write that found no room, and left the last checkpoint valid.
// It is the one failure of a sync that does not stop the log.
var errDiskFull = errors.New("the disk is too full for a checkpoint")

// writeAndSync returns errDiskFull only if the write failed. A failed fsync must not be
// retried, since the second one could succeed without storing the data.
func writeAndSync(f *volume.Folder, name string, mode vfs.Mode, data []byte, position int64) error {
	syncing := false
	err := f.With(name, mode, func(file vfs.File) error {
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

// saveCheckpoint replaces the checkpoint atomically. All that it lists must be durable already.
func saveCheckpoint(f *volume.Folder, cp *checkpoint) error {
	if err := store(f, checkpointFormat, checkpointName+vfs.TempSuffix, cp); err != nil {
		return err
	}
	if err := f.Rename(checkpointName+vfs.TempSuffix, checkpointName); err != nil {
		return err
	}
	return f.SyncNames()
}

// checkpointFile coordinates the two jobs that write a log's checkpoint, and that may run at
// the same time: a syncTask and a deleteTask.
type checkpointFile struct {
	// Mutex is held while the file is replaced.
	sync.Mutex
	// floor is the last stored [deleteTask.floor], or nil. The segments below it may be gone.
	floor atomic.Pointer[checkpoint]
}

// above returns a checkpoint that lists nothing below the floor, and is otherwise as close to cp as can be.
func (cp *checkpoint) above(floor *checkpoint) *checkpoint {
	switch {
	case floor == nil:
		return cp
	case cp.end() < floor.Start:
		return floor
	}
	return cp.from(floor.Start)
}
