package batch

import (
	"bytes"
	"errors"
	"io"
)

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
