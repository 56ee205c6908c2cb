package batch

import (
	"errors"
	"fmt"
)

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
