package storage_test

import (
	"bytes"
	"errors"
	"io/fs"
	"testing"

	"github.com/troupe-mq/troupe/storage"
)

// inspect looks at the folder of a process that has died, in which it must find no damage.
// It gives a check, for after the next start, that the log is what it saw.
func (r *rig) inspect() (agrees func()) {
	r.t.Helper()
	var seen []byte
	// An inspection allows any gap in a log with no checkpoint, and recovery only a marked one.
	strict := !r.config.Compact && len(r.files(".checkpoint"))+len(r.files(".gaps")) == 0
	end, gap := int64(0), false
	found, err := storage.Inspect(r.disk.Mount(), dir, 0, func(b storage.StoredBatch) error {
		gap = gap || strict && b.BaseOffset() > end
		if !gap {
			seen, end = append(seen, b.Batch...), b.NextOffset()
		}
		return nil
	})
	if gap && err == nil {
		found.End = end
	}
	if errors.Is(err, fs.ErrNotExist) && len(r.files("")) == 0 {
		found, err = new(storage.Inspection), nil // The folder's name had not reached the disk.
	}
	r.must(err)
	if len(found.Damage) > 0 {
		r.t.Fatalf("the inspection takes a crash for damage: %v", found.Damage)
	}
	return func() {
		r.t.Helper()
		// A segment may keep batches from before the start.
		if found.Start != r.StartOffset() || found.End != r.EndOffset() || !bytes.HasSuffix(seen, join(r.batches())) {
			r.t.Fatalf("the inspection gave %+v, and recovery other batches, from %d to %d", found, r.StartOffset(), r.EndOffset())
		}
	}
}

// The checksum of a batch does not cover its leader epoch.
func TestInspectEndsWhereRecoveryDoesAtAWrongEpoch(t *testing.T) {
	for name, position := range map[string]int64{"the last batch": 300 + 14, "an earlier one": 200 + 12} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, smallConfig())
			r.fill(2)
			r.restart()
			r.fill(2)
			r.disk.Kill()
			r.must(r.disk.FlipBit(segmentPath(0, ".log"), position))
			agrees := r.inspect()
			r.boot()
			r.wantRange(0, position/100)
			agrees()
		})
	}
}
