package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

func compactConfig() storage.Config {
	c := smallConfig()
	c.Delete, c.Compact = false, true
	c.CleanerBackoffMs, c.DeleteRetentionMs, c.MaxCompactionLagMs, c.ProducerExpiryMs = 100, 10_000, 1000, 100_000
	return c
}

func (r *rig) commit(batches ...batch.Batch) {
	r.t.Helper()
	for _, b := range batches {
		entries := []storage.Entry{{Batch: b}}
		if b.IsControl() {
			entries[0].Origin = messages.FromCoordinator
		}
		r.must(r.Append(entries, 0, r.now))
		if entries[0].Code != 0 {
			r.t.Fatalf("%s", entries[0].Message)
		}
	}
	r.SetHighWatermark(r.EndOffset())
}

// wantAfter lets time pass and compares the log with a transcript, in which each
// batch is its span of offsets and its records.
func (r *rig) wantAfter(ms int64, want string) {
	r.t.Helper()
	r.must(r.pass(ms))
	var got []string
	for _, b := range r.batches() {
		var parts []string
		if m, ok := b.Marker(); ok {
			parts = []string{map[bool]string{true: "commit", false: "abort"}[m.Commit]}
		} else {
			for _, record := range r.records(b) {
				parts = append(parts, fmt.Sprintf("%s=%s", record.Key, record.Value))
			}
		}
		got = append(got, fmt.Sprintf("%d-%d%v", b.BaseOffset(), b.LastOffset(), parts))
	}
	if strings.Join(got, " ") != want {
		r.t.Fatalf("the log is\n%s, want\n%s", strings.Join(got, " "), want)
	}
}

func TestCompactionKeepsTombstonesForAWhileAndTheLastBatchForGood(t *testing.T) {
	r := newRig(t, 1, compactConfig())
	r.commit(keyed(r.now, nil, "a", "1", "b", "1", "c", "1"), keyed(r.now, nil, "a", "2"), keyed(r.now, nil, "a", "3"), keyed(r.now, nil, "c", "-"))
	r.wantAfter(900, "0-2[a=1 b=1 c=1] 3-3[a=2] 4-4[a=3] 5-5[c=]")
	r.wantAfter(1000, "0-2[b=1] 4-4[a=3] 5-5[c=]")
	r.restart()
	r.wantAfter(9000, "0-2[b=1] 4-4[a=3] 5-5[c=]")
	r.wantAfter(1000, "0-2[b=1] 4-4[a=3] 5-5[]")
	if data, _, err := r.read(3, 6, 1, true); err != nil || batch.Batch(data).BaseOffset() != 4 {
		t.Fatalf("a read in a gap: %v", err)
	}
	r.must(r.pass(r.config.CheckpointMs))
	if _, timer := r.NextDue(r.now); timer {
		t.Fatal("a clean log wants a timer")
	}
}

func TestTombstonesGoWithNoDeleteRetention(t *testing.T) {
	config := compactConfig()
	config.DeleteRetentionMs = 0
	r := newRig(t, 1, config)
	r.commit(keyed(r.now, nil, "a", "1", "a", "-", "b", "1"))
	r.wantAfter(2000, "0-2[b=1]")
}

func TestTombstonesAndMarkersWaitForAReplicaThatIsBehind(t *testing.T) {
	config := compactConfig()
	config.ReplicaBehind, config.ProducerExpiryMs = true, 100
	r := newRig(t, 1, config)
	r.commit(keyed(r.now, &batch.Producer{ID: 1, Transactional: true}, "a", "no"), batch.Marker{ProducerID: 1}.Build(r.now))
	r.commit(keyed(r.now, nil, "b", "1"), keyed(r.now, nil, "b", "-"), keyed(r.now, nil, "c", "1"))
	r.wantAfter(20_000, "1-1[abort] 3-3[b=] 4-4[c=1]")
	r.commit(keyed(r.now, nil, "c", "2"))
	r.wantAfter(r.config.CheckpointMs+20_000, "1-1[abort] 3-3[b=] 5-5[c=2]")
	if _, timer := r.NextDue(r.now); timer {
		t.Fatal("the log wants a timer for what cannot go")
	}
	config.ReplicaBehind = false
	r.Configure(config)
	r.wantAfter(1000, "5-5[c=2]")
}

func TestALogKnowsHowFarItHasLostTombstonesAndMarkers(t *testing.T) {
	config := compactConfig()
	config.ProducerExpiryMs = 100
	r := newRig(t, 1, config)
	want := func(r *rig, below int64) {
		t.Helper()
		for range 2 {
			if got := r.Purge().Below; got != below {
				t.Fatalf("purged below %d, want %d", got, below)
			}
			r.restart()
		}
	}
	r.commit(keyed(r.now, nil, "a", "1"), keyed(r.now, nil, "a", "-", "b", "1"))
	r.wantAfter(2000, "1-2[a= b=1]")
	want(r, 0)
	r.wantAfter(20_000, "1-2[b=1]")
	want(r, 2)
	r.commit(keyed(r.now, &batch.Producer{ID: 1, Transactional: true}, "a", "no"), batch.Marker{ProducerID: 1}.Build(r.now), keyed(r.now, nil, "c", "1"))
	r.wantAfter(40_000, "1-2[b=1] 5-5[c=1]")
	want(r, 5)

	copied := newRig(t, 2, config)
	for i, below := range []int64{3, 5} {
		copied.must(copied.AppendReplicated(r.batches()[i], 0, 6, copied.now))
		want(copied, below)
	}
	copied.must(copied.run(copied.Reset(0, copied.now)))
	want(copied, 0)
}

func TestCompactionOfTransactions(t *testing.T) {
	r := newRig(t, 1, compactConfig())
	in := func(id int64, pairs ...string) batch.Batch {
		return keyed(r.now, &batch.Producer{ID: id, Transactional: true}, pairs...)
	}
	end := func(id int64, commit bool) batch.Batch {
		return batch.Marker{ProducerID: id, Commit: commit}.Build(r.now)
	}
	r.commit(in(1, "a", "1"), in(2, "a", "no"), in(3, "b", "1"), end(1, true), end(2, false), end(3, true), keyed(r.now, nil, "b", "2"))
	// Live producers keep their headers, and so their markers.
	r.wantAfter(2000, "0-0[a=1] 1-1[] 2-2[] 3-3[commit] 4-4[abort] 5-5[commit] 6-6[b=2]")
	r.restart()
	if len(r.Aborted(0, 7)) != 1 {
		t.Fatal("the aborted transaction is forgotten")
	}
	r.must(r.pass(r.config.ProducerExpiryMs))
	r.commit(keyed(r.now, nil, "c", "1"))
	r.wantAfter(2000, "0-0[a=1] 3-3[commit] 4-4[abort] 5-5[commit] 6-6[b=2] 7-7[c=1]")
	r.wantAfter(10_000, "0-0[a=1] 3-3[commit] 6-6[b=2] 7-7[c=1]")
	r.restart()
	if len(r.Aborted(0, 8))+len(r.files(".txnindex")) != 0 {
		t.Fatal("the aborted transaction outlives its marker")
	}
	// Nothing from an open transaction on is compacted.
	r.commit(in(4, "a", "open"), keyed(r.now, nil, "b", "3"))
	r.wantAfter(20_000, "0-0[a=1] 3-3[commit] 6-6[b=2] 7-7[c=1] 8-8[a=open] 9-9[b=3]")
}

func TestCompactionKeepsTheSequenceThatACutGoesBackTo(t *testing.T) {
	r := newRig(t, 1, compactConfig())
	numbered := func(sequence int32) batch.Batch {
		return keyed(r.now, &batch.Producer{ID: 1, Sequence: sequence}, "a", "1")
	}
	r.commit(numbered(0), numbered(1), keyed(r.now, nil, "a", "2"))
	// In the next segment, five batches that never commit take the place of those in the producer's state.
	r.append(keyed(r.now, nil, "b", strings.Repeat("x", int(r.config.SegmentBytes)-100)))
	for sequence := range int32(5) {
		r.append(numbered(2 + sequence))
	}
	r.must(r.pass(2000))
	r.must(r.run(r.Truncate(3, r.now)))
	r.wantAfter(0, "1-1[] 2-2[a=2]")
	if p, known := r.Producer(1); !known || p.LastSequence != 1 {
		t.Fatalf("after the cut the producer is %+v", p)
	}
}

func TestCompactionWaitsForTheDirtyRatioAndTheMinimumLag(t *testing.T) {
	config := compactConfig()
	config.MaxCompactionLagMs, config.MinCompactionLagMs, config.SegmentBytes = noLimit, 5000, 80
	r := newRig(t, 1, config)
	put := func(keys string) {
		for _, key := range keys {
			r.commit(keyed(r.now, nil, string(key), fmt.Sprint(r.EndOffset())))
		}
	}
	put("aabc")
	r.wantAfter(4900, "0-0[a=0] 1-1[a=1] 2-2[b=2] 3-3[c=3]")
	r.wantAfter(200, "0-0[] 1-1[a=1] 2-2[b=2] 3-3[c=3]")
	put("aa")
	r.wantAfter(20_000, "0-0[] 1-1[a=1] 2-2[b=2] 3-3[c=3] 4-4[a=4] 5-5[a=5]")
	put("a")
	r.wantAfter(20_000, "0-0[] 1-1[] 2-2[b=2] 3-3[c=3] 4-4[] 5-5[a=5] 6-6[a=6]")
}

// churn writes each of some keys several times, in every codec.
func (r *rig) churn(keys, rounds int) map[string]string {
	want := map[string]string{}
	for i := 0; i < keys*rounds; i += 5 {
		b := batch.Builder{Codec: batch.Codec(i / 5 % 5)}
		for n := i; n < i+5; n++ {
			key, value := fmt.Sprint("k", n*7%keys), fmt.Sprint(n)
			b.Add(r.now, []byte(key), []byte(value))
			want[key] = value
		}
		r.commit(b.Build())
	}
	return want
}

func (r *rig) wantOneRecordEach(want map[string]string) {
	r.t.Helper()
	count := 0
	for _, b := range r.batches() {
		if !b.IsControl() {
			count += int(b.Count())
		}
	}
	if got := r.readCommitted(); count != len(want) || !maps.Equal(got, want) {
		r.t.Fatalf("%d records with %d keys, want %d", count, len(got), len(want))
	}
}

func TestCompactionOfMoreKeysThanFitInMemory(t *testing.T) {
	r := newRig(t, 1, compactConfig())
	r.options.CleanerBytes = 2000
	r.restart()
	want := r.churn(200, 3)
	r.must(r.pass(5000))
	r.wantOneRecordEach(want)
}

func TestCompactionSurvivesACrashAtEveryStep(t *testing.T) {
	for step, finished := 1, false; !finished; step++ {
		for seed := range uint64(4) {
			r := newRig(t, uint64(step)<<8|seed, compactConfig())
			r.commit(keyed(r.now, &batch.Producer{ID: 1, Transactional: true}, "k1", "no"), batch.Marker{ProducerID: 1}.Build(r.now))
			want := r.churn(20, 5)
			end := r.EndOffset()
			r.restart()
			r.config.SegmentBytes = 2000
			r.Configure(r.config)
			r.disk.CrashAfter(step)
			_ = r.pass(2000) // Most steps fail when the process dies, and the rest are checked below.
			_, err := r.fs.List("/")
			finished = err == nil
			if seed == 0 {
				r.disk.Kill()
			} else {
				r.disk.PowerLoss()
			}
			agrees := r.inspect()
			r.boot()
			agrees()
			r.wantRange(0, end)
			if !maps.Equal(r.readCommitted(), want) {
				t.Fatalf("a crash at step %d changed the values", step)
			}
			r.must(r.pass(2000))
			r.wantOneRecordEach(want)
			if left := append(r.files(".swap"), r.files(".deleted")...); len(left) > 0 {
				t.Fatalf("a crash at step %d left %v", step, left)
			}
		}
	}
}

func TestCompactionDoesNotLaunderDamage(t *testing.T) {
	r := newRig(t, 1, compactConfig())
	r.churn(20, 5)
	r.must(r.disk.FlipBit(segmentPath(0, ".log"), 70))
	if err := r.pass(2000); r.Damage() == nil || len(r.files(".swap")) > 0 {
		t.Fatal(err)
	}
}

// On the real disk, jobs and leases run beside the owner, for the race detector to watch.
func TestJobsAndLeasesRunBesideTheOwner(t *testing.T) {
	r := &rig{t: t, config: compactConfig(), now: launch}
	r.config.SegmentBytes, r.config.IndexIntervalBytes, r.config.ScrubIntervalMs, r.config.CheckpointMs = 100_000, 1, 300, 200
	store, path := volume.New(vfs.OS, volume.Options{MaxOpenFiles: 2}), t.TempDir()
	var err error
	r.Log, err = storage.Open(store, path, r.config, r.now)
	r.must(err)
	var running sync.WaitGroup
	var want map[string]string
	done := make(chan *storage.Job, 2)
	for range 100 {
		want = r.churn(50, 3)
		r.now += 50
		slice, err := r.Read(r.EndOffset()/2, noLimit, 5000, true)
		r.must(err)
		running.Go(func() {
			defer slice.Lease.Release()
			data := make([]byte, slice.Lease.Len())
			_, err := slice.Lease.ReadAt(data, 0)
			if b, _, splitErr := batch.Split(bytes.Clone(data)); errors.Join(err, splitErr) != nil || b.Verify() != nil {
				t.Errorf("a lease read badly: %v, %v", err, splitErr)
			}
		})
		for job := r.NextJob(r.now); job != nil; job = r.NextJob(r.now) {
			running.Go(func() { job.Run(); done <- job })
			r.churn(50, 1)
			want = r.churn(50, 3)
			r.must(r.Finish(<-done, r.now))
		}
	}
	r.must(r.Close())
	running.Wait()
	r.Log, err = storage.Open(store, path, r.config, r.now)
	r.must(errors.Join(err, r.pass(2000)))
	r.wantOneRecordEach(want)
	r.must(errors.Join(r.Close(), store.Close()))
}
