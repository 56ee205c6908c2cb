package batch

import (
	"encoding/binary"
	"io"
	"math/bits"
	"sync"
)

// Draft is a batch that a producer fills in place, in memory that it supplies. The
// order of use is Move, any number of Add and Move, Close, and any number of Stamp.
type Draft struct {
	data            []byte
	count           int32
	first, greatest int64
}

// Move copies the draft into buffer, which must have the capacity, and gives the one that it was in.
func (d *Draft) Move(buffer []byte) (old []byte) {
	old = d.data
	if old == nil {
		d.data = buffer[:HeaderSize]
		clear(d.data)
	} else {
		d.data = append(buffer[:0], old...)
	}
	return old
}

// Bytes gives the draft's buffer, as far as it is filled.
func (d *Draft) Bytes() []byte { return d.data }

// Size is the length of the batch so far.
func (d *Draft) Size() int { return max(len(d.data), HeaderSize) }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// A null field's length of -1 takes one byte, as an empty one's does.
func fieldSize(n int) int { return varintSize(int64(n)) + n }

// PayloadSize is the part of a record's size that does not depend on its batch.
func PayloadSize(key, value []byte, headers []Header) int {
	n := fieldSize(len(key)) + fieldSize(len(value)) + varintSize(int64(len(headers)))
	for _, h := range headers {
		n += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return n
}

func (d *Draft) bodySize(timestamp int64, payloadSize int) int {
	if d.count == 0 {
		return 3 + payloadSize
	}
	return 1 + varintSize(timestamp-d.first) + varintSize(int64(d.count)) + payloadSize
}

// SizeWith is what Size would be after one more record.
func (d *Draft) SizeWith(timestamp int64, payloadSize int) int {
	return d.Size() + fieldSize(d.bodySize(timestamp, payloadSize))
}

// Add appends a record. payloadSize is [PayloadSize] of the same fields.
func (d *Draft) Add(timestamp int64, payloadSize int, key, value []byte, headers []Header) {
	if d.count == 0 {
		d.first, d.greatest = timestamp, timestamp
	}
	b := append(binary.AppendVarint(d.data, int64(d.bodySize(timestamp, payloadSize))), 0)
	b = binary.AppendVarint(binary.AppendVarint(b, timestamp-d.first), int64(d.count))
	b = binary.AppendVarint(appendField(appendField(b, key), value), int64(len(headers)))
	for _, h := range headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		b = appendField(b, h.Value)
	}
	d.data, d.count, d.greatest = b, d.count+1, max(d.greatest, timestamp)
}

var compressed = sync.Pool{New: func() any { return new(boundedBuffer) }}

// Close ends the adding and compresses the records in place, unless that would not shrink them.
func (d *Draft) Close(codec Codec) error {
	if codec < None || codec > Zstd {
		return errCodec
	}
	b := Batch(d.data)
	b.SetLeaderEpoch(-1)
	b[magicAt] = magic
	be.PutUint32(b[lastDeltaAt:], uint32(d.count-1))
	be.PutUint64(b[baseTimestampAt:], uint64(d.first))
	be.PutUint64(b[maxTimestampAt:], uint64(d.greatest))
	be.PutUint32(b[countAt:], uint32(d.count))
	if codec == None {
		return nil
	}
	out := compressed.Get().(*boundedBuffer)
	defer compressed.Put(out)
	out.data = out.data[:0]
	err := compress(out, codec, libraryLevel(codec, 0), func(w io.Writer) error {
		_, err := w.Write(b[HeaderSize:])
		return err
	})
	if err == nil && len(out.data) < len(b)-HeaderSize {
		b[attributesAt+1] = byte(codec)
		d.data = append(d.data[:HeaderSize], out.data...)
	}
	return err
}

// Stamp names the producer and gives the finished batch, which is the draft's own memory.
func (d *Draft) Stamp(producer Producer) Batch {
	b := Batch(d.data)
	b[attributesAt+1] &= codecBits
	if producer.Transactional {
		b[attributesAt+1] |= transactionalBit
	}
	be.PutUint64(b[producerIDAt:], uint64(producer.ID))
	be.PutUint16(b[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(b[baseSequenceAt:], uint32(producer.Sequence))
	b.seal()
	return b
}
