package storage

import (
	"errors"
	"slices"

	"github.com/troupe-mq/troupe/messages/batch"
)

// errEnd ends a replay at its limit, or at a fault that a crash can explain.
var errEnd = errors.New("the log ends here")

// replay reads the batches that follow what c holds, up to the limit or the first fault.
func (r *recovery) replay(c *contents) error {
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
			err = r.judge(missingSegment(r.folder, c.end()), c.active().Base, false)
		} else {
			if i > 0 {
				r.roll(c, i < len(known))
			}
			info := new(emptySegment(base))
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

// roll moves the replay on to the next segment. A snapshot that the checkpoint
// vouches for beats what the replay has worked out, since compaction may have
// removed batches that it remembers.
func (r *recovery) roll(c *contents, checkpointed bool) {
	var saved *producerSnapshot
	if checkpointed {
		saved = r.snapshotAt(c.end())
	}
	c.roll(r.folder)
	if saved != nil {
		c.producers = saved.restore()
		c.owed.snapshots = slices.DeleteFunc(c.owed.snapshots, func(s producerSnapshot) bool { return s.Offset == saved.Offset })
	}
}

// judge tells damage from a torn tail, which lies past the recovery point of a log
// that is being opened and that nobody has found fault with.
func (r *recovery) judge(err error, base int64, checkpointed bool) error {
	if asDamage(err) == nil || checkpointed || base < r.wholeBelow || r.limit != never || r.has(fileName(base, suspectSuffix)) {
		return err
	}
	return errEnd
}

// replaySegment reads on in the active segment, of which the checkpoint says info.
// It stops at the base of the next one: a cut may have reached the disk only in
// the form of that new file.
func (r *recovery) replaySegment(c *contents, info *segmentInfo, nextBase int64) error {
	s := c.active()
	extent := s.segmentInfo
	extent.Size = max(r.sizes[s.name(logSuffix)], info.Size)
	if extent.Size == s.Size {
		return nil
	}
	return r.folder.scan(&extent, func(scan *scanner) error {
		scan.position, scan.next, scan.headerSum = s.Size, s.Next, s.HeaderSum
		if !r.verify {
			scan.readAhead = shortRead
		}
		for scan.more() && scan.next < min(r.limit, nextBase) {
			checkpointed := scan.position < info.Size
			b, err := r.nextBatch(c, scan, info, checkpointed)
			if err != nil {
				return r.judge(err, s.Base, checkpointed)
			}
			if b.NextOffset() > r.limit {
				return errEnd
			}
			r.applyBatch(c, b, info, checkpointed)
			scan.pass(b)
			if checkpointed && (scan.position >= info.Size || scan.next >= info.Next) {
				if err := r.reachedCheckpoint(c, scan, info); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (r *recovery) nextBatch(c *contents, scan *scanner, info *segmentInfo, checkpointed bool) (batch.Batch, error) {
	scan.gaps = info.Gaps
	if !checkpointed {
		scan.gaps = r.has(gapsMark) || info.Base < r.wholeBelow || !r.found && r.config.Compact
	}
	b, err := scan.header()
	if err != nil {
		return nil, err
	}
	least, most := c.lastEpoch(), r.maxEpoch
	if checkpointed {
		// The epochs of what lies before the log's start may be forgotten.
		least = c.epochs.at(b.LastOffset())
		if least >= 0 {
			most = least
		}
	}
	if err := scan.epochWithin(b, least, most); err != nil {
		return nil, err
	}
	if r.verify && b.NextOffset() <= r.limit || b.IsControl() {
		return scan.whole(b)
	}
	return b, nil
}

func (r *recovery) applyBatch(c *contents, b batch.Batch, info *segmentInfo, checkpointed bool) {
	if !checkpointed {
		r.tailGaps = r.tailGaps || b.BaseOffset() != c.end()
		c.apply(b, r.config.IndexIntervalBytes, r.now)
		c.owed.wrote(info.Base)
		c.owed.names = true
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
func (r *recovery) reachedCheckpoint(c *contents, scan *scanner, info *segmentInfo) error {
	if err := scan.matches(info); err != nil {
		return err
	}
	if info.Next == r.saved.end() {
		c.producers = r.saved.Producers.restore()
	}
	return nil
}
