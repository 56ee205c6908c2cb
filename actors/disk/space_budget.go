// Package disk watches the volume of the data folder. It refuses writes before they fill
// it, so that a change which frees space can still be recorded. It also tells a failing
// disk from one that has had a single error.
//
// Each kind of write stops when the free space falls below its own threshold:
//
//	headroom     copies by replicas that a move is adding
//	reserve*5/4  compaction, until the disk is full (and records that were set aside are deleted)
//	reserve      clients' records, and copies by replicas outside the ISR
//	reserve/2    copies by replicas in the ISR, and compaction
//	ballast      (the ballast file is deleted)
//	ballast/2    offset commits, group state and transaction markers
//
// Metadata, checkpoints and indexes are never held back. The ballast is a file that only takes
// up space. If another program fills the volume, deleting it frees enough to delete a topic.
//
// This package is the broker's own and may change in any release.
package disk

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Use is what bytes are written for.
type Use uint8

// The uses, in the order in which a filling disk refuses them.
const (
	Moves            Use = iota // copies by a replica that a reassignment is adding
	Records                     // clients' records, and copies by a replica outside the ISR
	InSyncCopies                // copies by a replica in the ISR
	CoordinatorState            // offset commits, group state and transaction markers
)

// SpaceBudget says whether the disk has space for a write. It is safe for concurrent use,
// never waits, and allows all writes until a watcher has checked the disk.
type SpaceBudget struct {
	// free is what the last check found, less what has been written since.
	free   atomic.Int64
	floors [CoordinatorState + 1]atomic.Int64
	// compactionFloor is what compaction must leave free.
	compactionFloor atomic.Int64
	// checkAt is the value of free at which the next check is due, whatever the time.
	checkAt atomic.Int64
	state   atomic.Int32
	// failed is set by a write that failed since the last check, and probeWanted by any error.
	failed, probeWanted atomic.Bool
	// requestCheck asks the watcher for a check. It is set before the SpaceBudget is shared.
	requestCheck func()
}

// NewSpaceBudget gives a SpaceBudget that nobody watches yet.
func NewSpaceBudget() *SpaceBudget {
	b := &SpaceBudget{requestCheck: func() {}}
	b.free.Store(math.MaxInt64)
	return b
}

// State says how the disk was at the last check.
func (b *SpaceBudget) State() metadata.DiskState { return metadata.DiskState(b.state.Load()) }

// LowSpace reports whether the disk had no space for [Moves] at the last check.
func (b *SpaceBudget) LowSpace() bool { return b.floors[Moves].Load() == math.MaxInt64 }

// Allows reports whether there is space for a write. A failing disk is still tried: on a
// broker that cannot hand its partitions over, some writes may succeed.
func (b *SpaceBudget) Allows(use Use) bool { return b.free.Load() >= b.floors[use].Load() }

// RecordWrite accounts for a write to a log, which failed unless err is nil.
func (b *SpaceBudget) RecordWrite(bytes int64, err error) {
	if free, at := b.free.Add(-bytes), b.checkAt.Load(); free < at && free+bytes >= at {
		b.requestCheck()
	}
	if err != nil {
		if !errors.Is(err, vfs.ErrNoSpace) {
			b.failed.Store(true)
		}
		b.RequestProbe()
	}
}

// ChargeCompaction reports whether compaction may write so many bytes, and if so accounts for them.
// Its copy must not be what makes a disk full, which would stop producers and move leaders at every attempt.
func (b *SpaceBudget) ChargeCompaction(bytes int64) bool {
	if b.free.Load()-bytes < b.compactionFloor.Load() {
		return false
	}
	b.RecordWrite(bytes, nil)
	return true
}

// RequestProbe asks for a test write, after an error that may or may not be the disk's fault.
func (b *SpaceBudget) RequestProbe() {
	if !b.probeWanted.Swap(true) {
		b.requestCheck()
	}
}
