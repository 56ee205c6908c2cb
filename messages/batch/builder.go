package batch

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"sync"
)

// Producer identifies the writer of an idempotent or transactional batch.
type Producer struct {
	ID    int64
	Epoch int16
	// Sequence is the number of the first record, or -1 for a coordinator's batch.
	Sequence      int32
	Transactional bool
}

// Builder encodes records into a batch, in place. The zero value is ready to use.
//
// Most callers use Add and then Build. A producer that supplies its own memory, and may send
// a batch more than once, uses Move and AddSized, then Close, and then Stamp before each send.
type Builder struct {
	// Codec and Producer are what Build uses. By default a batch has neither.
	Codec    Codec
	Producer *Producer

	data                         []byte
	count                        int32
	firstTimestamp, maxTimestamp int64
}

// Add appends a record, copying its bytes. A nil key or value is null.
func (b *Builder) Add(timestamp int64, key, value []byte, headers ...Header) {
	payloadSize := PayloadSize(key, value, headers)
	if b.data == nil {
		b.Move(make([]byte, b.SizeWith(timestamp, payloadSize)))
	}
	b.AddSized(timestamp, payloadSize, key, value, headers)
}

// AddSized is Add for a caller that has called Move, and knows the record's [PayloadSize].
func (b *Builder) AddSized(timestamp int64, payloadSize int, key, value []byte, headers []Header) {
	if b.count == 0 {
		b.firstTimestamp, b.maxTimestamp = timestamp, NoTimestamp
	}
	data := append(binary.AppendVarint(b.data, int64(b.bodySize(timestamp, payloadSize))), 0)
	data = binary.AppendVarint(binary.AppendVarint(data, timestamp-b.firstTimestamp), int64(b.count))
	data = binary.AppendVarint(appendField(appendField(data, key), value), int64(len(headers)))
	for _, h := range headers {
		data = append(binary.AppendVarint(data, int64(len(h.Key))), h.Key...)
		data = appendField(data, h.Value)
	}
	b.data, b.count, b.maxTimestamp = data, b.count+1, max(b.maxTimestamp, timestamp)
}

// Move copies the batch into buffer, which must have the capacity, and returns the buffer that it was in.
func (b *Builder) Move(buffer []byte) (old []byte) {
	old = b.data
	if old == nil {
		b.data = buffer[:HeaderSize]
		clear(b.data)
	} else {
		b.data = append(buffer[:0], old...)
	}
	return old
}

// Bytes returns the filled part of the builder's buffer.
func (b *Builder) Bytes() []byte { return b.data }

// Count is the number of records added since the last Build.
func (b *Builder) Count() int { return int(b.count) }

// Size is the length of the batch so far.
func (b *Builder) Size() int { return max(len(b.data), HeaderSize) }

// SizeWith is what Size would be after one more record.
func (b *Builder) SizeWith(timestamp int64, payloadSize int) int {
	return b.Size() + fieldSize(b.bodySize(timestamp, payloadSize))
}

func (b *Builder) bodySize(timestamp int64, payloadSize int) int {
	if b.count == 0 {
		return 3 + payloadSize
	}
	return 1 + varintSize(timestamp-b.firstTimestamp) + varintSize(int64(b.count)) + payloadSize
}

// PayloadSize is the part of a record's size that does not depend on its batch.
func PayloadSize(key, value []byte, headers []Header) int {
	n := fieldSize(len(key)) + fieldSize(len(value)) + varintSize(int64(len(headers)))
	for _, h := range headers {
		n += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return n
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// fieldSize also holds for a null field, whose length of -1 takes one byte like an empty one's.
func fieldSize(n int) int { return varintSize(int64(n)) + n }

// finishHeader fills in the fields that depend on the records.
func (b *Builder) finishHeader() Batch {
	out := Batch(b.data)
	out.SetLeaderEpoch(-1)
	out[magicAt] = magic
	be.PutUint32(out[lastDeltaAt:], uint32(b.count-1))
	be.PutUint64(out[baseTimestampAt:], uint64(b.firstTimestamp))
	be.PutUint64(out[maxTimestampAt:], uint64(b.maxTimestamp))
	be.PutUint32(out[countAt:], uint32(b.count))
	return out
}

var compressBuffers = sync.Pool{New: func() any { return new(boundedBuffer) }}

// Close ends the batch and compresses its records in place, unless that would not shrink them.
func (b *Builder) Close(codec Codec) error {
	plain := b.finishHeader()
	if codec == None {
		return nil
	}
	out := compressBuffers.Get().(*boundedBuffer)
	defer compressBuffers.Put(out)
	out.data = out.data[:0]
	err := compress(out, codec, func(w io.Writer) error {
		_, err := w.Write(plain[HeaderSize:])
		return err
	})
	if err == nil && len(out.data) < len(plain)-HeaderSize {
		plain[attributesAt+1] = byte(codec)
		b.data = append(b.data[:HeaderSize], out.data...)
	}
	return err
}

// Stamp sets the producer of a closed batch, and returns the batch, which is the builder's own memory.
func (b *Builder) Stamp(producer Producer) Batch {
	out := Batch(b.data)
	out[attributesAt+1] &^= transactionalBit
	if producer.Transactional {
		out[attributesAt+1] |= transactionalBit
	}
	be.PutUint64(out[producerIDAt:], uint64(producer.ID))
	be.PutUint16(out[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(out[baseSequenceAt:], uint32(producer.Sequence))
	out.seal()
	return out
}

// Build returns the batch, at offset 0, and empties the builder. With no records it returns nil.
// Unlike Close, it uses Codec even if the batch grows by it. It panics if Codec is unknown.
func (b *Builder) Build() Batch {
	if b.count == 0 {
		return nil
	}
	b.finishHeader()
	out := b.Stamp(*cmp.Or(b.Producer, &Producer{ID: -1, Epoch: -1, Sequence: -1}))
	b.data, b.count = nil, 0
	if b.Codec == None {
		return out
	}
	out, err := out.recompress(b.Codec, 0, nil)
	if err != nil {
		panic(fmt.Sprintf("batch: building with %v: %v", b.Codec, err))
	}
	return out
}

// Marker ends a transaction in one partition. It is a control batch of one record:
//
//	key: version: 2 | 0 for abort, 1 for commit: 2    value: version: 2 | coordinator epoch: 4
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
}

// Build returns the marker's batch, at offset 0.
func (m Marker) Build(timestamp int64) Batch {
	var key [4]byte
	var value [6]byte
	if m.Commit {
		key[3] = 1
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))
	b := Builder{Producer: &Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: -1, Transactional: true}}
	b.Add(timestamp, key[:], value[:])
	b.data[attributesAt+1] = controlBit
	return b.Build()
}

// Marker decodes the batch if it ends a transaction.
func (b Batch) Marker() (Marker, bool) {
	if !b.IsControl() || b.Codec() != None {
		return Marker{}, false
	}
	c := cursor{window: b[HeaderSize:]}
	var raw rawRecord
	if c.next(&raw) != nil || len(raw.key) < 4 || len(raw.value) < 6 || be.Uint16(raw.key[2:]) > 1 {
		return Marker{}, false
	}
	return Marker{
		ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(),
		CoordinatorEpoch: int32(be.Uint32(raw.value[2:])), Commit: raw.key[3] == 1,
	}, true
}
