package batch

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"reflect"
	"testing"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

var codecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func sample(valueSize int) []Record {
	return []Record{
		{0, 1000, []byte("a"), bytes.Repeat([]byte("v"), valueSize), []Header{{"h", []byte("x")}, {"", nil}}},
		{1, 3000, nil, []byte{}, nil},
		{2, 500, []byte{}, nil, nil},
	}
}

func build(codec Codec, records []Record) Batch {
	b := Builder{Codec: codec}
	for _, r := range records {
		b.Add(r.Timestamp, r.Key, r.Value, r.Headers...)
	}
	return b.Build()
}

// wantRecords reads the batch with this package and with franz-go.
func wantRecords(t *testing.T, b Batch, want []Record) {
	t.Helper()
	var ours, theirs []Record
	err := b.Each(func(r *Record) bool {
		clone := Record{r.Offset, r.Timestamp, bytes.Clone(r.Key), bytes.Clone(r.Value), nil}
		for _, h := range r.Headers {
			clone.Headers = append(clone.Headers, Header{h.Key, bytes.Clone(h.Value)})
		}
		ours = append(ours, clone)
		return true
	})
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
	if err != nil || fetched.Err != nil {
		t.Fatalf("we say %v, franz-go says %v", err, fetched.Err)
	}
	for _, r := range fetched.Records {
		clone := Record{r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, nil}
		for _, h := range r.Headers {
			clone.Headers = append(clone.Headers, Header(h))
		}
		theirs = append(theirs, clone)
	}
	if !reflect.DeepEqual(ours, want) || !reflect.DeepEqual(theirs, want) {
		t.Fatalf("we read %.9v, franz-go read %.9v, want %.9v", ours, theirs, want)
	}
}

// withPayload gives b's header another codec and payload.
func withPayload(b Batch, codec Codec, payload []byte) Batch {
	out := append(Batch(bytes.Clone(b[:HeaderSize])), payload...)
	out[attributesAt+1] = out.flags()&^codecBits | byte(codec)
	out.seal()
	return out
}

func TestEveryCodecConvertsToEveryOther(t *testing.T) {
	for _, size := range []int{3, 300_000, 5 << 20} {
		for _, from := range codecs {
			original := build(from, sample(size))
			for _, to := range codecs {
				if size > keptBuffer && to != None {
					continue
				}
				b, refusal := Validate(original, Rules{Recompress: true, Codec: to})
				if refusal != nil || b.Codec() != to {
					t.Fatalf("%d bytes from %v to %v: %v", size, from, to, refusal)
				}
				wantRecords(t, b, sample(size))
			}
		}
	}
}

func TestOtherClientsFramings(t *testing.T) {
	plain := build(None, sample(200_000))
	records := plain[HeaderSize:]
	var checked, streamed bytes.Buffer
	l := lz4.NewWriter(&checked)
	z, err := zstd.NewWriter(&streamed, zstd.WithWindowSize(32<<20))
	if err != nil || l.Apply(lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(records)))) != nil {
		t.Fatal("cannot make the encoders")
	}
	for _, w := range []io.WriteCloser{l, z} {
		if _, err := w.Write(records); err != nil || w.Close() != nil {
			t.Fatal("cannot compress")
		}
	}
	for codec, payload := range map[Codec][]byte{Snappy: snappy.Encode(nil, records), LZ4: checked.Bytes(), Zstd: streamed.Bytes()} {
		b, refusal := Validate(withPayload(plain, codec, payload), Rules{})
		if refusal != nil {
			t.Fatalf("%v: %v", codec, refusal)
		}
		wantRecords(t, b, sample(200_000))
	}
}

func TestRefusals(t *testing.T) {
	good := func() Batch { return build(None, sample(3)) }
	edit := func(at int, values ...byte) Batch {
		b := good()
		copy(b[at:], values)
		b.seal()
		return b
	}
	flipped := good()
	flipped[70] ^= 1
	for name, c := range map[string]struct {
		data  []byte
		rules Rules
		want  *kerr.Error
	}{
		"nothing":          {nil, Rules{}, kerr.InvalidRecord},
		"cut short":        {good()[:70], Rules{}, kerr.InvalidRecord},
		"two batches":      {append(good(), good()...), Rules{}, kerr.InvalidRecord},
		"checksum":         {flipped, Rules{}, kerr.CorruptMessage},
		"magic 1":          {edit(magicAt, 1), Rules{}, kerr.InvalidRecord},
		"base offset":      {edit(7, 1), Rules{}, kerr.InvalidRecord},
		"count":            {edit(countAt+3, 2), Rules{}, kerr.InvalidRecord},
		"offset delta":     {edit(HeaderSize+3, 2), Rules{}, kerr.InvalidRecord},
		"extra bytes":      {withPayload(good(), None, append(good()[HeaderSize:], 0)), Rules{}, kerr.InvalidRecord},
		"control":          {Marker{}.Build(1), Rules{}, kerr.InvalidRecord},
		"no producer":      {edit(attributesAt+1, transactionalBit), Rules{}, kerr.InvalidRecord},
		"no sequence":      {edit(producerIDAt, 0), Rules{}, kerr.InvalidRecord},
		"timestamp type":   {edit(attributesAt+1, logAppendTimeBit), Rules{LogAppendTime: true}, kerr.InvalidTimestamp},
		"unknown codec":    {edit(attributesAt+1, 5), Rules{}, kerr.UnsupportedCompressionType},
		"old request":      {build(Zstd, sample(3)), Rules{RefuseZstd: true}, kerr.UnsupportedCompressionType},
		"too large":        {good(), Rules{MaxBytes: 70}, kerr.MessageTooLarge},
		"grows too large":  {build(Gzip, sample(9000)), Rules{MaxBytes: 1000, Recompress: true}, kerr.MessageTooLarge},
		"huge record":      {build(LZ4, sample(maxDecompressedRecord)), Rules{}, kerr.MessageTooLarge},
		"topic's bound":    {build(Zstd, sample(200)), Rules{MaxDecompressedBytes: 200}, kerr.InvalidRecord},
		"claimed size":     {withPayload(good(), Snappy, []byte{0xff, 0xff, 0xff, 0x0f, 0}), Rules{}, kerr.InvalidRecord},
		"no key":           {good(), Rules{RequireKeys: true}, kerr.InvalidRecord},
		"too old":          {good(), Rules{CheckTimestamps: true, Now: 3000, BeforeMaxMs: 2499}, kerr.InvalidTimestamp},
		"too far ahead":    {good(), Rules{CheckTimestamps: true, Now: 0, AfterMaxMs: 2999}, kerr.InvalidTimestamp},
		"at the limits":    {good(), Rules{CheckTimestamps: true, Now: 1000, BeforeMaxMs: 500, AfterMaxMs: 2000}, nil},
		"unlimited":        {good(), Rules{CheckTimestamps: true, Now: 1000, BeforeMaxMs: math.MaxInt64, AfterMaxMs: math.MaxInt64}, nil},
		"broker sets time": {good(), Rules{CheckTimestamps: true, LogAppendTime: true}, nil},
	} {
		_, refusal := Validate(c.data, c.rules)
		if (refusal == nil) != (c.want == nil) || refusal != nil && refusal.Code != c.want.Code {
			t.Errorf("%s: got %#v, want %v", name, refusal, c.want)
		}
	}
}

func TestMaxTimestampIsCorrected(t *testing.T) {
	b := build(LZ4, sample(3))
	b.SetLogAppendTime(7)
	if _, refusal := Validate(b, Rules{}); refusal != nil || b.MaxTimestamp() != 3000 || b.IsLogAppendTime() || b.Verify() != nil {
		t.Fatalf("max timestamp %d, refusal %v, checksum %v", b.MaxTimestamp(), refusal, b.Verify())
	}
}

func TestValidateDoesNotAllocate(t *testing.T) {
	b := build(None, sample(100))
	if n := testing.AllocsPerRun(100, func() { _, _ = Validate(b, Rules{CheckTimestamps: true, AfterMaxMs: 9000}) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func TestWhatValidateAcceptsCanBeRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := build(rapid.SampledFrom(codecs).Draw(t, "codec"), sample(20))
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			b[rapid.IntRange(attributesAt, len(b)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		b.seal()
		if _, refusal := Validate(b, Rules{}); refusal == nil {
			var n int32
			if err := b.Each(func(*Record) bool { n++; return true }); err != nil || n != b.Count() {
				t.Fatalf("read %d of %d records: %v", n, b.Count(), err)
			}
		}
		// A decoder that met bad input goes back to the pool, and must still work.
		if _, refusal := Validate(build(b.Codec()%5, sample(20)), Rules{}); refusal != nil {
			t.Fatal(refusal)
		}
	})
}

func TestFilterKeepsOffsetsAndTimes(t *testing.T) {
	for _, codec := range codecs {
		t.Run(fmt.Sprint(codec), func(t *testing.T) {
			b, err := build(codec, sample(3)).Filter(99_000, func(r *Record) bool { return r.Offset != 1 })
			if horizon, ok := b.DeleteHorizon(); err != nil || !ok || horizon != 99_000 || b.MaxTimestamp() != 1000 {
				t.Fatalf("horizon %d, max timestamp %d, error %v", horizon, b.MaxTimestamp(), err)
			}
			wantRecords(t, b, []Record{sample(3)[0], sample(3)[2]})
			b, err = b.Filter(NoTimestamp, func(*Record) bool { return false })
			if err != nil || len(b) != HeaderSize || b.LastOffset() != 2 {
				t.Fatalf("%d bytes up to offset %d, error %v", len(b), b.LastOffset(), err)
			}
			wantRecords(t, b, nil)
		})
	}
}

func TestMarkerAndSequenceWrap(t *testing.T) {
	want := Marker{ProducerID: 7, ProducerEpoch: 3, CoordinatorEpoch: 9, Commit: true}
	if got, ok := want.Build(5).Marker(); !ok || got != want {
		t.Fatalf("marker %+v", got)
	}
	builder := Builder{Producer: &Producer{ID: 1, Sequence: math.MaxInt32}}
	builder.Add(0, nil, nil)
	builder.Add(0, nil, nil)
	if got := builder.Build().LastSequence(); got != 0 {
		t.Fatalf("last sequence %d", got)
	}
}
