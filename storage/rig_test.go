package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

const (
	dir      = "/data/t-0"
	launch   = int64(1_700_000_000_000)
	noLimit  = math.MaxInt64
	anyBytes = math.MaxInt32
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is a log on a simulated disk, with a clock that the test moves.
type rig struct {
	*storage.Log
	t       tester
	disk    *simdisk.Disk
	fs      vfs.FS
	options volume.Options
	store   *volume.Volume
	config  storage.Config
	now     int64
	epoch   int32
}

// smallConfig rolls and indexes often, and deletes nothing.
func smallConfig() storage.Config {
	c := storage.DefaultConfig()
	c.SegmentBytes, c.IndexIntervalBytes, c.RetentionMs, c.ScrubIntervalMs = 1000, 100, -1, 0
	return c
}

func newRig(t tester, seed uint64, config storage.Config) *rig {
	r := &rig{t: t, disk: simdisk.New(seed), config: config, now: launch}
	r.must(vfs.MkdirAll(r.disk.Mount(), "/data"))
	r.boot()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

// boot starts a new process.
func (r *rig) boot() {
	r.t.Helper()
	r.must(r.tryBoot())
}

func (r *rig) tryBoot() (err error) {
	r.fs = r.disk.Mount()
	if err := r.fs.Mkdir(dir); errors.Is(err, simdisk.ErrDead) {
		return err
	}
	r.store = volume.New(r.fs, r.options)
	r.Log, err = storage.Open(r.store, dir, r.config, r.now)
	return err
}

// reopen replaces the log within the process, as a restarted actor does.
func (r *rig) reopen() {
	r.t.Helper()
	r.Abandon()
	var err error
	r.Log, err = storage.Open(r.store, dir, r.config, r.now)
	r.must(err)
}

func (r *rig) restart() {
	r.t.Helper()
	r.must(r.Close())
	r.disk.PowerLoss()
	r.boot()
}

func (r *rig) run(job *storage.Job) error {
	job.Run()
	return r.Finish(job, r.now)
}

// work runs the jobs that are due, and gives the first error.
func (r *rig) work() error {
	for range 10_000 {
		job := r.NextJob(r.now)
		if job == nil {
			if wait, ok := r.NextDue(r.now); !ok || wait > 0 {
				return r.Err()
			}
		} else if err := r.run(job); err != nil {
			return err
		}
	}
	return errors.New("the log never runs out of work")
}

// pass lets time go by, waking the log only when it asks.
func (r *rig) pass(ms int64) error {
	for end := r.now + ms; ; {
		if err := r.work(); err != nil {
			return err
		}
		wait, ok := r.NextDue(r.now)
		if !ok || r.now+wait.Milliseconds() > end {
			r.now = end
			return nil
		}
		r.now += wait.Milliseconds()
	}
}

func (r *rig) append(b batch.Batch) storage.Entry {
	r.t.Helper()
	entries := []storage.Entry{{Batch: b}}
	r.must(r.Append(entries, r.epoch, r.now))
	return entries[0]
}

// fill appends and commits batches of one record and 100 bytes.
func (r *rig) fill(batches int) {
	r.t.Helper()
	for range batches {
		var b batch.Builder
		b.Add(r.now, nil, fmt.Appendf(nil, "%032d", r.EndOffset()))
		r.append(b.Build())
	}
	r.SetHighWatermark(r.EndOffset())
}

func (r *rig) read(offset, limit int64, maxBytes int, atLeastOne bool) ([]byte, storage.Slice, error) {
	slice, err := r.Serve(storage.Query{Offset: offset, Limit: limit, MaxBytes: maxBytes, AtLeastOne: atLeastOne, Now: r.now})
	if slice.Lease == nil {
		return nil, slice, err
	}
	defer slice.Lease.Release()
	data := make([]byte, slice.Lease.Len())
	_, err = slice.Lease.ReadAt(data, 0)
	return data, slice, err
}

// batches reads the whole log.
func (r *rig) batches() (all []batch.Batch) {
	r.t.Helper()
	for offset := r.StartOffset(); offset < r.EndOffset(); {
		data, slice, err := r.read(offset, noLimit, anyBytes, true)
		r.must(err)
		offset = slice.NextOffset
		if len(data) == 0 {
			r.t.Fatalf("nothing to read at %d, before the end at %d", offset, r.EndOffset())
		}
		for len(data) > 0 {
			var b batch.Batch
			b, data, err = batch.Split(data)
			r.must(err)
			r.must(b.Verify())
			all = append(all, b)
		}
	}
	return all
}

func (r *rig) records(b batch.Batch) (records []batch.Record) {
	r.t.Helper()
	r.must(b.Each(func(rec *batch.Record) bool {
		records = append(records, batch.Record{Offset: rec.Offset, Timestamp: rec.Timestamp, Key: bytes.Clone(rec.Key), Value: bytes.Clone(rec.Value)})
		return true
	}))
	return records
}

func (r *rig) files(suffix string) (paths []string) {
	for _, f := range r.disk.Files() {
		if strings.HasSuffix(f.Path, suffix) {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

func (r *rig) wantRange(start, end int64) {
	r.t.Helper()
	if r.StartOffset() != start || r.EndOffset() != end {
		r.t.Fatalf("the log spans %d to %d, want %d to %d", r.StartOffset(), r.EndOffset(), start, end)
	}
}

func segmentPath(base int64, suffix string) string {
	return fmt.Sprintf("%s/%020d%s", dir, base, suffix)
}

func join(batches []batch.Batch) (data []byte) {
	for _, b := range batches {
		data = append(data, b...)
	}
	return data
}

// keyed builds a batch from pairs of key and value. The value "-" is null.
func keyed(now int64, producer *batch.Producer, pairs ...string) batch.Batch {
	b := batch.Builder{Producer: producer}
	for i := 0; i < len(pairs); i += 2 {
		var value []byte
		if pairs[i+1] != "-" {
			value = []byte(pairs[i+1])
		}
		b.Add(now, []byte(pairs[i]), value)
	}
	return b.Build()
}
