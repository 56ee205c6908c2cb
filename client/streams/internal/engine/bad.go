package engine

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/client/internal/deadletter"
)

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

// Reject handles a record that an operator failed on. If no input record caused it, encode supplies its
// bytes.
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

// reject returns an error if the record is to stop the application.
func (t *Task) reject(r *Record, reason error) error {
	switch {
	case t.DeadLetterTopic != "":
		// The dead letter is stamped with the current time. With the record's own, retention might delete it at once.
		headers := deadletter.Headers(r.Headers, r.Topic, t.Partition, r.Offset, r.Timestamp, t.Name, reason)
		t.Emit(t.DeadLetterTopic, r.Key, r.Value, t.Now().UnixMilli(), headers)
	case t.SkipBadRecords:
		t.Logger.Warn("a bad record is skipped", "topic", r.Topic, "partition", t.Partition, "offset", r.Offset, "error", reason)
	default:
		return &BadRecord{r.Topic, t.Partition, r.Offset, reason}
	}
	t.Counts.Bad++
	return nil
}
