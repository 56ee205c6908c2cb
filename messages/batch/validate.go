package batch

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Rules are a topic's demands on a client's batch. The zero value demands only
// that the batch is well formed.
type Rules struct {
	// MaxBytes is max.message.bytes, or 0 for no limit.
	MaxBytes int
	// MaxDecompressedBytes is max.decompressed.message.bytes, which bounds each
	// record of a compressed batch. With 0, only this package's 64 MiB does.
	MaxDecompressedBytes int
	// MaxDecompressedBatch is max.decompressed.batch.bytes. With 0, the bound is 512 MiB.
	MaxDecompressedBatch int
	// RequireKeys is for compacted topics.
	RequireKeys bool
	// LogAppendTime says that the broker will override the client's timestamps.
	LogAppendTime bool
	// CheckTimestamps refuses a record more than BeforeMaxMs before Now, or more
	// than AfterMaxMs after it.
	CheckTimestamps              bool
	Now, BeforeMaxMs, AfterMaxMs int64
	// RefuseZstd is for Produce requests older than version 7.
	RefuseZstd bool
	// Recompress converts a batch that does not use Codec.
	Recompress bool
	Codec      Codec
	// Limiter makes concurrent calls take turns at decompressing. With nil, a call never waits.
	Limiter *DecompressLimiter
	// Pending is run before any wait for the Limiter. It may be nil.
	Pending Runner
}

// Runner is work that the caller has put off, and that must not be held up by a wait.
type Runner interface{ Run() }

// Error says why a batch is refused.
type Error struct {
	// Code is Kafka's error code.
	Code    int16
	Message string
	// Record is the index of the record at fault, or -1.
	Record int32
	// Limit is the setting that the batch is too large for, if any.
	Limit string
}

func (e *Error) Error() string { return e.Message }

func (e *Error) over(limit string) *Error {
	e.Limit = limit
	return e
}

func refuse(code *kerr.Error, record int32, format string, args ...any) *Error {
	return &Error{Code: code.Code, Record: record, Message: fmt.Sprintf(format, args...)}
}

// Validate checks all that a client sent for one partition. It returns data
// itself, with max timestamp and timestamp type corrected in place, unless the rules
// ask for another codec. It allocates nothing for a good batch that is not compressed.
// One that is compressed may wait for the limiter.
func Validate(data []byte, rules Rules) (Batch, *Error) {
	b, refusal := validateFrame(data, &rules)
	if refusal == nil {
		refusal = validateHeader(b, &rules)
	}
	if refusal == nil {
		refusal = validateRecords(b, &rules)
	}
	if refusal != nil {
		return nil, refusal
	}
	if !rules.Recompress || rules.Codec == b.Codec() {
		return b, nil
	}
	var converted Batch
	err := rules.Limiter.run(rules.Pending, func(class *sizeClass) (err error) {
		converted, err = b.recompress(rules.Codec, rules.MaxBytes, class)
		return err
	})
	if err != nil {
		return nil, unreadable(err)
	}
	return converted, nil
}

func validateFrame(data []byte, rules *Rules) (Batch, *Error) {
	if len(data) > magicAt && data[magicAt] < magic {
		return nil, refuse(kerr.InvalidRecord, -1, "the batch has magic %d, and only magic 2 is accepted", data[magicAt])
	}
	b, rest, err := Split(data)
	switch {
	case errors.Is(err, ErrTruncated):
		return nil, refuse(kerr.InvalidRecord, -1, "the request holds no whole batch for the partition")
	case err != nil && data[magicAt] == magic && Batch(data).int32(lastDeltaAt) < 0:
		return nil, refuse(kerr.InvalidRecord, -1, "the batch has a negative last offset delta")
	case err != nil:
		return nil, refuse(kerr.CorruptMessage, -1, "%v", err)
	case len(rest) > 0:
		return nil, refuse(kerr.InvalidRecord, -1, "a request may hold only one batch for each partition")
	case rules.MaxBytes > 0 && len(b) > rules.MaxBytes:
		return nil, refuse(kerr.MessageTooLarge, -1, "the batch has %d bytes, and max.message.bytes is %d", len(b), rules.MaxBytes).over("max.message.bytes")
	case b.Verify() != nil:
		return nil, refuse(kerr.CorruptMessage, -1, "%v", ErrChecksum)
	}
	return b, nil
}

func validateHeader(b Batch, rules *Rules) *Error {
	switch span := b.LastOffset() - b.BaseOffset() + 1; {
	case b.Codec() > Zstd || b.Codec() == Zstd && rules.RefuseZstd:
		return refuse(kerr.UnsupportedCompressionType, -1, "this request cannot use %v", b.Codec())
	case b.BaseOffset() != 0:
		return refuse(kerr.InvalidRecord, -1, "the batch's base offset is %d, and must be 0", b.BaseOffset())
	case int64(b.Count()) != span:
		return refuse(kerr.InvalidRecord, -1, "the batch claims %d records but spans %d offsets", b.Count(), span)
	case b.flags()&(controlBit|deleteHorizonBit) != 0:
		return refuse(kerr.InvalidRecord, -1, "only a broker may write a control batch or set a delete horizon")
	case b.ProducerID() >= 0 && (b.BaseSequence() < 0 || b.ProducerEpoch() < 0):
		return refuse(kerr.InvalidRecord, -1, "the batch has a producer ID but no epoch or no sequence")
	case b.ProducerID() < 0 && b.IsTransactional():
		return refuse(kerr.InvalidRecord, -1, "the batch is transactional but has no producer ID")
	case b.IsLogAppendTime() && rules.LogAppendTime:
		return refuse(kerr.InvalidTimestamp, -1, "only a broker may set the timestamp type to LogAppendTime")
	}
	return nil
}

func validateRecords(b Batch, rules *Rules) *Error {
	var err error
	if b.Codec() == None {
		err = walkRecords(b, rules, &cursor{})
	} else {
		err = rules.Limiter.run(rules.Pending, func(class *sizeClass) error {
			return walkRecords(b, rules, &cursor{class: class, maxRecord: int64(rules.MaxDecompressedBytes), maxOutput: rules.MaxDecompressedBatch})
		})
	}
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return unreadable(err)
}

func walkRecords(b Batch, rules *Rules, c *cursor) error {
	defer c.close()
	if err := c.open(b); err != nil {
		return err
	}
	var raw rawRecord
	base, greatest := b.int64(baseTimestampAt), NoTimestamp
	checkTime := rules.CheckTimestamps && !rules.LogAppendTime
	for i := range b.Count() {
		if err := c.next(&raw); err != nil {
			return err
		}
		timestamp := base + raw.timestampDelta
		switch {
		case raw.offsetDelta != int64(i):
			return refuse(kerr.InvalidRecord, i, "record %d has offset delta %d", i, raw.offsetDelta)
		case raw.key == nil && rules.RequireKeys:
			return refuse(kerr.InvalidRecord, i, "record %d has no key, and the topic is compacted", i)
		case checkTime && !rules.allowsTime(timestamp):
			return refuse(kerr.InvalidTimestamp, i, "record %d has timestamp %d, and the topic accepts from %d ms before to %d ms after %d",
				i, timestamp, rules.BeforeMaxMs, rules.AfterMaxMs, rules.Now)
		}
		greatest = max(greatest, timestamp)
	}
	if err := c.end(); err != nil {
		return err
	}
	if greatest != b.MaxTimestamp() || b.IsLogAppendTime() {
		b[attributesAt+1] &^= logAppendTimeBit
		be.PutUint64(b[maxTimestampAt:], uint64(greatest))
		b.seal()
	}
	return nil
}

// allowsTime compares the differences as unsigned numbers, so that they cannot overflow.
func (r *Rules) allowsTime(timestamp int64) bool {
	if timestamp > r.Now {
		return uint64(timestamp-r.Now) <= uint64(r.AfterMaxMs)
	}
	return timestamp == NoTimestamp || uint64(r.Now-timestamp) <= uint64(r.BeforeMaxMs)
}

func unreadable(err error) *Error {
	tooLarge := refuse(kerr.MessageTooLarge, -1, "the batch is too large: %v", err)
	invalid := refuse(kerr.InvalidRecord, -1, "the batch's records cannot be read: %v", err)
	switch {
	case errors.Is(err, errDecompressedSize), errors.Is(err, errBatchSize):
		return tooLarge.over("max.decompressed.batch.bytes")
	case errors.Is(err, errConvertedSize):
		return tooLarge.over("max.message.bytes")
	case errors.Is(err, errLength):
		return invalid.over("max.decompressed.message.bytes")
	}
	return invalid
}

// Sound returns the batches at the start of a fetch's answer that a reader at an offset may
// use. If the answer has data and none of it can be used, the error says why. A fault
// after sound batches is not reported, since the next fetch meets it again.
//
// No CRC covers a batch's offset or length. Sound takes care not to mistake a wrong offset for a gap
// that compaction has left, or a wrong length for a last batch that the size limit has cut short.
func Sound(data []byte, offset, highWatermark int64) ([]byte, error) {
	// lastGap is the position of the last accepted batch, if a gap came before it. If the next batch
	// overlaps that one, the wrong offset is more likely in the batch after the gap, so we drop it too.
	size, lastGap, next := 0, -1, offset
	var fault error
	for size < len(data) && fault == nil {
		b, _, err := Split(data[size:])
		switch {
		case err != nil:
			fault = err
		case b.Verify() != nil:
			fault = fmt.Errorf("offsets %d to %d: %w", b.BaseOffset(), b.LastOffset(), ErrChecksum)
		case b.NextOffset() <= next || b.BaseOffset() < 0 || b.BaseOffset() < next && size > 0:
			fault = fmt.Errorf("%w: it has offset %d where %d is due", errOrder, b.BaseOffset(), next)
			if lastGap >= 0 {
				size = lastGap
			}
		// Kafka may send batches beyond the high watermark that it states, but none that is old enough to follow a gap.
		case b.BaseOffset() > next && b.NextOffset() > highWatermark:
			fault = fmt.Errorf("%w: it has offset %d where %d is due, and the log ends at %d", errOrder, b.BaseOffset(), next, highWatermark)
		default:
			lastGap = -1
			if b.BaseOffset() > next {
				lastGap = size
			}
			size, next = size+len(b), b.NextOffset()
		}
	}
	if size > 0 {
		return data[:size], nil
	}
	return nil, fault
}

var errOrder = errors.New("a batch is out of order")
