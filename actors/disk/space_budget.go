// Package disk watches the volume of the data folder. It stops writes before they fill
// it, so that what frees space can still be recorded, and it tells a disk that fails
// from one that has had an error.
//
// The reserve is given out in steps. As free space falls, these stop:
//
//	headroom     copies by replicas that a move is adding
//	reserve*5/4  compaction, until the disk is full (and records that were set aside are deleted)
//	reserve      clients' records, and copies by replicas outside the ISR
//	reserve/2    copies by replicas in the ISR, and compaction
//	ballast      (the ballast file is deleted)
//	ballast/2    offset commits, group state and transaction markers
//
// Metadata, checkpoints and indexes are never held back. The ballast is for a volume that
// something else has filled: deleting it makes room for the deletion of a topic.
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
	Moves Use = iota
	Records
	InSyncCopies
	CoordinatorState
)

// SpaceBudget says whether the disk takes a write. It is safe for concurrent use, never waits,
// and takes all writes until a watcher has looked at the disk.
type SpaceBudget struct {
	// free is what the last look found, less what has been written since.
	free   atomic.Int64
	floors [CoordinatorState + 1]atomic.Int64
	// copyFloor is what compaction must leave free.
	copyFloor atomic.Int64
	// lookAt is the value of free at which the next look is due, whatever the time.
	lookAt atomic.Int64
	state  atomic.Int32
	// failed is set by a write that failed since the last look, and suspect by any error.
	failed, suspect atomic.Bool
	// hurry asks for a look. It is set before the SpaceBudget is shared.
	hurry func()
}

// NewSpaceBudget gives a SpaceBudget that nobody watches yet.
func NewSpaceBudget() *SpaceBudget {
	r := &SpaceBudget{hurry: func() {}}
	r.free.Store(math.MaxInt64)
	return r
}

// State says how the disk was at the last look.
func (r *SpaceBudget) State() metadata.DiskState { return metadata.DiskState(r.state.Load()) }

// LowSpace reports whether the disk had no room for [Moves] at the last look.
func (r *SpaceBudget) LowSpace() bool { return r.floors[Moves].Load() == math.MaxInt64 }

// Allows reports whether there is room for a write. A failing disk is still tried: on a
// broker that cannot hand its partitions over, some writes may succeed.
func (r *SpaceBudget) Allows(use Use) bool { return r.free.Load() >= r.floors[use].Load() }

// RecordWrite accounts for a write to a log, which failed unless err is nil.
func (r *SpaceBudget) RecordWrite(bytes int64, err error) {
	if free, at := r.free.Add(-bytes), r.lookAt.Load(); free < at && free+bytes >= at {
		r.hurry()
	}
	if err != nil {
		if !errors.Is(err, vfs.ErrNoSpace) {
			r.failed.Store(true)
		}
		r.RequestProbe()
	}
}

// ChargeCompaction is Allows and RecordWrite for compaction. Its copy must not be what makes a disk full,
// which would stop producers and move leaders at every attempt.
func (r *SpaceBudget) ChargeCompaction(bytes int64) bool {
	if r.free.Load()-bytes < r.copyFloor.Load() {
		return false
	}
	r.RecordWrite(bytes, nil)
	return true
}

// RequestProbe has the disk tested, after an error that may or may not be its fault.
func (r *SpaceBudget) RequestProbe() {
	if !r.suspect.Swap(true) {
		r.hurry()
	}
}
