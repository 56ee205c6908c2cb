package batch

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a way to compress a batch's records.
type Codec int8

// The codecs, by their numbers in a batch's attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

// ParseCodec reads a value of compression.type. "producer" names no codec.
func ParseCodec(name string) (Codec, bool) {
	if name == "uncompressed" {
		return None, true
	}
	i := slices.Index(codecNames[:], name)
	return Codec(max(i, 0)), i >= 0
}

func (c Codec) String() string {
	if c < None || c > Zstd {
		return "codec " + strconv.Itoa(int(c))
	}
	return codecNames[c]
}

// encoder is what the codecs' writers have in common.
type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

// encoders has a pool for each codec.
var encoders [Zstd + 1]sync.Pool

// newEncoder uses the level that is closest to Kafka's default for the codec.
func newEncoder(codec Codec) (encoder, error) {
	switch codec {
	case Gzip:
		return gzip.NewWriterLevel(nil, 6)
	case Snappy:
		return new(snappyWriter), nil
	case LZ4:
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(lz4.Fast))
	default:
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
	}
}

// assemble makes a batch of a header and the encoded records that write yields.
// write may still change the header, apart from its codec. A limit of 0 is none.
func assemble(header Batch, codec Codec, limit int, write func(io.Writer) error) (Batch, error) {
	out := &boundedBuffer{data: make([]byte, HeaderSize), limit: limit}
	if err := compress(out, codec, write); err != nil {
		return nil, err
	}
	b := Batch(out.data)
	copy(b, header[:HeaderSize])
	b[attributesAt+1] = b.flags()&^codecBits | byte(codec)
	b.seal()
	return b, nil
}

type boundedBuffer struct {
	data  []byte
	limit int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.limit > 0 && len(p) > b.limit-len(b.data) {
		return 0, errConvertedSize
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// compress passes what write yields through a codec.
func compress(out io.Writer, codec Codec, write func(io.Writer) error) (err error) {
	if codec == None {
		return write(out)
	} else if codec < None || codec > Zstd {
		return errCodec
	}
	pool := &encoders[codec]
	w, ok := pool.Get().(encoder)
	if !ok {
		if w, err = newEncoder(codec); err != nil {
			return err
		}
	}
	w.Reset(out)
	if err := write(w); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	w.Reset(nil)
	pool.Put(w)
	return nil
}

// snappyWriter writes xerial's framing, which every client reads.
type snappyWriter struct {
	out            io.Writer
	started        bool
	plain, encoded []byte
}

const snappyBlock = 32 << 10

func (w *snappyWriter) Reset(out io.Writer) { w.out, w.started, w.plain = out, false, w.plain[:0] }

func (w *snappyWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(w.plain) == snappyBlock {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
		n := min(len(rest), snappyBlock-len(w.plain))
		w.plain, rest = append(w.plain, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

func (w *snappyWriter) Close() error { return w.flush() }

func (w *snappyWriter) flush() error {
	if !w.started {
		w.started = true
		if _, err := w.out.Write(xerialHeader); err != nil {
			return err
		}
	}
	if w.encoded == nil {
		w.encoded = make([]byte, 4+snappy.MaxEncodedLen(snappyBlock))
	}
	n := len(snappy.Encode(w.encoded[4:], w.plain))
	be.PutUint32(w.encoded, uint32(n))
	w.plain = w.plain[:0]
	_, err := w.out.Write(w.encoded[:4+n])
	return err
}

var errConvertedSize = errors.New("in the topic's compression.type it exceeds max.message.bytes")

// recompress converts a batch to another codec. A limit of 0 is none.
func (b Batch) recompress(codec Codec, limit int, class *sizeClass) (Batch, error) {
	c := cursor{class: class}
	defer c.close()
	if err := c.open(b); err != nil {
		return nil, err
	}
	return assemble(b, codec, limit, c.copyTo)
}

// Filter returns a copy of the batch with only the records that keep accepts, as
// compaction needs it: the offsets that it spans, its producer and its sequences
// stay as they were. The record that keep sees has no headers. A horizon other
// than [NoTimestamp] becomes the copy's delete horizon.
func (b Batch) Filter(horizon int64, keep func(*Record) bool) (Batch, error) {
	header := Batch(bytes.Clone(b[:HeaderSize]))
	var shift int64
	if horizon != NoTimestamp {
		// The horizon takes the place of the base timestamp, so the deltas move.
		shift = b.int64(baseTimestampAt) - horizon
		header[attributesAt+1] |= deleteHorizonBit
		be.PutUint64(header[baseTimestampAt:], uint64(horizon))
	}
	out, err := assemble(header, b.Codec(), 0, func(w io.Writer) error {
		var (
			record   Record
			encoded  []byte
			count    uint32
			writeErr error
		)
		greatest := NoTimestamp
		err := b.each(func(raw *rawRecord) bool {
			record = Record{Offset: b.BaseOffset() + raw.offsetDelta, Timestamp: b.timestamp(raw), Key: raw.key, Value: raw.value}
			if keep(&record) {
				count, greatest = count+1, max(greatest, record.Timestamp)
				encoded = appendRecord(encoded[:0], raw.timestampDelta+shift, raw.offsetDelta, raw.tail)
				_, writeErr = w.Write(encoded)
			}
			return writeErr == nil
		})
		be.PutUint32(header[countAt:], count)
		be.PutUint64(header[maxTimestampAt:], uint64(greatest))
		return errors.Join(err, writeErr)
	})
	if err == nil && out.Count() == 0 {
		return b.Emptied(), nil
	}
	return out, err
}

// Emptied returns a copy of the batch with no records, which still tells a reader
// the offsets that it spans and a replica the state of its producer.
func (b Batch) Emptied() Batch {
	out := Batch(bytes.Clone(b[:HeaderSize]))
	out[attributesAt+1] &^= codecBits | deleteHorizonBit
	none := NoTimestamp
	be.PutUint64(out[baseTimestampAt:], uint64(none))
	be.PutUint32(out[countAt:], 0)
	out.seal()
	return out
}
