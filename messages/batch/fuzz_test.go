package batch

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/golang/snappy"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/heap"
)

// FuzzBatch damages headers, records and each codec's framing under a right checksum.
// What Validate accepts, all three readers must read alike, kmsg must agree with, and
// conversion and compaction must keep.
func FuzzBatch(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(build(codec, sample(3))), uint8(codec+1))
		f.Add([]byte(build(codec, sample(200)[:1])), uint8(None))
	}
	plain := build(None, sample(3))
	f.Add([]byte(withPayload(plain, Snappy, snappy.Encode(nil, plain[HeaderSize:]))), uint8(0))
	f.Add([]byte(Marker{ProducerID: 1, Commit: true}.Build(5)), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, to uint8) {
		if len(data) < HeaderSize {
			if _, refusal := Validate(data, Rules{}); refusal == nil {
				t.Fatal("accepted less than a header")
			}
			return
		}
		b := Batch(bytes.Clone(data))
		b.seal()
		var refusal *Error
		// A decoder's window and buffers, and what the best codec can make of the bytes.
		heap.Within(t, 48<<20+len(b)<<17, func() { _, refusal = Validate(b, Rules{MaxDecompressedBytes: 1 << 16}) })
		if refusal != nil {
			if _, err := Peek(b); err == nil && b.Codec() == None { // A follower's batches are read unvalidated.
				b.Marker()
				each, eachErr := readEach(b)
				if paced, pacedErr := readPaced(b); b.Count() > 0 && ((eachErr == nil) != (pacedErr == nil) || !reflect.DeepEqual(each, paced)) {
					t.Fatalf("Each read %v, %v, and Reader %v, %v", each, eachErr, paced, pacedErr)
				}
			}
			return
		}
		want, err := readEach(b)
		if err != nil || len(want) != int(b.Count()) || b.Verify() != nil {
			t.Fatalf("accepted a batch with %d of %d records: %v", len(want), b.Count(), err)
		}
		converted, refusal := Validate(b, Rules{Recompress: true, Codec: codecs[int(to)%len(codecs)]})
		if refusal != nil {
			t.Fatalf("cannot convert it: %v", refusal)
		}
		kept, err := converted.Filter(NoTimestamp, func(*Record) bool { return true })
		if err != nil {
			t.Fatalf("cannot compact it: %v", err)
		}
		for i, b := range []Batch{b, converted, kept} {
			if got, err := readPaced(b); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("form %d reads as %v, %v, want %v", i, got, err, want)
			}
		}
		rebuilt := build(None, want)
		for i, at := 0, HeaderSize; at < len(rebuilt); i++ {
			var theirs kmsg.Record
			_, end := field(rebuilt, at)
			if err := theirs.ReadFrom(rebuilt[at:end]); err != nil || !bytes.Equal(theirs.Key, want[i].Key) || !bytes.Equal(theirs.Value, want[i].Value) || len(theirs.Headers) != len(want[i].Headers) {
				t.Fatalf("kmsg reads record %d as %v, %v, want %v", i, theirs, err, want[i])
			}
			at = end
		}
	})
}

func readEach(b Batch) (records []Record, err error) {
	err = b.Each(func(r *Record) bool {
		clone := Record{r.Offset, r.Timestamp, bytes.Clone(r.Key), bytes.Clone(r.Value), nil}
		for _, h := range r.Headers {
			clone.Headers = append(clone.Headers, Header{h.Key, bytes.Clone(h.Value)})
		}
		records = append(records, clone)
		return true
	})
	return records, err
}

func readPaced(b Batch) (records []Record, err error) {
	var r Reader
	if err := r.Reset(b); err != nil {
		return nil, err
	}
	for {
		if more, err := r.Next(); !more {
			return records, err
		}
		record, at := r.Record, 0
		for range r.HeaderCount {
			var key, value []byte
			key, value, at = r.NextHeader(at)
			record.Headers = append(record.Headers, Header{string(key), value})
		}
		records = append(records, record)
	}
}
