package batch

import (
	"encoding/binary"
	"fmt"
	"io"
)

// Producer identifies the writer of an idempotent or transactional batch.
type Producer struct {
	ID    int64
	Epoch int16
	// Sequence is the number of the first record, or -1 for a coordinator's batch.
	Sequence      int32
	Transactional bool
}

// Builder collects records into a batch. The zero value builds uncompressed
// batches with no producer.
type Builder struct {
	Codec    Codec
	Producer *Producer

	records, tail   []byte
	count           int32
	first, greatest int64
}

// Add appends a record, copying its bytes. A nil key or value is null.
func (b *Builder) Add(timestamp int64, key, value []byte, headers ...Header) {
	if b.count == 0 {
		b.first, b.greatest = timestamp, NoTimestamp
	}
	b.tail = binary.AppendVarint(appendField(appendField(b.tail[:0], key), value), int64(len(headers)))
	for _, h := range headers {
		b.tail = append(binary.AppendVarint(b.tail, int64(len(h.Key))), h.Key...)
		b.tail = appendField(b.tail, h.Value)
	}
	b.records = appendRecord(b.records, timestamp-b.first, int64(b.count), b.tail)
	b.count, b.greatest = b.count+1, max(b.greatest, timestamp)
}

// Count is the number of records added since the last Build.
func (b *Builder) Count() int { return int(b.count) }

// Size is the size that the batch would have without compression.
func (b *Builder) Size() int { return HeaderSize + len(b.records) }

// Build gives the batch, at offset 0, and empties the builder. With no records
// it gives nil. It panics if Codec is not one of this package's.
func (b *Builder) Build() Batch { return b.build(0) }

func (b *Builder) build(flags byte) Batch {
	if b.count == 0 {
		return nil
	}
	producer := Producer{ID: -1, Epoch: -1, Sequence: -1}
	if b.Producer != nil {
		producer = *b.Producer
	}
	if producer.Transactional {
		flags |= transactionalBit
	}
	header := make(Batch, HeaderSize)
	header.SetLeaderEpoch(-1)
	header[magicAt], header[attributesAt+1] = magic, flags
	be.PutUint32(header[lastDeltaAt:], uint32(b.count-1))
	be.PutUint64(header[baseTimestampAt:], uint64(b.first))
	be.PutUint64(header[maxTimestampAt:], uint64(b.greatest))
	be.PutUint64(header[producerIDAt:], uint64(producer.ID))
	be.PutUint16(header[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(header[baseSequenceAt:], uint32(producer.Sequence))
	be.PutUint32(header[countAt:], uint32(b.count))
	out, err := assemble(header, b.Codec, 0, 0, func(w io.Writer) error {
		_, err := w.Write(b.records)
		return err
	})
	if err != nil {
		panic(fmt.Sprintf("batch: building with %v: %v", b.Codec, err))
	}
	b.records, b.count = b.records[:0], 0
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

// Build gives the marker's batch, at offset 0.
func (m Marker) Build(timestamp int64) Batch {
	var key [4]byte
	var value [6]byte
	if m.Commit {
		key[3] = 1
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))
	b := Builder{Producer: &Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: -1, Transactional: true}}
	b.Add(timestamp, key[:], value[:])
	return b.build(controlBit)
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
