// Package batch reads, checks and builds Kafka's record batches, format 2.
//
//	 0 base offset: 8      8 length: 4            12 leader epoch: 4    16 magic: 1
//	17 CRC-32C: 4         21 attributes: 2        23 last offset delta: 4
//	27 base timestamp: 8  35 max timestamp: 8     43 producer ID: 8
//	51 producer epoch: 2  53 base sequence: 4     57 record count: 4    61 records
//
// The length counts the bytes after itself, and the CRC covers those after
// itself. So a broker can set base offset and leader epoch without reading the
// records, which are the only part that is compressed.
//
// This package is the broker's own and may change in any release.
package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
)

const (
	// HeaderSize is the size of a batch with no records.
	HeaderSize = 61
	// NoTimestamp stands where a record or a batch has no time.
	NoTimestamp int64 = -1
)

const (
	lengthAt        = 8
	leaderEpochAt   = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21
	lastDeltaAt     = 23
	baseTimestampAt = 27
	maxTimestampAt  = 35
	producerIDAt    = 43
	producerEpochAt = 51
	baseSequenceAt  = 53
	countAt         = 57

	magic = 2
)

const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

var (
	// ErrTruncated means that the data ends inside a batch.
	ErrTruncated = errors.New("the batch is cut short")
	// ErrHeader means that the data does not start with a header of format 2.
	ErrHeader = errors.New("the batch has an impossible header")
	// ErrChecksum means that a batch does not match its CRC.
	ErrChecksum = errors.New("the batch fails its checksum")
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is a view of one encoded batch. The methods that return a field of the
// header need only the first [HeaderSize] bytes.
type Batch []byte

// Peek returns a view of the header that starts data. The records may be missing.
func Peek(data []byte) (Batch, error) {
	if len(data) < HeaderSize {
		return nil, ErrTruncated
	}
	b := Batch(data[:HeaderSize])
	length := b.int32(lengthAt)
	if b[magicAt] != magic || length < HeaderSize-leaderEpochAt || length > math.MaxInt32-leaderEpochAt || b.int32(lastDeltaAt) < 0 {
		return nil, ErrHeader
	}
	return b, nil
}

// Split takes the first batch off data. It does not check the CRC.
func Split(data []byte) (first Batch, rest []byte, err error) {
	header, err := Peek(data)
	if err != nil {
		return nil, data, err
	}
	size := header.Size()
	if size > len(data) {
		return nil, data, ErrTruncated
	}
	return data[:size:size], data[size:], nil
}

func (b Batch) int32(at int) int32 { return int32(be.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(be.Uint64(b[at:])) }
func (b Batch) flags() byte        { return b[attributesAt+1] }

// Size is the length of the whole batch, as its header states it.
func (b Batch) Size() int { return int(b.int32(lengthAt)) + leaderEpochAt }

// BaseOffset is the first offset that the batch spans. Compaction may have removed that record.
func (b Batch) BaseOffset() int64 { return b.int64(0) }

// LastOffset is the last offset that the batch spans.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.int32(lastDeltaAt)) }

// NextOffset is the offset after the batch.
func (b Batch) NextOffset() int64 { return b.LastOffset() + 1 }

// LeaderEpoch is the epoch of the leader that accepted the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32(leaderEpochAt) }

func (b Batch) Codec() Codec { return Codec(b.flags() & codecBits) }

// Count is the number of records, which is 0 for a batch that compaction emptied.
func (b Batch) Count() int32 { return b.int32(countAt) }

// MaxTimestamp is the greatest timestamp of a record.
func (b Batch) MaxTimestamp() int64 { return b.int64(maxTimestampAt) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64(producerIDAt) }

// ProducerEpoch rises each time that a producer ID is initialized again.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// BaseSequence is the producer's number for the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32(baseSequenceAt) }

// LastSequence is the producer's number for the last record, or -1. Sequences wrap to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.int32(lastDeltaAt)) & math.MaxInt32
}

// IsTransactional reports whether the batch is part of a transaction, or ends one.
func (b Batch) IsTransactional() bool { return b.flags()&transactionalBit != 0 }

// IsControl reports whether the batch holds a marker rather than an application's records.
func (b Batch) IsControl() bool { return b.flags()&controlBit != 0 }

// IsLogAppendTime reports whether MaxTimestamp overrides the records' own times.
func (b Batch) IsLogAppendTime() bool { return b.flags()&logAppendTimeBit != 0 }

// DeleteHorizon returns the time from which compaction may remove the batch's
// tombstones or marker, if an earlier compaction has set one.
func (b Batch) DeleteHorizon() (int64, bool) {
	return b.int64(baseTimestampAt), b.flags()&deleteHorizonBit != 0
}

// SetBaseOffset moves the batch in place.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b, uint64(offset)) }

// SetLeaderEpoch stamps the batch in place.
func (b Batch) SetLeaderEpoch(epoch int32) { be.PutUint32(b[leaderEpochAt:], uint32(epoch)) }

// SetLogAppendTime gives all records one time, in place, and renews the CRC.
func (b Batch) SetLogAppendTime(timestamp int64) {
	b[attributesAt+1] |= logAppendTimeBit
	be.PutUint64(b[maxTimestampAt:], uint64(timestamp))
	b.seal()
}

// Verify checks the CRC.
func (b Batch) Verify() error {
	if crc32.Checksum(b[attributesAt:], castagnoli) != be.Uint32(b[crcAt:]) {
		return ErrChecksum
	}
	return nil
}

// VerifyFrom checks the CRC of a batch too large to hold: b is its header, and
// records yields the rest.
func (b Batch) VerifyFrom(records io.Reader) error {
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, io.MultiReader(bytes.NewReader(b[attributesAt:HeaderSize]), records)); err != nil {
		return err
	}
	if sum.Sum32() != be.Uint32(b[crcAt:]) {
		return ErrChecksum
	}
	return nil
}

// seal makes length and CRC agree with the bytes.
func (b Batch) seal() {
	be.PutUint32(b[lengthAt:], uint32(len(b)-leaderEpochAt))
	be.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], castagnoli))
}
