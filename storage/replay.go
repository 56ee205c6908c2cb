package storage

import (
	"errors"
	"slices"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
)

// errEnd ends a replay at its limit, or at a fault that a crash can explain.
var errEnd = errors.New("the log ends here")

// replay reads the batches that follow what c holds, up to the limit or the first fault.
func (r *recovery) replay(c *logState) error {
	known := r.saved.Segments[len(c.segments)-1:]
	bases := make([]int64, 0, len(known)+len(r.tail)+1)
	for _, info := range known {
		bases = append(bases, info.Base)
	}
	bases = append(append(bases, r.tail...), never)

	for i, base := range bases[:len(bases)-1] {
		if c.end() >= r.limit {
			break
		}
		var err error
		if base != c.end() && i > 0 {
			// Each segment starts where the one before it ends, even after compaction.
			err = r.classifyFault(segment.Missing(r.folder, c.end()), c.active().Base, false)
		} else {
			if i > 0 {
				r.roll(c, i < len(known))
			}
			info := new(segment.Empty(base))
			if i < len(known) {
				info = &known[i]
			}
			err = r.replaySegment(c, info, bases[i+1])
		}
		if errors.Is(err, errEnd) {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// roll moves the replay on to the next segment. Within the checkpoint, a stored snapshot replaces
// the producer state that the replay has built, since compaction may have removed batches
// that the snapshot remembers.
func (r *recovery) roll(c *logState, checkpointed bool) {
	var saved *producer.Snapshot
	if checkpointed {
		saved = r.snapshotAt(c.end())
	}
	c.roll(r.folder)
	if saved != nil {
		c.producers = saved.Restore()
		c.dirty.snapshots = slices.DeleteFunc(c.dirty.snapshots, func(s producer.Snapshot) bool { return s.Offset == saved.Offset })
	}
}

// classifyFault turns damage into errEnd if it may be a torn tail. That is so only past
// the recovery point, when the log is being opened, and in a segment that is not flagged as suspect.
func (r *recovery) classifyFault(err error, base int64, checkpointed bool) error {
	if segment.AsDamage(err) == nil || checkpointed || base < r.syncedBelow || r.limit != never || r.has(segment.FileName(base, suspectSuffix)) {
		return err
	}
	return errEnd
}

// replaySegment replays the rest of the active segment, which info describes as of the checkpoint.
// It stops at the base offset of the next segment, because after a cut the creation of that
// file may have reached the disk while the truncation of this one has not.
func (r *recovery) replaySegment(c *logState, info *segment.Info, nextBase int64) error {
	s := c.active()
	extent := s.Info
	extent.Size = max(r.sizes[s.LogName()], info.Size)
	if extent.Size == s.Size {
		return nil
	}
	return segment.Scan(r.folder, s.LogName(), &extent, func(scan *segment.Scanner) error {
		scan.Boundary, scan.HeaderSum = s.End(), s.HeaderSum
		for scan.More() && scan.Next < min(r.limit, nextBase) {
			checkpointed := scan.Position < info.Size
			b, err := r.nextBatch(c, scan, info, checkpointed)
			if err != nil {
				return r.classifyFault(err, s.Base, checkpointed)
			}
			if b.NextOffset() > r.limit {
				return errEnd
			}
			r.applyBatch(c, b, info, checkpointed)
			scan.Skip(b)
			if checkpointed && (scan.Position >= info.Size || scan.Next >= info.Next) {
				if err := r.reachedCheckpoint(c, scan, info); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (r *recovery) nextBatch(c *logState, scan *segment.Scanner, info *segment.Info, checkpointed bool) (batch.Batch, error) {
	scan.Gaps = info.Gaps
	if !checkpointed {
		scan.Gaps = r.has(gapsFlag) || info.Base < r.syncedBelow || !r.found && r.config.Compact
	}
	b, err := scan.Header()
	if err != nil {
		return nil, err
	}
	least, most := c.LastEpoch(), r.maxEpoch
	if checkpointed {
		// The epochs of what lies before the log's start may be forgotten.
		least = c.epochs.at(b.LastOffset())
		if least >= 0 {
			most = least
		}
	}
	if err := scan.CheckEpoch(b, least, most); err != nil {
		return nil, err
	}
	// Even a cut checks the CRC, since it rebuilds the producers from these headers.
	return scan.Verify(b)
}

func (r *recovery) applyBatch(c *logState, b batch.Batch, info *segment.Info, checkpointed bool) {
	if !checkpointed {
		r.tailGaps = r.tailGaps || b.BaseOffset() != c.end()
		c.apply(b, r.config.IndexIntervalBytes, r.now)
		c.dirty.wrote(info.Base)
		c.dirty.names = true
		return
	}
	// The checkpoint knows the epochs better than a compacted segment does.
	saved := c.epochs
	c.epochs = slices.Clip(saved[:0])
	c.apply(b, r.config.IndexIntervalBytes, info.LastAppend)
	c.epochs, c.active().FirstAppend = saved, info.FirstAppend
}

// reachedCheckpoint compares a replayed segment with the checkpoint. At the
// recovery point it also takes the producers from there, since those include the
// ones whose batches are gone.
func (r *recovery) reachedCheckpoint(c *logState, scan *segment.Scanner, info *segment.Info) error {
	if err := scan.CheckEnd(info); err != nil {
		return err
	}
	if info.Next == r.saved.end() {
		c.producers = r.saved.Producers.Restore()
	}
	return nil
}
