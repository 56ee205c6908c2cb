package batch

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/testkit/heap"
)

func TestLargeDecompressionsWaitAndHoldUpNoSmallOne(t *testing.T) {
	for _, codec := range codecs[1:] {
		small, large := build(codec, sample(1000)), build(codec, sample(smallBatch.maxOutput+1))
		synctest.Test(t, func(t *testing.T) {
			limiter := &DecompressLimiter{make(chan struct{}, 1), make(chan struct{}, 1)}
			limiter.large <- struct{}{}
			result := make(chan *Error, 1)
			go func() {
				_, refusal := Validate(large, Rules{Limiter: limiter})
				result <- refusal
			}()
			synctest.Wait()
			if len(result) > 0 {
				t.Fatalf("%v: a large batch did not wait for its turn", codec)
			}
			if _, refusal := Validate(small, Rules{Limiter: limiter}); refusal != nil {
				t.Fatal(refusal)
			}
			<-limiter.large
			if refusal := <-result; refusal != nil || len(limiter.small)+len(limiter.large) > 0 {
				t.Fatalf("%v: %v, or a slot was kept", codec, refusal)
			}
		})
	}
}

func TestALargeRecordIsValidatedWithoutBeingHeld(t *testing.T) {
	plain := build(None, sample(40<<20))
	var stream bytes.Buffer
	w, err := zstd.NewWriter(&stream, zstd.WithWindowSize(1<<20))
	if err == nil {
		_, err = w.Write(plain[HeaderSize:])
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	// zstd's highest level claims a window of 128 MiB.
	stream.Bytes()[5] = (27 - 10) << 3
	for memory, b := range map[int]Batch{1 << 20: build(Gzip, sample(40<<20)), 30 << 20: withPayload(plain, Zstd, stream.Bytes())} {
		runtime.GC()
		heap.Within(t, memory, func() {
			if _, refusal := Validate(b, Rules{}); refusal != nil {
				t.Fatalf("%v: %v", b.Codec(), refusal)
			}
		})
		_, refusal := Validate(b, Rules{MaxDecompressedBatch: 1 << 20})
		if refusal == nil || refusal.Code != kerr.MessageTooLarge.Code || !strings.Contains(refusal.Message, refusal.Limit) || refusal.Limit != "max.decompressed.batch.bytes" {
			t.Fatalf("%v: %+v", b.Codec(), refusal)
		}
	}
}

func TestSkimmingAgreesWithParsing(t *testing.T) {
	good, _ := field(build(None, sample(3))[HeaderSize:], 0)
	rapid.Check(t, func(t *rapid.T) {
		data := bytes.Clone(good)[:rapid.IntRange(len(good)-2, len(good)).Draw(t, "size")]
		data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		var parsed, skimmed rawRecord
		want, got := parsed.parse(data), (&cursor{window: append(data, 0, 0)}).skim(&skimmed, int64(len(data)))
		if (want == nil) != (got == nil) || want == nil &&
			(parsed.timestampDelta != skimmed.timestampDelta || parsed.offsetDelta != skimmed.offsetDelta || (parsed.key == nil) != (skimmed.key == nil)) {
			t.Fatalf("%x is parsed as %+v, %v, and skimmed as %+v, %v", data, parsed, want, skimmed, got)
		}
	})
}
