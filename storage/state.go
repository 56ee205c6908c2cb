package storage

import (
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/volume"
)

// logState is what a log holds. Appends on a leader, appends on a follower and
// recovery all change it through apply, so they cannot disagree.
//
//	segments[0].Base <= start <= highWatermark <= end()
//	recoveryPoint <= synced <= end()
type logState struct {
	// segments is never empty. Only the last, the active one, may have no batch.
	segments []*segment.Segment
	size     int64

	start, highWatermark int64
	// guessedStart is what [recovery.guessedStart] gave, until the owner confirms it.
	guessedStart int64
	// cleaned is the offset below which compaction has left one record for each key.
	cleaned int64
	// purged is [Purge.Below].
	purged int64

	epochs    epochs
	producers producer.Table
	aborted   producer.Aborts

	// synced is the offset below which the data is durable. The checkpoint on the disk
	// ends at recoveryPoint or later, and starts at durableStart or later.
	synced, recoveryPoint, durableStart int64
	// folderSynced is set once the folder's own name is durable, and gapsFlagged while gapsFlag exists.
	folderSynced, gapsFlagged bool
	// swapListed is set while the checkpoint on the disk may list a swap.
	swapListed     bool
	dirty          dirtyState
	checkpointFile checkpointFile
	// expired names the .log files that retention has dropped since the last deleteTask was planned.
	expired []string

	damage *segment.Damage
}

// dirtyState is what the next sync has to do.
type dirtyState struct {
	// segments lists, by base offset, the .log files written since the last sync.
	segments []int64
	// names is set if files were created or renamed.
	names bool
	// failedWrite is the error of a write that was taken back. Until that is synced, a power cut could restore its batches.
	// So nothing is appended meanwhile: replicas take batches with the same offset and leader epoch to be the same.
	failedWrite error

	// The rest waits for a checkpoint. changed says that one is needed, and urgent that it is needed at once.
	changed, urgent bool
	snapshots       []producer.Snapshot
	// obsolete names the files to delete once the checkpoint is stored.
	obsolete []string
	// failedDeletes names the segments that no checkpoint needs, and that could not be deleted.
	failedDeletes []string
}

// maxDirtySnapshots bounds memory when rolls outrun checkpoints. Leaving a snapshot
// out only lengthens the replay for a cut.
const maxDirtySnapshots = 16

func (c *logState) active() *segment.Segment { return c.segments[len(c.segments)-1] }
func (c *logState) end() int64               { return c.active().Next }

// find returns the index of the segment that spans an offset.
func (c *logState) find(offset int64) int {
	return max(sort.Search(len(c.segments), func(i int) bool { return c.segments[i].Base > offset })-1, 0)
}

// apply accounts for a batch that is at the end of the active segment's file.
// Unless it is a control batch, its header is enough.
func (c *logState) apply(b batch.Batch, indexInterval, now int64) {
	s := c.active()
	// Compaction may have removed the epoch's first batches, so the epoch counts from the start
	// of any gap. Otherwise a follower could truncate too little, and keep records that diverge.
	c.epochs.assign(b.LeaderEpoch(), min(b.BaseOffset(), s.Next), s.Next)
	// A gap comes from another broker's compaction, which may have removed tombstones or markers there.
	if b.BaseOffset()+int64(b.Count()) < b.NextOffset() {
		c.purged = max(c.purged, b.NextOffset())
	} else if b.BaseOffset() > s.Next {
		c.purged = max(c.purged, b.BaseOffset())
	}
	s.Add(b, indexInterval, now)
	c.size += int64(b.Size())
	if b.ProducerID() < 0 {
		return
	}
	if abort, aborted := c.producers.Apply(b, c.highWatermark, now); aborted {
		c.aborted = append(c.aborted, abort)
		s.AddAbort(abort)
	}
}

// roll starts a new active segment, if the present one holds anything.
func (c *logState) roll(f *volume.Folder) {
	if c.active().Size == 0 {
		return
	}
	if len(c.dirty.snapshots) >= maxDirtySnapshots {
		c.dirty.snapshots = slices.Delete(c.dirty.snapshots, 0, 1)
	}
	c.dirty.snapshots = append(c.dirty.snapshots, c.producers.Snapshot(c.end()))
	c.active().Recent = nil
	c.segments = append(c.segments, segment.New(f, segment.Empty(c.end())))
	c.dirty.checkpointNow()
}

func (c *logState) retire() {
	for _, s := range c.segments {
		s.Retire()
	}
}

func (d *dirtyState) checkpointNow() { d.changed, d.urgent = true, true }

func (d *dirtyState) wrote(base int64) {
	if n := len(d.segments); n == 0 || d.segments[n-1] != base {
		d.segments = append(d.segments, base)
	}
	d.changed = true
}

// merge takes back the work that a sync job did not finish.
func (d *dirtyState) merge(earlier dirtyState) {
	d.segments = slices.Compact(slices.Concat(earlier.segments, d.segments))
	d.names, d.changed, d.urgent = d.names || earlier.names, d.changed || earlier.changed, d.urgent || earlier.urgent
	d.snapshots = slices.Concat(earlier.snapshots, d.snapshots)
	d.snapshots = d.snapshots[max(len(d.snapshots)-maxDirtySnapshots, 0):]
	d.obsolete, d.failedDeletes = slices.Concat(earlier.obsolete, d.obsolete), slices.Concat(earlier.failedDeletes, d.failedDeletes)
}
