package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// flip inverts the bits of a mask in one byte of a file.
func (r *rig) flip(path string, position int64, mask byte) {
	data, err := vfs.ReadFile(r.fs, path)
	r.must(err)
	file, err := r.fs.Open(path, vfs.ReadWrite)
	r.must(err)
	_, err = file.WriteAt([]byte{data[position] ^ mask}, position)
	r.must(errors.Join(err, file.Close()))
}

// serve reads as a replica does, with the slow work in between.
func (r *rig) serve(offset int64, maxBytes int) (storage.Slice, error) {
	for loads := 0; ; loads++ {
		slice, err := r.Serve(storage.Query{Offset: offset, Limit: noLimit, MaxBytes: maxBytes, AtLeastOne: true, NoWait: true, NoLoad: loads >= 3, Now: r.now})
		switch {
		case slice.Load != nil:
			slice.Load()
		case slice.Check != nil:
			slice.Check.Run()
			return r.ServeChecked(slice.Check, r.EndOffset())
		default:
			return slice, err
		}
	}
}

// consume reads to the end or the first error. A read that gives neither batches nor an error fails the test.
func (r *rig) consume(maxBytes int) (served []byte, err error) {
	for offset := r.StartOffset(); offset < r.EndOffset(); {
		slice, err := r.serve(offset, maxBytes)
		if err != nil {
			return served, err
		}
		if slice.Lease == nil {
			r.t.Fatalf("the reader is stuck at offset %d", offset)
		}
		data := make([]byte, slice.Lease.Len())
		_, err = slice.Lease.ReadAt(data, 0)
		slice.Lease.Release()
		r.must(err)
		served, offset = append(served, data...), slice.NextOffset
	}
	return served, nil
}

// copyOfFive gives a log of five batches of 100 bytes, with a gap of some offsets before each.
func copyOfFive(t *testing.T, gap int64) (r *rig, all []byte) {
	r = newRig(t, 1, smallConfig())
	for i := range int64(5) {
		var builder batch.Builder
		builder.Add(launch+i, nil, fmt.Appendf(nil, "%032d", i))
		b := builder.Build()
		b.SetBaseOffset(i*(gap+1) + gap)
		b.SetLeaderEpoch(int32(2 + i/2*4))
		all = append(all, b...)
	}
	r.must(r.AppendReplicated(all, 10, 1000, r.now))
	r.restart()
	return r, all
}

func TestNoFlippedBitOfASegmentIsServed(t *testing.T) {
	for _, gap := range []int64{0, 8} {
		for _, maxBytes := range []int{1, 250, anyBytes} {
			// The header and the first bytes after it, of the first, the middle and the last batch.
			for _, start := range []int64{0, 200, 400} {
				for bit := range int64(8 * (batch.HeaderSize + 2)) {
					r, all := copyOfFive(t, gap)
					r.flip(segmentPath(0, ".log"), start+bit/8, 1<<(bit%8))
					if bit%2 == 0 {
						r.disk.Evict()
					}
					served, err := r.consume(maxBytes)
					if err == nil || r.Damage() == nil || !bytes.HasPrefix(all[:start], served) {
						t.Fatalf("gap %d, reads of %d bytes, bit %d at %d: served %d bytes, and then %v", gap, maxBytes, bit, start, len(served), err)
					}
				}
			}
		}
	}
}

func TestAFlippedBitInAnIndexMisleadsNoReader(t *testing.T) {
	for _, suffix := range []string{".index", ".timeindex"} {
		for bit := range int64(8 * 16) {
			r, all := copyOfFive(t, 0)
			r.flip(segmentPath(0, suffix), bit/8, 1<<(bit%8))
			if served, err := r.consume(1); err != nil || !bytes.Equal(served, all) {
				t.Fatalf("bit %d of %s: served %d bytes, and then %v", bit, suffix, len(served), err)
			}
			// An entry of the offset index counts only if its batch confirms it, so that needs no rebuild.
			found, err := r.FindTime(launch+1, noLimit)
			if suffix == ".index" && (err != nil || found.Offset != 1) || suffix == ".timeindex" && !strings.Contains(fmt.Sprint(err), suffix) {
				t.Fatalf("bit %d of %s: a lookup by time gave %+v, %v", bit, suffix, found, err)
			}
			r.reopen()
			if found, err := r.FindTime(launch+1, noLimit); err != nil || found.Offset != 1 {
				t.Fatalf("bit %d of %s: after the rebuild, found %+v, %v", bit, suffix, found, err)
			}
		}
	}
}

func TestALookupByTimePassesOverNoDamagedBatch(t *testing.T) {
	r, _ := copyOfFive(t, 0)
	r.flip(segmentPath(0, ".log"), 100+37, 1) // The batch's greatest timestamp falls by 35 years.
	if found, _ := r.FindTime(launch+1, noLimit); r.Damage() == nil {
		t.Fatalf("found %+v, and no damage", found)
	}
}

func TestALargeReadIsCheckedInTheBackground(t *testing.T) {
	r := newRig(t, 1, storage.DefaultConfig())
	r.fill(1000)
	r.disk.SetFault(func(op simdisk.Op, _ string) error { return simdisk.ErrIO })
	slice, err := r.Serve(storage.Query{Limit: noLimit, MaxBytes: anyBytes, NoWait: true})
	r.must(err)
	if slice.Check == nil {
		t.Fatalf("got %+v", slice)
	}
	r.disk.SetFault(nil)
	slice.Check.Run()
	if !r.Holds(slice.Check) {
		t.Fatal("the log has lost the batches")
	}
	r.must(r.run(r.Truncate(500, r.now)))
	if r.Holds(slice.Check) {
		t.Fatal("the check outlasts a cut")
	}
}

func TestASegmentThatReadersKeepFailingOnIsDamaged(t *testing.T) {
	r, _ := copyOfFive(t, 0)
	r.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpRead {
			return simdisk.ErrIO
		}
		return nil
	})
	for second := range 21 {
		r.must(r.pass(1000))
		if _, err := r.consume(anyBytes); err == nil || (r.Damage() != nil) != (second == 20) {
			t.Fatalf("second %d: %v", second, err)
		}
	}
}

// fail makes the reads of files with a suffix give an error.
func (r *rig) fail(suffix string, err error) {
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		if op == simdisk.OpRead && strings.HasSuffix(path, suffix) {
			return err
		}
		return nil
	})
}

// countReads counts the reads of files with a suffix from now on.
func (r *rig) countReads(suffix string) *int {
	reads := new(int)
	r.disk.SetFault(func(op simdisk.Op, path string) error {
		if op == simdisk.OpRead && strings.HasSuffix(path, suffix) {
			*reads++
		}
		return nil
	})
	return reads
}

func TestOnlyFaultsOfTheSegmentsFileCountAsDamage(t *testing.T) {
	for _, c := range []struct {
		suffix string
		err    error
		stops  bool
	}{{".log", syscall.ENOMEM, false}, {".index", syscall.EMFILE, false}, {".log", syscall.ENFILE, false}, {".index", simdisk.ErrIO, true}} {
		r, _ := copyOfFive(t, 0)
		r.config.ScrubIntervalMs = 1000
		r.Configure(r.config)
		r.fail(c.suffix, c.err)
		for range 60 {
			_ = r.pass(1000)
			if _, err := r.serve(3, anyBytes); err == nil || r.Damage() != nil {
				t.Fatalf("%v on %s: the read gave %v, and the damage is %v", c.err, c.suffix, err, r.Damage())
			}
		}
		r.disk.SetFault(nil)
		if (r.Err() != nil) != c.stops {
			t.Errorf("%v on %s: the log's error is %v", c.err, c.suffix, r.Err())
		}
	}
}

func TestAGoodReadEndsARunOfFailures(t *testing.T) {
	r, _ := copyOfFive(t, 0)
	for range 60 {
		r.must(r.pass(1000))
		for _, fault := range []error{simdisk.ErrIO, nil} {
			r.fail(".log", fault)
			if _, err := r.consume(anyBytes); !errors.Is(err, fault) || r.Damage() != nil {
				t.Fatalf("got %v, want %v; the damage is %v", err, fault, r.Damage())
			}
		}
	}
}

func TestALargeReadIsNeverCheckedByTheOwner(t *testing.T) {
	r := newRig(t, 1, storage.DefaultConfig())
	r.fill(1000)
	r.restart()
	r.disk.Evict()
	for range 100 {
		slice, err := r.Serve(storage.Query{Offset: 1, Limit: noLimit, MaxBytes: anyBytes, NoWait: true})
		r.must(err)
		if slice.Lease != nil {
			t.Fatal("the owner checked the batches")
		}
	}
	if slice, err := r.Serve(storage.Query{Limit: noLimit, MaxBytes: anyBytes, NoWait: true, NoLoad: true}); slice.Check == nil {
		t.Fatalf("got %+v, %v", slice, err)
	}
}

func TestALookupByTimeChecksOnlyTheEntriesThatItUses(t *testing.T) {
	config := smallConfig()
	config.SegmentBytes, config.IndexIntervalBytes = 1<<30, 1
	r := newRig(t, 1, config)
	for range 20_000 {
		r.fill(1)
		r.now++
	}
	_, err := r.FindTime(launch, noLimit)
	r.must(err)
	reads := r.countReads(".timeindex")
	for offset := int64(0); offset < 20_000; offset += 17 {
		*reads = 0
		if found, err := r.FindTime(launch+offset, noLimit); err != nil || found.Offset != offset || *reads > 20 {
			t.Fatalf("offset %d: found %+v, %v, in %d reads", offset, found, err, *reads)
		}
	}
	r.flip(segmentPath(0, ".timeindex"), 12*5000+10, 0x40)
	if found, err := r.FindTime(launch+5001, noLimit); err == nil || r.Err() == nil {
		t.Fatalf("after a flip, found %+v", found)
	}
}

func TestTheCheckOfAWholeSegmentHoldsForAMinute(t *testing.T) {
	r, _ := copyOfFive(t, 8)
	_, err := r.serve(0, 1)
	r.must(err)
	r.flip(segmentPath(0, ".log"), 207, 1)
	_, err = r.serve(0, 1)
	r.must(err)
	r.now += 60_000
	if _, err := r.serve(0, 1); r.Damage() == nil {
		t.Fatalf("a minute later, the read gave %v", err)
	}
}

func TestALargeCheckCountsForOtherReadersForTwoSeconds(t *testing.T) {
	r := newRig(t, 1, storage.DefaultConfig())
	r.fill(3000)
	needsCheck := func(offset int64) bool {
		slice, err := r.Serve(storage.Query{Offset: offset, Limit: noLimit, MaxBytes: 100_000, NoWait: true, Now: r.now})
		r.must(err)
		checked := slice.Check != nil
		if checked {
			slice.Check.Run()
			slice, err = r.ServeChecked(slice.Check, r.EndOffset())
			r.must(err)
		}
		slice.Lease.Release()
		return checked
	}
	for i, read := range []struct {
		afterMs, offset int64
		want            bool
	}{
		{0, 0, true}, {600, 1000, true},
		{0, 0, false}, {0, 500, false}, // The second spans both checks.
		{0, 1001, true}, // Its last batch is new.
		{1399, 0, false}, {1, 0, true}, {0, 1000, false},
		{-5000, 0, true}, // The clock was set back.
	} {
		r.now += read.afterMs
		if got := needsCheck(read.offset); got != read.want {
			t.Fatalf("read %d: checked is %v", i, got)
		}
	}
	r.flip(segmentPath(0, ".log"), 80, 1)
	r.now += 2000
	if _, err := r.serve(0, 100_000); r.Damage() == nil {
		t.Fatalf("two seconds after the last check, the read gave %v", err)
	}
}

// BenchmarkBacklog reads 64 MB from the page cache in fetches of 1 MiB, without sending them.
func BenchmarkBacklog(b *testing.B) {
	r := &rig{t: b, now: launch, store: volume.New(vfs.OS, volume.Options{})}
	var err error
	r.Log, err = storage.Open(r.store, b.TempDir(), storage.DefaultConfig(), r.now)
	r.must(err)
	for range 4000 {
		r.append(keyed(r.now, nil, "k", strings.Repeat("v", 16_000)))
	}
	for name, pauseMs := range map[string]int64{"alone": 10_000, "one of four readers": 500} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(r.Size())
			for b.Loop() {
				r.now += pauseMs
				for offset := int64(0); offset < r.EndOffset(); {
					slice, err := r.serve(offset, 1<<20)
					r.must(err)
					slice.Lease.Release()
					offset = slice.NextOffset
				}
			}
		})
	}
	r.must(r.store.Close())
}
