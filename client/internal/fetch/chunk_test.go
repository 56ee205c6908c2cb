package fetch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
)

func build(base int64, codec batch.Codec, count int) batch.Batch {
	builder := batch.Builder{Codec: codec}
	for range count {
		builder.Add(1, nil, make([]byte, 100), batch.Header{Key: "k"})
	}
	b := builder.Build()
	b.SetBaseOffset(base)
	b.SetLeaderEpoch(7)
	return b
}

// queued returns a fetcher with no goroutines, to which data was delivered for a partition at offset.
func queued(data []byte, offset int64) (*Fetcher, *partition) {
	f := &Fetcher{config: Config{Wake: func() {}}}
	p := &partition{start: Start{Kind: AtOffset}, position: Position{offset, -1}, leader: leader{Broker: -1}, replica: -1}
	d := partitionResult{fetchState: fetchState{ref: p.ref()}, replica: -1}
	d.chunk, d.corrupt = newChunk(data, offset, math.MaxInt64)
	(&source{Fetcher: f}).deliver([]partitionResult{d})
	return f, p
}

func offsets(f *Fetcher) (seen []int64, failure *Failure) {
	for moved := true; failure == nil && (moved || len(f.failures) > 0); {
		moved, failure = f.Take(2, func(_ Partition, _ int32, r *batch.Reader) Action {
			seen = append(seen, r.Offset)
			return Consume
		})
	}
	return seen, failure
}

func TestCompactionGapsAndACutTail(t *testing.T) {
	thinned, err := build(10, batch.Zstd, 6).Filter(batch.NoTimestamp, func(r *batch.Record) bool { return r.Offset == 11 || r.Offset == 13 })
	if err != nil {
		t.Fatal(err)
	}
	f, p := queued(slices.Concat(build(0, batch.None, 3), thinned, build(20, batch.None, 5).Emptied(), build(25, batch.None, 1)[:70]), 1)
	seen, failure := offsets(f)
	if got, want := fmt.Sprint(seen, p.position, p.ahead, failure), "[1 2 11 13] {25 7} {25 7} <nil>"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTakeAllocatesNothing(t *testing.T) {
	f, _ := queued(slices.Concat(build(0, batch.None, 600), build(600, batch.None, 600)), 0)
	taken := 0
	visit := func(Partition, int32, *batch.Reader) Action { taken++; return Consume }
	if n := testing.AllocsPerRun(10, func() { f.Take(100, visit) }); n != 0 || taken != 1100 {
		t.Errorf("%v allocations in a Take, and %d records in all", n, taken)
	}
}

// Damage under a right checksum must end in records or an error, with the position never going back.
func FuzzChunk(f *testing.F) {
	for codec := batch.None; codec <= batch.Zstd; codec++ {
		good := build(0, codec, 2)
		for at := 21; at < len(good); at += 3 {
			damaged := slices.Clone(good)
			damaged[at] ^= 0x85
			f.Add([]byte(damaged))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, _, err := batch.Split(data); err == nil {
			binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
		}
		fetcher, p := queued(data, 0)
		seen, failure := offsets(fetcher)
		if !slices.IsSorted(seen) || p.position.Offset < 0 || p.chunks != 0 || failure != nil && !errors.Is(failure.Err, ErrCorrupt) {
			t.Errorf("saw %v, and ended at %v with %v", seen, p.position, failure)
		}
	})
}
