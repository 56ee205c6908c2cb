package batch_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
)

func oneAt(offset int64) []byte {
	var builder batch.Builder
	builder.Add(1, nil, []byte("value"))
	b := builder.Build()
	b.SetBaseOffset(offset)
	return b
}

func TestSoundTakesGapsAndACutTail(t *testing.T) {
	whole := slices.Concat(oneAt(5), oneAt(9), oneAt(10), oneAt(11))
	if got, err := batch.Sound(append(whole, oneAt(12)[:65]...), 3, 11); err != nil || !bytes.Equal(got, whole) {
		t.Fatalf("got %d of %d bytes, %v", len(got), len(whole), err)
	}
	if got, err := batch.Sound(nil, 3, 11); got != nil || err != nil {
		t.Fatalf("an empty answer gave %v, %v", got, err)
	}
}

func TestSoundStopsAtAFlippedOffsetOrLength(t *testing.T) {
	const count, offsetAndLength = 40, 12
	var log []byte
	for offset := range int64(count) {
		log = append(log, oneAt(offset)...)
	}
	size := len(log) / count
	for damaged := range count {
		for bit := range 8 * offsetAndLength {
			data := slices.Clone(log)
			data[damaged*size+bit/8] ^= 1 << (bit % 8)
			before, _ := batch.Sound(data, 0, count)
			after, err := batch.Sound(data[damaged*size:], int64(damaged), count)
			if len(before) != damaged*size || after != nil || err == nil {
				t.Fatalf("bit %d of batch %d: took %d batches, and then %d bytes with %v", bit, damaged, len(before)/size, len(after), err)
			}
		}
	}
}

func FuzzSound(f *testing.F) {
	f.Add(slices.Concat(oneAt(5), oneAt(9), oneAt(7)), int64(3), int64(20))
	f.Fuzz(func(t *testing.T, data []byte, offset, highWatermark int64) {
		rest, err := batch.Sound(data, offset, highWatermark)
		if !bytes.HasPrefix(data, rest) || (err != nil) != (len(data) > 0 && len(rest) == 0) {
			t.Fatalf("took %d of %d bytes, with %v", len(rest), len(data), err)
		}
		for len(rest) > 0 {
			var b batch.Batch
			b, rest, err = batch.Split(rest)
			if err != nil || b.Verify() != nil || b.NextOffset() <= offset {
				t.Fatalf("a batch is not whole, or does not lead on from offset %d: %v", offset, err)
			}
			offset = b.NextOffset()
		}
	})
}
