package engine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/troupe-mq/troupe/client"
)

// maxReason bounds the text of an error in a dead letter.
const maxReason = 1024

// BadRecord is the error of a record that has stopped the application.
type BadRecord struct {
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

func (e *BadRecord) Error() string {
	if e.Topic == "" {
		return fmt.Sprintf("a result in partition %d: %v", e.Partition, e.Err)
	}
	return fmt.Sprintf("%s-%d at offset %d: %v", e.Topic, e.Partition, e.Offset, e.Err)
}

func (e *BadRecord) Unwrap() error { return e.Err }

// Reject deals with a record that an operator could not handle. If it stems from no
// one input record, encode gives its bytes.
func (t *Task) Reject(reason error, timestamp int64, encode func() (key, value []byte, err error)) {
	record := t.current
	if record == nil {
		record = &Record{Offset: -1, Timestamp: timestamp}
		if t.DeadLetterTopic != "" {
			var err error
			if record.Key, record.Value, err = encode(); err != nil {
				t.Fail(&BadRecord{Partition: t.Partition, Offset: -1, Err: errors.Join(reason, fmt.Errorf("making its dead letter: %w", err))})
				return
			}
		}
	}
	if err := t.reject(record, reason); err != nil {
		t.Fail(err)
	}
}

// reject gives an error if the record is to stop the application.
func (t *Task) reject(r *Record, reason error) error {
	switch {
	case t.DeadLetterTopic != "":
		// These are the headers of the SDK's loops. The letter has the time of its
		// writing, or retention might remove it on arrival.
		t.Emit(t.DeadLetterTopic, r.Key, r.Value, t.Now().UnixMilli(), append(slices.Clip(r.Headers),
			client.Header{Key: "dead-letter.topic", Value: []byte(r.Topic)},
			client.Header{Key: "dead-letter.partition", Value: strconv.AppendInt(nil, int64(t.Partition), 10)},
			client.Header{Key: "dead-letter.offset", Value: strconv.AppendInt(nil, r.Offset, 10)},
			client.Header{Key: "dead-letter.timestamp", Value: strconv.AppendInt(nil, r.Timestamp, 10)},
			client.Header{Key: "dead-letter.group", Value: []byte(t.Name)},
			client.Header{Key: "dead-letter.error", Value: fmt.Appendf(nil, "%.*s", maxReason, reason.Error())},
		))
	case t.SkipBadRecords:
		t.Logger.Warn("a bad record is skipped", "topic", r.Topic, "partition", t.Partition, "offset", r.Offset, "error", reason)
	default:
		return &BadRecord{r.Topic, t.Partition, r.Offset, reason}
	}
	t.Counts.Bad++
	return nil
}
