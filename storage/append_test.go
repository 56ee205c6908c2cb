package storage_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func sent(id int64, epoch int16, sequence int32, transactional bool) batch.Batch {
	return keyed(launch, &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence, Transactional: transactional}, "a", "1", "b", "2")
}

func TestProducerChecks(t *testing.T) {
	const duplicate = -2
	outOfOrder, fenced := kerr.OutOfOrderSequenceNumber.Code, kerr.InvalidProducerEpoch.Code
	marker := func(epoch int16, coordinator int32) batch.Batch {
		return batch.Marker{ProducerID: 2, ProducerEpoch: epoch, CoordinatorEpoch: coordinator}.Build(launch)
	}
	script := []struct {
		why    string
		batch  batch.Batch
		code   int16
		offset int64
	}{
		{"an unknown producer starts anywhere", sent(1, 1, math.MaxInt32-2, false), 0, 0},
		{"the sequence wraps inside a batch", sent(1, 1, math.MaxInt32, false), 0, 2},
		{"a gap", sent(1, 1, 2, false), outOfOrder, -1},
		{"after the wrap", sent(1, 1, 1, false), 0, 4},
		{"in order", sent(1, 1, 3, false), 0, 6},
		{"in order", sent(1, 1, 5, false), 0, 8},
		{"the fifth last", sent(1, 1, math.MaxInt32-2, false), duplicate, 0},
		{"in order", sent(1, 1, 7, false), 0, 10},
		{"the sixth last", sent(1, 1, math.MaxInt32-2, false), outOfOrder, -1},
		{"an old epoch", sent(1, 0, 9, false), fenced, -1},
		{"a new epoch must start at 0", sent(1, 2, 9, false), outOfOrder, -1},
		{"a new epoch", sent(1, 2, 0, false), 0, 12},
		{"a transaction", sent(2, 0, 0, true), 0, 14},
		{"its retry", sent(2, 0, 0, true), duplicate, 14},
		{"a new holder of the same epoch", keyed(launch+1, &batch.Producer{ID: 2, Transactional: true}, "c", "3", "d", "4"), outOfOrder, -1},
		{"a plain batch within it", sent(2, 0, 2, false), kerr.InvalidTxnState.Code, -1},
		{"a marker that raises the epoch", marker(1, 5), 0, 16},
		{"a late batch", sent(2, 0, 2, true), fenced, -1},
		{"an old coordinator", marker(1, 4), kerr.TransactionCoordinatorFenced.Code, -1},
		{"larger than a segment", keyed(launch, nil, "k", string(make([]byte, 1000))), kerr.RecordListTooLarge.Code, -1},
	}
	// The answers must not depend on how the batches are grouped, nor on restarts.
	for _, group := range []int{1, 4, len(script)} {
		r := newRig(t, 1, smallConfig())
		for lines := range slices.Chunk(script, group) {
			var entries []storage.Entry
			for _, line := range lines {
				e := storage.Entry{Batch: bytes.Clone(line.batch)}
				if line.batch.IsControl() {
					e.Origin = messages.FromCoordinator
				}
				entries = append(entries, e)
			}
			r.must(r.Append(entries, 0, r.now))
			for i, e := range entries {
				if e.Duplicate {
					e.Code = duplicate
				}
				if e.Code != lines[i].code || e.BaseOffset != lines[i].offset {
					t.Errorf("in groups of %d, %s: code %d at offset %d", group, lines[i].why, e.Code, e.BaseOffset)
				}
			}
			r.restart()
		}
		want := []messages.ProducerState{
			{ID: 1, Epoch: 2, LastSequence: 1, CoordinatorEpoch: -1, LastTimestamp: launch, TransactionStart: -1},
			{ID: 2, Epoch: 1, LastSequence: -1, CoordinatorEpoch: 5, LastTimestamp: launch, TransactionStart: -1},
		}
		if got := r.Producers(); !slices.Equal(got, want) {
			t.Errorf("producers %+v", got)
		}
	}
}

func TestProducersExpireUnlessInATransaction(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.append(sent(1, 0, 0, false))
	r.append(sent(2, 0, 0, true))
	r.must(r.pass(r.config.ProducerExpiryMs - 1))
	if len(r.Producers()) != 2 {
		t.Fatal("a producer expired early")
	}
	r.must(r.pass(1))
	if len(r.Producers()) != 1 || !r.HasOpenTransaction(2, 0) || r.HasOpenTransaction(2, 1) || r.append(sent(1, 0, 77, false)).Code != 0 {
		t.Fatalf("producers %+v", r.Producers())
	}
}

func TestLogAppendTime(t *testing.T) {
	config := smallConfig()
	config.LogAppendTime = true
	r := newRig(t, 1, config)
	r.now += 5
	first := r.append(sent(1, 0, 0, false))
	r.now += 5
	retry := r.append(sent(1, 0, 0, false))
	if got := r.records(r.batches()[0])[1].Timestamp; got != launch+5 || first.LogAppendTime != got || retry.LogAppendTime != got {
		t.Fatalf("stored %d, answered %d and %d", got, first.LogAppendTime, retry.LogAppendTime)
	}
}

func at(offset int64, epoch int32) batch.Batch {
	b := keyed(launch, nil, "a", "1", "b", "2")
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b
}

func TestFollowerRefusals(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.must(r.AppendReplicated(at(0, 3), 4, 0, r.now))
	flipped := at(4, 3)
	flipped[65] ^= 1
	for why, bad := range map[string][]byte{
		"checksum": flipped, "overlap": at(3, 3), "uncommitted gap": at(9, 3),
		"older epoch": at(4, 2), "newer than the fetch": at(4, 5), "zeros": make([]byte, 100),
	} {
		if err := r.AppendReplicated(append(at(2, 3), bad...), 4, 9, r.now); !errors.Is(err, storage.ErrRefused) {
			t.Errorf("%s: %v", why, err)
		}
	}
	r.wantRange(0, 2)
}

func TestFollowerMayStartInsideABatchAndSkipBillions(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.must(r.run(r.Reset(11, r.now)))
	data := join([]batch.Batch{at(10, 1), at(1<<33, 1), at(1<<33+2, 2)})
	r.must(r.AppendReplicated(data, 2, noLimit, r.now))
	for _, again := range []func(){r.reopen, r.restart} {
		again()
		r.wantRange(11, 1<<33+4)
		if !bytes.Equal(join(r.batches()), data) {
			t.Fatal("the batches differ")
		}
	}
}

func TestEpochEnd(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.must(r.AppendReplicated(join([]batch.Batch{at(0, 2), at(2, 5)}), 5, 0, r.now))
	r.StartEpoch(6)
	r.StartEpoch(7)
	if r.StartEpoch(7) != 4 || r.LastEpoch() != 5 || r.EpochAt(4) != 7 {
		t.Fatal("an epoch with no batch is misplaced")
	}
	for asked, want := range map[int32][2]int64{-1: {-1, -1}, 1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 6: {5, 4}, 7: {7, 4}, 8: {-1, -1}} {
		if got := r.EpochEnd(asked); int64(got.Epoch) != want[0] || got.EndOffset != want[1] {
			t.Errorf("epoch %d: %+v, want %v", asked, got, want)
		}
	}
}

func TestAppendAndTailReadCosts(t *testing.T) {
	entries := make([]storage.Entry, 20)
	for i := range entries {
		entries[i].Batch = sent(int64(i), 0, 0, false)
	}
	appendAll := func(l *storage.Log) {
		for _, e := range entries {
			e.Batch[52]++ // A new producer epoch makes sequence 0 right again.
		}
		if err := l.Append(entries, 0, launch); err != nil || entries[19].Code != 0 || entries[19].Duplicate {
			t.Fatalf("%v, %+v", err, entries[19])
		}
	}
	store := volume.New(vfs.OS, volume.Options{})
	l, err := storage.Open(store, t.TempDir(), storage.DefaultConfig(), launch)
	r := newRig(t, 1, storage.DefaultConfig())
	r.must(err)
	if n := testing.AllocsPerRun(200, func() { appendAll(l); l.NextJob(launch) }); n > 0 {
		t.Errorf("%v allocations for each append", n)
	}
	r.must(errors.Join(l.Close(), store.Close()))

	appendAll(r.Log)
	var ops []simdisk.Op
	r.disk.SetFault(func(op simdisk.Op, _ string) error { ops = append(ops, op); return nil })
	appendAll(r.Log)
	slice, err := r.Read(42, 70, 500, true)
	r.must(err)
	slice.Lease.Release()
	if !slices.Equal(ops, []simdisk.Op{simdisk.OpWrite}) {
		t.Errorf("an append and a read at the tail took %v", ops)
	}
}

func TestFullDiskRefusesAppendsUntilRetentionMakesRoom(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.fill(200)
	r.must(r.work())
	r.disk.SetCapacity(r.disk.Used() + 10)
	entries := []storage.Entry{{Batch: sent(1, 0, 0, false)}}
	if err := r.Append(entries, 0, r.now); !errors.Is(err, vfs.ErrNoSpace) || entries[0].Code != kerr.KafkaStorageError.Code {
		t.Fatalf("%v, %+v", err, entries[0])
	}
	r.must(r.pass(5000))
	if len(r.batches()) != 200 {
		t.Fatal("a full disk stopped reads")
	}
	r.config.RetentionBytes = 1000
	r.Configure(r.config)
	r.must(r.pass(5000))
	if e := r.append(sent(1, 0, 0, false)); e.Duplicate || e.BaseOffset != 200 {
		t.Fatalf("the retry got %+v", e)
	}
	r.restart()
	r.wantRange(190, 202)
}

// The disk is overfull by more than the indexes take, as when other logs use their room at once.
func TestRetentionFreesAFullDiskAndSurvivesACrashAtEveryStep(t *testing.T) {
	for _, start := range []int64{190, 201} {
		for step, finished := 1, false; !finished; step++ {
			r := newRig(t, uint64(step), smallConfig())
			r.append(keyed(r.now, &batch.Producer{ID: 1}, "k", strings.Repeat("v", 30)))
			r.fill(200)
			r.restart()
			r.disk.SetCapacity(r.disk.Used() - 10_000)
			r.AdvanceStart(start)
			r.disk.CrashAfter(step)
			_ = r.pass(5000) // Most steps fail when the process dies, and the rest are checked below.
			_, err := r.fs.List("/")
			finished = err == nil
			if finished && (r.DurableStartOffset() != start || len(r.files(".start")) > 0) {
				t.Fatalf("the disk stays full, with %d segments and the marks %v", len(r.files(".log")), r.files(".start"))
			}
			if step%2 == 0 {
				r.disk.Kill()
			} else {
				r.disk.PowerLoss()
			}
			r.disk.SetCapacity(0)
			r.boot()
			r.must(r.work())
			if _, known := r.Producer(1); !known || r.StartOffset() > start || len(r.batches()) != int(201-r.StartOffset()) || len(r.files(".start")) > 0 {
				t.Fatalf("after a crash at step %d the log spans %d to %d, with producers %v and marks %v", step, r.StartOffset(), r.EndOffset(), r.Producers(), r.files(".start"))
			}
		}
	}
}

func TestLostIndexesAndSnapshotsLoseNoProducer(t *testing.T) {
	r := newRig(t, 1, smallConfig())
	r.append(sent(1, 0, 0, false))
	r.append(sent(2, 0, 0, true))
	r.fill(50)
	r.AdvanceStart(25)
	want := r.Producers()
	r.must(r.Close())
	for _, path := range append(r.files("index"), r.files(".producers")...) {
		r.must(r.fs.Remove(path))
	}
	r.boot()
	if got := r.Producers(); len(got) != 2 || !slices.Equal(got, want) || !r.append(sent(1, 0, 0, false)).Duplicate {
		t.Fatalf("the producers are %+v, want %+v", got, want)
	}
}

// Otherwise a replica could return with a refused batch, at an offset and epoch at which its peers have another.
func TestAPowerCutBringsBackNoBatchOfAFailedWrite(t *testing.T) {
	for seed := range uint64(300) {
		r := newRig(t, seed, smallConfig())
		r.fill(1)
		r.restart()
		r.disk.SetCapacity(r.disk.Used() + 150)
		refused := []storage.Entry{{Batch: sent(1, 0, 0, false)}, {Batch: sent(2, 0, 0, false)}, {Batch: sent(3, 0, 0, false)}}
		if err := r.Append(refused, 0, r.now); !errors.Is(err, vfs.ErrNoSpace) {
			t.Fatal(err)
		}
		r.disk.SetCapacity(0)
		for r.Append([]storage.Entry{{Batch: sent(4, 0, 0, false)}}, 0, r.now) != nil {
			r.must(r.run(r.NextJob(r.now)))
		}
		r.disk.PowerLoss()
		r.boot()
		if batches := r.batches(); len(batches) > 1 && batches[1].ProducerID() != 4 {
			t.Fatalf("seed %d: offset 1 is of producer %d", seed, batches[1].ProducerID())
		}
	}
}
