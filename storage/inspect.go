package storage

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Inspection is what [Inspect] found in a partition's folder.
type Inspection struct {
	// Start and End bound the offsets that a broker would serve, damage aside.
	Start, End int64
	Segments   int
	// Damage has the first fault of each segment that has one in data that was on the disk.
	Damage []*Damage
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
	in.recovery = recovery{folder: &folder{disk: disk, dir: dir}, limit: never}
	if err := in.survey(); err != nil {
		return nil, err
	}
	in.boundEpoch()
	in.epoch = in.saved.Epochs.at(in.saved.end() - 1)
	infos := in.saved.Segments
	in.result.Start, in.result.End = in.saved.Start, infos[0].Base
	known, last := len(infos), infos[len(infos)-1]
	for _, base := range in.numbers(logSuffix) {
		if base > last.Base && base >= last.Next {
			infos = append(infos, emptySegment(base))
		}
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
		if err := in.segment(&infos[i], nextBase, i >= known-1); errors.Is(err, errEnd) {
			break
		} else if err != nil {
			return &in.result, err
		}
	}
	return &in.result, nil
}

// inspector borrows recovery's reading of a folder, and none of its repairs.
type inspector struct {
	recovery
	from    int64
	visit   func(StoredBatch) error
	result  Inspection
	salvage bool
	// epoch is the least that the next batch past the checkpoint can have.
	epoch int32
	// astray is set when damage has hidden where the last segment ended.
	astray bool
	// resumedAt is the position at which a salvage last went on after a fault.
	resumedAt int64
}

func (in *inspector) survey() error {
	if err := in.list(); err != nil {
		return err
	}
	in.saved = new(checkpoint)
	err := in.folder.decode(checkpointFormat, checkpointName, in.saved)
	in.found = err == nil && len(in.saved.Segments) > 0
	if in.found {
		in.dropExpired()
		return nil
	}
	if err != nil && !errors.Is(err, vfs.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	in.saved = emptyCheckpoint(append(in.numbers(logSuffix), 0)[0])
	if snapshots := in.numbers(producersSuffix); in.has(checkpointName) {
		in.wholeBelow = never
		in.repair("%s is damaged; a broker rebuilds it, which may bring back records that DeleteRecords hid", in.folder.path(checkpointName))
	} else if len(snapshots) > 0 {
		in.wholeBelow = snapshots[len(snapshots)-1]
	}
	return nil
}

func (in *inspector) repair(format string, args ...any) {
	in.result.Repairs = append(in.result.Repairs, fmt.Sprintf(format, args...))
}

// current gives the name of a segment's file, which a compaction may not have renamed yet.
func (in *inspector) current(info *segmentInfo, suffix string) string {
	name := info.name(suffix)
	if info.Swap && in.has(name+swapSuffix) {
		return name + swapSuffix
	}
	return name
}

// segment checks one segment. Only an open one can have grown since the checkpoint.
func (in *inspector) segment(info *segmentInfo, nextBase int64, open bool) error {
	if info.Base != in.result.End && !in.astray {
		if err := in.fault(missingSegment(in.folder, in.result.End), in.result.End, in.salvage); err != nil {
			return err
		}
	}
	name, extent := in.current(info, logSuffix), *info
	in.result.End, in.astray = info.Next, false
	if open {
		extent.Size = max(in.sizes[name], info.Size)
	}
	if extent.Size == 0 {
		return nil
	}
	if !in.has(name) {
		return in.fault(missingSegment(in.folder, info.Base), info.Base, true)
	}
	err := in.folder.with(name, vfs.ReadOnly, func(file vfs.File) error {
		scan := newScanner(file, in.folder.path(name), &extent, longRead)
		defer scan.close()
		for scan.more() && scan.next < nextBase {
			at, checkpointed := scan.position, scan.position < info.Size
			if !checkpointed {
				scan.gaps = in.has(gapsMark) || !in.found
			}
			b, err := in.take(&scan, checkpointed)
			if damage := asDamage(err); damage != nil && in.salvage {
				if more, err := in.passDamage(&scan, damage, nextBase, checkpointed); !more {
					return err
				}
				continue
			}
			if err != nil {
				return in.fault(err, info.Base, checkpointed)
			}
			in.result.End = max(in.result.End, scan.next)
			if b.LastOffset() >= in.from {
				if err := in.visit(StoredBatch{b, scan.path, at}); err != nil {
					return err
				}
			}
			if !in.astray && checkpointed && (scan.position >= info.Size || scan.next >= info.Next) {
				if err := in.fault(scan.matches(info), info.Base, true); err != nil || in.astray && !in.salvage {
					return err
				}
			}
		}
		if nextBase != never && scan.next > nextBase && !in.astray {
			return in.fault(scan.disorder("a batch ends beyond the start of the next segment"), info.Base, in.salvage)
		}
		return nil
	})
	for i := 0; i < indexCount && err == nil; i++ {
		err = in.index(in.current(info, indexSuffixes[i]), info.Indexes[i])
	}
	return err
}

// passDamage files the fault at the scanner's position, and reports whether it has found an intact batch to go on with.
func (in *inspector) passDamage(scan *scanner, damage *Damage, nextBase int64, checkpointed bool) (bool, error) {
	// A batch that is only out of order may be the sound one, after one that was not.
	if in.astray && scan.position == in.resumedAt {
		scan.position++
	}
	more, err := scan.skipToIntact(nextBase)
	if err != nil {
		return false, err
	}
	in.resumedAt, in.epoch = scan.position, min(in.epoch, scan.epoch)
	if in.astray {
		return more, nil
	}
	cutShort := !more && nextBase == never && damage.Reason != batch.ErrChecksum.Error()
	err = in.fault(damage, scan.base, checkpointed || !cutShort)
	return more, err
}

// take is scan.take, with the bounds that recovery puts on the epochs past the checkpoint.
func (in *inspector) take(scan *scanner, checkpointed bool) (batch.Batch, error) {
	if !checkpointed {
		h, err := scan.header()
		if err != nil {
			return nil, err
		}
		if err := scan.epochWithin(h, in.epoch, in.maxEpoch); err != nil {
			return nil, err
		}
		in.epoch = h.LeaderEpoch()
	}
	return scan.take()
}

// fault files what the scanner found. It gives errEnd where a broker would cut the
// log, unless the fault is certain to be damage.
func (in *inspector) fault(err error, base int64, certain bool) error {
	damage := asDamage(err)
	if damage == nil {
		return err
	}
	if errors.Is(in.judge(err, base, certain), errEnd) {
		in.repair("%s has an unfinished write at position %d (%s); a broker cuts the log at offset %d", damage.File, damage.Position, damage.Reason, in.result.End)
		return errEnd
	}
	in.result.Damage, in.astray = append(in.result.Damage, damage), true
	return nil
}

func (in *inspector) index(name string, want indexSum) error {
	sum := crc32.New(castagnoli)
	if want.Size > 0 && in.has(name) {
		err := in.folder.with(name, vfs.ReadOnly, func(file vfs.File) error {
			_, err := io.Copy(sum, io.NewSectionReader(file, 0, want.Size))
			return err
		})
		if err != nil {
			return err
		}
	}
	if sum.Sum32() != want.CRC {
		in.repair("%s does not match its checksum; delete it, and a broker rebuilds it", in.folder.path(name))
	}
	return nil
}
