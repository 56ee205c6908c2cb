package storage

import (
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages/batch"
)

// contents is what a log holds. Appends on a leader, appends on a follower and
// recovery all change it through apply, so they cannot disagree.
//
//	segments[0].Base <= start <= highWatermark <= end()
//	recoveryPoint <= synced <= end()
type contents struct {
	// segments is never empty. Only the last, the active one, may have no batch.
	segments []*segment
	size     int64

	start, highWatermark int64
	// cleaned is the offset below which compaction has left one record for each key.
	cleaned int64
	// purged is [Purge.Below].
	purged int64

	epochs    epochs
	producers producers
	aborted   aborts

	// recent holds the last boundaries of the active segment, so that a reader at
	// the tail costs no system call.
	recent []boundary

	// synced is the offset below which the data is durable. recoveryPoint and
	// durableStart are the end and the start that the checkpoint on the disk states.
	synced, recoveryPoint, durableStart int64
	// anchored is set once the folder's own name is durable.
	anchored   bool
	gapsMarked bool
	// swapListed is set while the checkpoint on the disk may list a swap.
	swapListed bool
	owed       debts

	damage   *Damage
	cutBytes int64
}

// debts is what the next sync owes the disk.
type debts struct {
	// segments names the .log files written since the last sync, by base offset.
	segments []int64
	// names is set if files were created or renamed.
	names bool

	// The rest waits for a checkpoint: changed if there is anything to record, urgent if at once.
	changed, urgent bool
	snapshots       []producerSnapshot
	// trash names the files that can go once a checkpoint no longer needs them.
	trash []string
	// litter names the segments that no checkpoint needs, and that could not be removed.
	litter []string
}

// boundary is a place between two batches. Those before it end below next, and
// the one after it does not.
type boundary struct {
	next, position int64
}

const (
	recentBoundaries = 256
	// pendingSnapshots bounds memory when rolls outrun checkpoints. A snapshot only
	// shortens the replay for a cut.
	pendingSnapshots = 16
)

func (c *contents) active() *segment { return c.segments[len(c.segments)-1] }
func (c *contents) end() int64       { return c.active().Next }
func (c *contents) lastEpoch() int32 { return c.epochs.at(c.end() - 1) }

// find gives the index of the segment that spans an offset.
func (c *contents) find(offset int64) int {
	return max(sort.Search(len(c.segments), func(i int) bool { return c.segments[i].Base > offset })-1, 0)
}

// apply accounts for a batch that is at the end of the active segment's file.
// Only of a control batch does it need more than the header.
func (c *contents) apply(b batch.Batch, indexInterval, now int64) {
	s := c.active()
	// Compaction may have taken the epoch's first batches, so it counts from the start
	// of any gap: a follower that truncates too little keeps records of its own.
	c.epochs.assign(b.LeaderEpoch(), min(b.BaseOffset(), s.Next), s.Next)
	// Nothing says what another broker's compaction took from a gap.
	if b.BaseOffset()+int64(b.Count()) < b.NextOffset() {
		c.purged = max(c.purged, b.NextOffset())
	} else if b.BaseOffset() > s.Next {
		c.purged = max(c.purged, b.BaseOffset())
	}
	if len(c.recent) == recentBoundaries {
		c.recent = slices.Delete(c.recent, 0, recentBoundaries/2)
	}
	c.recent = append(c.recent, boundary{next: s.Next, position: s.Size})
	s.add(b, indexInterval, now)
	c.size += int64(b.Size())
	if b.ProducerID() >= 0 {
		c.applyProducer(b, now)
	}
}

func (c *contents) applyProducer(b batch.Batch, now int64) {
	ps := &c.producers
	p := ps.get(b.ProducerID(), now)
	first := p.TransactionStart
	p.apply(b, now)
	switch {
	case first < 0 && p.TransactionStart >= 0:
		ps.open = append(ps.open, p.TransactionStart)
	case first >= 0 && p.TransactionStart < 0:
		ps.end(first, b.LastOffset())
		ps.settle(c.highWatermark)
		if marker, _ := b.Marker(); !marker.Commit {
			t := abortedTransaction{producerID: p.ID, first: first, marker: b.LastOffset(), stable: min(ps.firstOpen(), b.NextOffset())}
			c.aborted = append(c.aborted, t)
			c.active().indexAbort(t)
		}
	}
}

// roll starts a new active segment, if the present one holds anything.
func (c *contents) roll(f *folder) {
	if c.active().Size == 0 {
		return
	}
	if len(c.owed.snapshots) >= pendingSnapshots {
		c.owed.snapshots = slices.Delete(c.owed.snapshots, 0, 1)
	}
	c.owed.snapshots = append(c.owed.snapshots, c.producers.snapshot(c.end()))
	c.segments = append(c.segments, newSegment(f, emptySegment(c.end())))
	c.recent = c.recent[:0]
	c.owed.checkpointNow()
}

func (c *contents) retire() {
	for _, s := range c.segments {
		s.retire()
	}
}

func (d *debts) checkpointNow() { d.changed, d.urgent = true, true }

func (d *debts) wrote(base int64) {
	if n := len(d.segments); n == 0 || d.segments[n-1] != base {
		d.segments = append(d.segments, base)
	}
	d.changed = true
}

// add takes back the debts that a job did not pay.
func (d *debts) add(earlier debts) {
	d.segments = slices.Compact(slices.Concat(earlier.segments, d.segments))
	d.names, d.changed, d.urgent = d.names || earlier.names, d.changed || earlier.changed, d.urgent || earlier.urgent
	d.snapshots = slices.Concat(earlier.snapshots, d.snapshots)
	d.snapshots = d.snapshots[max(len(d.snapshots)-pendingSnapshots, 0):]
	d.trash, d.litter = slices.Concat(earlier.trash, d.trash), slices.Concat(earlier.litter, d.litter)
}
