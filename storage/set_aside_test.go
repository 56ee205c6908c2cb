package storage_test

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// setAside gives the offsets that can be read from all the sets of a data folder, in order and each once.
func (r *rig) setAside(disk vfs.FS, data string) (offsets []int64) {
	r.t.Helper()
	sets, err := setaside.List(disk, data)
	r.must(err)
	for _, set := range sets {
		_, err := storage.Salvage(disk, set, 0, func(b storage.StoredBatch) error {
			offsets = append(offsets, b.BaseOffset())
			return nil
		})
		r.must(err)
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

// span gives the offsets from one up to another.
func span(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}

// cuts begin on a log of 25 committed batches, ten to a segment.
var cuts = map[string]struct {
	begin func(r *rig) *storage.Job
	want  []int64
}{
	"within a segment":      {func(r *rig) *storage.Job { return r.Truncate(13, r.now) }, span(13, 25)},
	"at a segment's base":   {func(r *rig) *storage.Job { return r.Truncate(10, r.now) }, span(10, 25)},
	"everything":            {func(r *rig) *storage.Job { return r.Truncate(0, r.now) }, span(0, 25)},
	"to copy it again":      {func(r *rig) *storage.Job { return r.Reset(0, r.now) }, span(0, 25)},
	"behind the log start":  {func(r *rig) *storage.Job { return r.Reset(40, r.now) }, nil},
	"to a later log start":  {func(r *rig) *storage.Job { return r.Reset(20, r.now) }, span(20, 25)},
	"what is not committed": {func(r *rig) *storage.Job { r.append(at(0, 0)); return r.Truncate(25, r.now) }, nil},
	"after a crash that lost the high watermark": {func(r *rig) *storage.Job {
		r.disk.Kill()
		r.boot()
		return r.Truncate(23, r.now)
	}, span(23, 25)},
	"to heal damage": {func(r *rig) *storage.Job {
		r.flip(segmentPath(10, ".log"), 409, 0x40)
		if _, err := r.consume(anyBytes); err == nil {
			r.t.Fatalf("no damage found")
		}
		return r.CutDamage(r.now)
	}, span(15, 25)},
}

func TestACutSetsAsideWhatMayBeCommittedAndSurvivesPowerLossAtEveryStep(t *testing.T) {
	for name, c := range cuts {
		t.Run(name, func(t *testing.T) {
			for step, done := 1, false; !done; step++ {
				r := newRig(t, uint64(step), smallConfig())
				r.fill(22)
				r.must(r.work())
				r.config.FlushMessages = 1
				r.Configure(r.config)
				r.fill(3)
				r.must(r.work())
				job := c.begin(r)
				r.disk.CrashAfter(step)
				done = r.run(job) == nil
				r.disk.CrashAfter(0)
				r.disk.PowerLoss()
				r.boot()
				if r.Damage() != nil {
					r.must(r.run(r.CutDamage(r.now)))
				}
				got := r.setAside(r.fs, "/data")
				if done && !slices.Equal(got, c.want) {
					t.Fatalf("set aside %v, want %v", got, c.want)
				}
				for _, offset := range c.want {
					if !slices.Contains(got, offset) && (offset < r.StartOffset() || offset >= r.EndOffset()) {
						t.Fatalf("step %d: offset %d is gone", step, offset)
					}
				}
			}
		})
	}
}

func TestOpenSetsAsideIntactBatchesAfterAFaultInTheTail(t *testing.T) {
	for position, want := range map[int64][]int64{280: span(3, 15), 209: span(3, 15), -1: nil} {
		r := newRig(t, 1, smallConfig())
		r.fill(15)
		if position < 0 {
			r.shorten(segmentPath(10, ".log"), 470)
		} else {
			r.flip(segmentPath(0, ".log"), position, 1)
		}
		r.reopen()
		if got := r.setAside(r.fs, "/data"); !slices.Equal(got, want) {
			t.Errorf("position %d: set aside %v, want %v", position, got, want)
		}
	}
}

func TestRetentionDeletionAndCompactionSetNothingAside(t *testing.T) {
	config := smallConfig()
	config.Compact, config.RetentionBytes, config.CleanerBackoffMs = true, 3000, 10
	r := newRig(t, 1, config)
	for range 100 {
		r.append(keyed(r.now, nil, "key", "value"))
	}
	r.SetHighWatermark(100)
	r.AdvanceStart(70)
	r.must(r.pass(1000))
	r.restart()
	if len(r.batches()) >= 30 || len(r.setAside(r.fs, "/data")) > 0 {
		t.Fatalf("%d batches are left, and the files are %v", len(r.batches()), r.disk.Files())
	}
}

func TestOnlyAFullDiskLetsACutGoOnWithoutItsCopy(t *testing.T) {
	for fault, end := range map[error]int64{vfs.ErrNoSpace: 13, simdisk.ErrIO: 25} {
		r := newRig(t, 1, smallConfig())
		r.fill(25)
		r.disk.SetFault(func(op simdisk.Op, path string) error {
			if _, isSet := setaside.PartitionName(filepath.Dir(path)); isSet && op == simdisk.OpWrite {
				return fault
			}
			return nil
		})
		err := r.run(r.Truncate(13, r.now))
		r.reopen()
		if sets, _ := setaside.List(r.fs, "/data"); r.EndOffset() != end || (err == nil) != (end == 13) || len(sets) > 0 {
			t.Errorf("%v: the cut gave %v, and left offsets up to %d and the sets %v", fault, err, r.EndOffset(), sets)
		}
	}
}

func TestWholeSegmentsAreSetAsideWithoutACopy(t *testing.T) {
	data := t.TempDir()
	folder := filepath.Join(data, "t-0")
	r := &rig{t: t, now: launch, store: volume.New(vfs.OS, volume.Options{})}
	defer func() { r.must(r.store.Close()) }()
	r.must(vfs.MkdirAll(vfs.OS, folder))
	var err error
	r.Log, err = storage.Open(r.store, folder, smallConfig(), r.now)
	r.must(err)
	r.fill(25)
	const last = "00000000000000000020.log"
	was, err := os.Stat(filepath.Join(folder, last))
	r.must(err)
	kept := join(r.batches()[20:])

	r.must(r.run(r.Truncate(13, r.now)))
	r.now++
	r.fill(20)
	path := filepath.Join(data, "set-aside", "t-0", "2023-11-14T22-13-20.000Z", last)
	is, err := os.Stat(path)
	r.must(err)
	held, err := os.ReadFile(path)
	r.must(err)
	if !os.SameFile(was, is) || !bytes.Equal(held, kept) || !slices.Equal(r.setAside(vfs.OS, data), span(13, 25)) {
		t.Fatalf("the segment was copied or has changed; the set has %v", r.setAside(vfs.OS, data))
	}
}

func TestACopyThatDoesNotFitCostsNoWholeSegment(t *testing.T) {
	data := t.TempDir()
	var logged strings.Builder
	options := volume.Options{Spend: func(int64) bool { return false }, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	r := &rig{t: t, now: launch, store: volume.New(vfs.OS, options)}
	defer func() { r.must(r.store.Close()) }()
	r.must(vfs.MkdirAll(vfs.OS, filepath.Join(data, "t-0")))
	var err error
	r.Log, err = storage.Open(r.store, filepath.Join(data, "t-0"), smallConfig(), r.now)
	r.must(err)
	r.fill(30)
	r.must(r.run(r.Truncate(5, r.now)))
	if got := r.setAside(vfs.OS, data); !slices.Equal(got, span(10, 30)) || !strings.Contains(logged.String(), `offsets_not_kept="5 to 9"`) {
		t.Fatalf("set aside %v, and logged %s", got, &logged)
	}
}

func TestRedundantSetsAreListedFirstAndUnfinishedOnesNever(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(25)
	r.must(r.run(r.Truncate(20, r.now)))
	r.flip(segmentPath(10, ".log"), 409, 0x40)
	_, _ = r.consume(anyBytes)
	r.must(r.run(r.CutDamage(r.now + 1)))
	r.must(r.run(r.Reset(0, r.now+2)))
	const set = "/data/set-aside/t-0/2023-11-14T22-13-20."
	_, err := setaside.Add(r.fs, dir, r.now+3, false, func(string) error {
		sets, err := setaside.List(r.fs, "/data")
		if !slices.Equal(sets, []string{set + "001Z.redundant", set + "002Z.redundant", set + "000Z"}) {
			t.Errorf("the sets are %v", sets)
		}
		return err
	})
	r.must(err)
}

func TestNoiseInADamagedTailIsReadOnlyAFewTimes(t *testing.T) {
	r := newRig(t, 1, storage.DefaultConfig())
	noise := make([]byte, 1<<20-100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	// Each of these has a header's magic and a length that fits.
	for at := 0; at < len(noise)-20; at += 1000 {
		copy(noise[at+8:], []byte{0, 0x80, 0, 0, 0, 0, 0, 0, 2})
	}
	for range 10 {
		var b batch.Builder
		b.Add(r.now, nil, noise)
		r.append(b.Build())
	}
	r.flip(segmentPath(0, ".log"), 30, 1)
	reads := r.countReads(".log")
	r.reopen()
	// The scan and the copy read 64 KiB at a time.
	if *reads > 200 || len(r.setAside(r.fs, "/data")) != 9 {
		t.Fatalf("%d reads set aside %v", *reads, r.setAside(r.fs, "/data"))
	}
}
