package storage

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/messages/batch"
)

// AppendReplicated adds a leader's batches as they are, and ignores a partial one
// at the end. fetchEpoch is the leader epoch of the fetch that got them. If any
// batch fails a check, the error matches [ErrRefused] and none is stored. After
// any other error, some may be.
func (l *Log) AppendReplicated(data []byte, fetchEpoch int32, leaderHighWatermark, now int64) error {
	if err := l.usable(); err != nil {
		return err
	}
	data, gaps, err := l.checkReplicated(data, fetchEpoch, leaderHighWatermark)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if gaps && !l.gapsFlagged {
		if err := l.create(gapsFlag); err != nil {
			return err
		}
		l.gapsFlagged = true
	}
	for len(data) > 0 {
		for len(data) > 0 {
			b := batch.Batch(data[:batch.Batch(data).Size()])
			if !l.maybeRoll(b, now) {
				break
			}
			l.staging.add(b)
			data = data[len(b):]
		}
		if err := l.writeStaged(now); err != nil {
			return err
		}
	}
	return nil
}

// checkReplicated returns the whole batches in data, and whether they skip offsets.
func (l *Log) checkReplicated(data []byte, fetchEpoch int32, leaderHighWatermark int64) (whole []byte, gaps bool, err error) {
	next, epoch, rest := l.end(), l.lastEpoch(), data
	for {
		// A log that was reset to the leader's start may begin inside a batch.
		first := l.size == 0 && len(rest) == len(data)
		var b batch.Batch
		b, rest, err = batch.Split(rest)
		if errors.Is(err, batch.ErrTruncated) {
			return data[:len(data)-len(rest)], gaps, nil
		}
		if err == nil {
			err = b.Verify()
		}
		// Only compaction makes gaps, and only in what is committed. The topic's
		// present policy cannot tell, since it may have been compacted once.
		switch base := b.BaseOffset; {
		case err != nil:
			return nil, false, fmt.Errorf("at offset %d: %w", next, err)
		case b.NextOffset() <= next, base() < 0, base() < next && !first, base() > next && b.LastOffset() >= leaderHighWatermark && !l.config.Compact:
			return nil, false, fmt.Errorf("a batch has offset %d where %d is due", base(), next)
		case b.LeaderEpoch() < epoch || b.LeaderEpoch() > fetchEpoch:
			return nil, false, fmt.Errorf("the batch at offset %d has leader epoch %d, outside %d to %d", base(), b.LeaderEpoch(), epoch, fetchEpoch)
		}
		gaps = gaps || b.BaseOffset() != next
		next, epoch = b.NextOffset(), b.LeaderEpoch()
	}
}
