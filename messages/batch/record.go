package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A record, in which every number but the first byte's is a zigzag varint and a
// length of -1 means null:
//
//	length | attributes: 1 | timestamp delta | offset delta | key length | key |
//	value length | value | header count | (key length | key | value length | value)...

var (
	errRecord = errors.New("a record is malformed")
	errLength = errors.New("a record exceeds max.decompressed.message.bytes")
	errCount  = errors.New("the number of records is not what the header says")
)

// Record is one decoded record. A nil Key or Value is null.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

// Header is one of a record's headers.
type Header struct {
	Key   string
	Value []byte
}

// Each calls visit for each record, until it returns false. The record and its
// bytes are valid only during the call.
func (b Batch) Each(visit func(*Record) bool) error {
	var record Record
	return b.each(func(raw *rawRecord) bool {
		record = Record{
			Offset: b.BaseOffset() + raw.offsetDelta, Timestamp: b.timestamp(raw),
			Key: raw.key, Value: raw.value, Headers: record.Headers[:0],
		}
		for data, at := raw.headers, 0; at < len(data); {
			var key, value []byte
			key, at = field(data, at)
			value, at = field(data, at)
			record.Headers = append(record.Headers, Header{Key: string(key), Value: value})
		}
		return visit(&record)
	})
}

func (b Batch) each(visit func(*rawRecord) bool) error {
	var c cursor
	defer c.close()
	if b.Count() == 0 {
		return nil
	}
	if err := c.open(b); err != nil {
		return err
	}
	var raw rawRecord
	for range b.Count() {
		if err := c.next(&raw); err != nil {
			return err
		}
		if !visit(&raw) {
			return nil
		}
	}
	return c.end()
}

func (b Batch) timestamp(raw *rawRecord) int64 {
	if b.IsLogAppendTime() {
		return b.MaxTimestamp()
	}
	return b.int64(baseTimestampAt) + raw.timestampDelta
}

// rawRecord is a record whose structure is checked and whose slices alias the input.
type rawRecord struct {
	timestampDelta, offsetDelta int64
	key, value                  []byte
	// headers holds the encoded headers, without their count.
	headers []byte
	// tail is everything from the key length on.
	tail []byte
}

// parse decodes the bytes after a record's length.
func (r *rawRecord) parse(data []byte) error {
	at := 1
	r.timestampDelta, at = varint(data, at)
	r.offsetDelta, at = varint(data, at)
	tail := at
	r.key, at = field(data, at)
	r.value, at = field(data, at)
	count, at := varint(data, at)
	headers := at
	for ; count > 0 && at != bad; count-- {
		var key []byte
		key, at = field(data, at)
		if key == nil {
			return errRecord
		}
		_, at = field(data, at)
	}
	if count < 0 || at != len(data) {
		return errRecord
	}
	r.tail, r.headers = data[tail:], data[headers:]
	return nil
}

// parsePlain is a quick way to decode the usual record, with its length: one that has
// no headers and only short numbers. It gives the record's size, or 0 for any other.
func (r *rawRecord) parsePlain(data []byte) (size int) {
	length, start := short(data, 0)
	if length <= 0 || length > len(data)-start {
		return 0
	}
	data = data[:start+length]
	timestampDelta, at := short(data, start+1)
	offsetDelta, tail := short(data, at)
	keyLength, key := short(data, tail)
	if key == bad {
		return 0
	}
	keyEnd := key + max(keyLength, 0)
	valueLength, value := short(data, keyEnd)
	last := len(data) - 1
	if valueLength < 0 || value != last-valueLength || data[last] != 0 {
		return 0
	}
	r.timestampDelta, r.offsetDelta = int64(timestampDelta), int64(offsetDelta)
	r.key, r.value, r.headers, r.tail = nil, data[value:last:last], data[len(data):], data[tail:]
	if keyLength >= 0 {
		r.key = data[key:keyEnd:keyEnd]
	}
	return len(data)
}

// maxShort is the greatest varint of two bytes.
const maxShort = 1<<13 - 1

// short is varint for numbers of up to two bytes, small enough to be inlined. It
// also fails on the last byte of data.
func short(data []byte, at int) (value, next int) {
	if at >= len(data)-1 {
		return 0, bad
	}
	u := int(data[at])
	if u >= 0x80 {
		at++
		u += int(data[at])<<7 - 0x80
		if u >= 1<<14 {
			return 0, bad
		}
	}
	return u>>1 ^ -(u & 1), at + 1
}

// bad is the position after a failed read. Every read from it fails too, so a
// run of reads needs one check, at its end.
const bad = math.MaxInt

func varint(data []byte, at int) (value int64, next int) {
	if at >= len(data) {
		return 0, bad
	}
	u := uint64(data[at])
	switch {
	case u < 0x80:
		next = at + 1
	case at+1 < len(data) && data[at+1] < 0x80:
		u, next = u&0x7f|uint64(data[at+1])<<7, at+2
	default:
		var n int
		u, n = binary.Uvarint(data[at:])
		if n <= 0 {
			return 0, bad
		}
		next = at + n
	}
	return int64(u>>1) ^ -int64(u&1), next
}

func field(data []byte, at int) (value []byte, next int) {
	length, at := varint(data, at)
	switch {
	case length < 0:
		return nil, at
	case at == bad || length > int64(len(data)-at):
		return nil, bad
	}
	next = at + int(length)
	return data[at:next:next], next
}

func appendField(dst, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(value))), value...)
}

func appendRecord(dst []byte, timestampDelta, offsetDelta int64, tail []byte) []byte {
	var space [1 + 2*binary.MaxVarintLen64]byte
	head := binary.AppendVarint(binary.AppendVarint(space[:1], timestampDelta), offsetDelta)
	dst = binary.AppendVarint(dst, int64(len(head)+len(tail)))
	return append(append(dst, head...), tail...)
}

// cursor walks the records of a batch, decompressing as it goes.
type cursor struct {
	// window holds the decoded bytes not yet consumed.
	window []byte
	// decompressor is nil for an uncompressed batch.
	decompressor *decompressor
	// maxRecord bounds the length of a record, unless it is 0.
	maxRecord int64
	// class is set for a client's batch. A large record in that is checked piece by piece, and never held whole.
	class *sizeClass
	// maxOutput bounds all that is decompressed, unless it is 0.
	maxOutput int
}

func (c *cursor) open(b Batch) (err error) {
	if b.Codec() == None {
		c.window = b[HeaderSize:]
		return nil
	}
	c.decompressor = decompressors.Get().(*decompressor)
	c.decompressor.class, c.decompressor.maxOutput = cmp.Or(c.class, storedBatch), c.maxOutput
	c.window, err = c.decompressor.open(b.Codec(), b[HeaderSize:])
	return err
}

func (c *cursor) close() {
	if c.decompressor != nil {
		c.decompressor.release()
	}
}

func (c *cursor) next(r *rawRecord) error {
	if c.maxRecord == 0 || c.maxRecord >= maxShort {
		if size := r.parsePlain(c.window); size > 0 {
			c.window = c.window[size:]
			return nil
		}
	}
	for {
		length, at := varint(c.window, 0)
		if length < 0 || at == bad && len(c.window) >= binary.MaxVarintLen64 {
			return errRecord
		}
		if c.maxRecord > 0 && length > c.maxRecord {
			return errLength
		}
		if at != bad && length <= int64(len(c.window)-at) {
			data := c.window[at : at+int(length)]
			c.window = c.window[at+int(length):]
			return r.parse(data)
		}
		if c.class != nil && at != bad && length > firstBuffer/2 {
			// Compaction and consumers will have to hold the record whole, so its size is still bounded.
			if length > maxDecompressedRecord-binary.MaxVarintLen64 {
				return errDecompressedSize
			}
			c.window = c.window[at:]
			return c.skim(r, length)
		}
		if more, err := c.fill(); err != nil {
			return err
		} else if !more {
			return errCount
		}
	}
}

// end checks that nothing follows the last record, and lets the codec check its trailer.
func (c *cursor) end() error {
	if len(c.window) == 0 {
		if _, err := c.fill(); err != nil {
			return err
		}
	}
	if len(c.window) > 0 {
		return errCount
	}
	return nil
}

func (c *cursor) fill() (more bool, err error) {
	if c.decompressor == nil {
		return false, nil
	}
	had := len(c.window)
	c.window, err = c.decompressor.fill(c.window)
	return len(c.window) > had, err
}

// copyTo writes all the bytes that the cursor has yet to consume.
func (c *cursor) copyTo(w io.Writer) (err error) {
	for more := true; more && err == nil; {
		if _, err = w.Write(c.window); err == nil {
			c.window = nil
			more, err = c.fill()
		}
	}
	return err
}
