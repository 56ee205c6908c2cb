package storage

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// Inspection is what [Inspect] found in a partition's folder.
type Inspection struct {
	// Start and End bound the offsets that a broker would serve, damage aside.
	Start, End int64
	Segments   int
	// Damage has the first fault of each segment that has one in data that was on the disk.
	Damage []*segment.Damage
	// Repairs describes what is wrong and loses nothing that was synced: a write that a
	// crash cut short, or a file that can be rebuilt.
	Repairs []string
}

// StoredBatch is a batch that has passed its checks. Its bytes are valid only during a visit.
type StoredBatch struct {
	batch.Batch
	File     string
	Position int64
}

// Inspect checks a log as the scrub and recovery would, and changes nothing. It visits the
// batches that end at from or later, and passes over the segments before that. An error
// from visit ends it, and comes with what was found until then. No broker should have the folder open.
//
// It does not know whether the topic is compacted, so in a log that has no checkpoint it
// allows gaps between offsets at which a broker may cut the unsynced tail.
func Inspect(disk vfs.FS, dir string, from int64, visit func(StoredBatch) error) (*Inspection, error) {
	return (&inspector{from: from, visit: visit}).inspect(disk, dir)
}

// Salvage is [Inspect], but goes on after a fault with the next intact batch. A fault is
// then damage wherever it lies, unless all it can be is a last write that was cut short.
func Salvage(disk vfs.FS, dir string, from int64, visit func(StoredBatch) error) (*Inspection, error) {
	return (&inspector{from: from, visit: visit, salvage: true}).inspect(disk, dir)
}

func (in *inspector) inspect(disk vfs.FS, dir string) (*Inspection, error) {
	in.recovery = recovery{folder: volume.New(disk, volume.Options{}).Claim(dir).Folder, limit: never}
	if err := in.readFolder(); err != nil {
		return nil, err
	}
	if in.corrupt != nil {
		in.noteRepair("%s is damaged; a broker rebuilds it, which may bring back records that DeleteRecords hid", in.folder.Path(checkpointName))
	}
	in.epoch = in.saved.Epochs.at(in.saved.end() - 1)
	infos, known := in.saved.Segments, len(in.saved.Segments)
	in.result.Start, in.result.End = in.saved.Start, infos[0].Base
	for _, base := range in.tail {
		infos = append(infos, segment.Empty(base))
	}
	for i := range infos {
		nextBase := int64(never)
		if i+1 < len(infos) {
			nextBase = infos[i+1].Base
		}
		in.result.Segments++
		if nextBase <= in.from {
			in.result.End = nextBase
			continue
		}
		if err := in.inspectSegment(&infos[i], nextBase, i >= known-1); errors.Is(err, errEnd) {
			break
		} else if err != nil {
			return &in.result, err
		}
	}
	return &in.result, nil
}

// inspector reads a folder as recovery does, but repairs nothing.
type inspector struct {
	recovery
	from    int64
	visit   func(StoredBatch) error
	result  Inspection
	salvage bool
	// epoch is the least that the next batch past the checkpoint can have.
	epoch int32
	// endUnknown is set when damage has hidden where the last segment ended.
	endUnknown bool
	// resumedAt is the position at which a salvage last went on after a fault.
	resumedAt int64
}

func (in *inspector) noteRepair(format string, args ...any) {
	in.result.Repairs = append(in.result.Repairs, fmt.Sprintf(format, args...))
}

// actualName returns the name of a segment's file, which a compaction may not have renamed yet.
func (in *inspector) actualName(info *segment.Info, name string) string {
	if info.Swap && in.has(name+swapSuffix) {
		return name + swapSuffix
	}
	return name
}

// inspectSegment checks one segment. Only an open one can have grown since the checkpoint.
func (in *inspector) inspectSegment(info *segment.Info, nextBase int64, open bool) error {
	if info.Base != in.result.End && !in.endUnknown {
		if err := in.noteFault(segment.Missing(in.folder, in.result.End), in.result.End, in.salvage); err != nil {
			return err
		}
	}
	name, extent := in.actualName(info, info.LogName()), *info
	in.result.End, in.endUnknown = info.Next, false
	if open {
		extent.Size = max(in.sizes[name], info.Size)
	}
	if extent.Size == 0 {
		return nil
	}
	if !in.has(name) {
		return in.noteFault(segment.Missing(in.folder, info.Base), info.Base, true)
	}
	err := segment.Scan(in.folder, name, &extent, func(scan *segment.Scanner) error {
		for scan.More() && scan.Next < nextBase {
			at, checkpointed := scan.Position, scan.Position < info.Size
			if !checkpointed {
				scan.Gaps = in.has(gapsFlag) || !in.found
			}
			b, err := in.take(scan, checkpointed)
			if damage := segment.AsDamage(err); damage != nil && in.salvage {
				if more, err := in.skipDamage(scan, damage, nextBase, checkpointed); !more {
					return err
				}
				continue
			}
			if err != nil {
				return in.noteFault(err, info.Base, checkpointed)
			}
			in.result.End = max(in.result.End, scan.Next)
			if b.LastOffset() >= in.from {
				if err := in.visit(StoredBatch{b, scan.Path, at}); err != nil {
					return err
				}
			}
			if !in.endUnknown && checkpointed && (scan.Position >= info.Size || scan.Next >= info.Next) {
				if err := in.noteFault(scan.CheckEnd(info), info.Base, true); err != nil || in.endUnknown && !in.salvage {
					return err
				}
			}
		}
		if nextBase != never && scan.Next > nextBase && !in.endUnknown {
			return in.noteFault(scan.OrderDamage("a batch ends beyond the start of the next segment"), info.Base, in.salvage)
		}
		return nil
	})
	for i := 0; i < segment.IndexCount && err == nil; i++ {
		name := in.actualName(info, info.IndexName(i))
		err = info.IndexSums[i].Verify(in.folder, name, nil)
		if errors.Is(err, segment.ErrIndex) {
			in.noteRepair("%s does not match its checksum; delete it, and a broker rebuilds it", in.folder.Path(name))
			err = nil
		}
	}
	return err
}

// skipDamage records the fault at the scanner's position, and reports whether it has found an intact batch to go on with.
func (in *inspector) skipDamage(scan *segment.Scanner, damage *segment.Damage, nextBase int64, checkpointed bool) (bool, error) {
	// A batch that is merely out of order may be intact, with the fault in the one before it. So
	// the search starts at the batch itself, unless the last search has already stopped there.
	if in.endUnknown && scan.Position == in.resumedAt {
		scan.Position++
	}
	more, err := scan.SkipToIntact(nextBase)
	if err != nil {
		return false, err
	}
	in.resumedAt, in.epoch = scan.Position, min(in.epoch, scan.Epoch)
	if in.endUnknown {
		return more, nil
	}
	cutShort := !more && nextBase == never && damage.Reason != batch.ErrChecksum.Error()
	err = in.noteFault(damage, damage.Segment, checkpointed || !cutShort)
	return more, err
}

// take is scan.Take, with the bounds that recovery puts on the epochs past the checkpoint.
func (in *inspector) take(scan *segment.Scanner, checkpointed bool) (batch.Batch, error) {
	if !checkpointed {
		h, err := scan.Header()
		if err != nil {
			return nil, err
		}
		if err := scan.CheckEpoch(h, in.epoch, in.maxEpoch); err != nil {
			return nil, err
		}
		in.epoch = h.LeaderEpoch()
	}
	return scan.Take()
}

// noteFault records what the scanner found. It returns errEnd where a broker would cut the
// log, unless the fault is certain to be damage.
func (in *inspector) noteFault(err error, base int64, certain bool) error {
	damage := segment.AsDamage(err)
	if damage == nil {
		return err
	}
	if errors.Is(in.classifyFault(err, base, certain), errEnd) {
		in.noteRepair("%s has an unfinished write at position %d (%s); a broker cuts the log at offset %d", damage.File, damage.Position, damage.Reason, in.result.End)
		return errEnd
	}
	in.result.Damage, in.endUnknown = append(in.result.Damage, damage), true
	return nil
}
