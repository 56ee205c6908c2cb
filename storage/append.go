package storage

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
)

// Entry is one batch for a leader to append, and what became of it.
type Entry struct {
	// Batch must be valid. Append patches it in place, and does not keep it.
	Batch  batch.Batch
	Origin messages.Origin

	Code    messages.Code
	Message string
	// The offsets are -1 with an error, and so is LogAppendTime unless the log stamps batches.
	BaseOffset, LastOffset, LogAppendTime int64
	// Duplicate says that the batch is a retry, and the offsets are the original's.
	Duplicate bool
}

func (e *Entry) refuse(code messages.Code, message string) {
	*e = Entry{Batch: e.Batch, Origin: e.Origin, Code: code, Message: message, BaseOffset: -1, LastOffset: -1, LogAppendTime: -1}
}

// staging holds the batches of one write. The log's state changes only once they
// are in the file, so a write that fails leaves nothing to undo.
type staging struct {
	batches   [][]byte
	bytes     int64
	producers producer.Staged
}

func (s *staging) add(b batch.Batch) {
	s.batches, s.bytes = append(s.batches, b), s.bytes+int64(len(b))
}

// writeStaged stores the staged batches, all or none, and empties the staging.
func (l *Log) writeStaged(now int64) error {
	s := &l.staging
	err := l.write(s.batches, now)
	clear(s.batches)
	s.batches, s.bytes = s.batches[:0], 0
	s.producers.Reset()
	return err
}

// Append adds batches as the leader of an epoch, with one write unless the
// segment rolls, and sets each entry's result. If it returns an error, the
// entries that it could not store have KAFKA_STORAGE_ERROR. The log may still
// work, as after a full disk: see [Log.Err].
func (l *Log) Append(entries []Entry, epoch int32, now int64) error {
	err := l.usable()
	if err == nil && epoch < l.LastEpoch() {
		err = fmt.Errorf("cannot append to %s in leader epoch %d after epoch %d", l.folder.Dir, epoch, l.LastEpoch())
	}
	for err == nil && len(entries) > 0 {
		n := l.stage(entries, epoch, now)
		if err = l.writeStaged(now); err == nil {
			entries = entries[n:]
		}
	}
	for i := range entries {
		entries[i].refuse(kerr.KafkaStorageError.Code, "the broker cannot write to its disk")
	}
	return err
}

// stage accepts or refuses as many entries as fit the active segment, and returns their number.
func (l *Log) stage(entries []Entry, epoch int32, now int64) int {
	next := l.end()
	for i := range entries {
		e := &entries[i]
		p, accepted := l.admit(e)
		if !accepted {
			continue
		}
		b := e.Batch
		b.SetBaseOffset(next)
		b.SetLeaderEpoch(epoch)
		*e = Entry{Batch: b, Origin: e.Origin, BaseOffset: next, LastOffset: b.LastOffset(), LogAppendTime: -1}
		if l.config.LogAppendTime {
			b.SetLogAppendTime(now)
			e.LogAppendTime = now
		}
		if !l.maybeRoll(b, now) {
			return i
		}
		if p != nil {
			p.Apply(b, now)
		}
		l.staging.add(b)
		next = b.NextOffset()
	}
	return len(entries)
}

// admit sets the result of an entry that is refused or a duplicate. For any other, it returns the staged state of its producer, if it has one.
func (l *Log) admit(e *Entry) (p *producer.State, accepted bool) {
	b, rest, err := batch.Split(e.Batch)
	switch {
	case err != nil || len(rest) > 0:
		e.refuse(kerr.CorruptMessage.Code, "the data is not one whole batch")
		return nil, false
	case int64(len(b)) > l.config.SegmentBytes:
		e.refuse(kerr.RecordListTooLarge.Code, fmt.Sprintf("the batch has %d bytes, and segment.bytes is %d", len(b), l.config.SegmentBytes))
		return nil, false
	case b.ProducerID() < 0:
		return nil, true
	}
	p = l.staging.producers.Get(b.ProducerID(), &l.producers)
	if sent := p.FindDuplicate(b, l.config.LogAppendTime); sent != nil && e.Origin == messages.FromClient {
		*e = Entry{Batch: b, Origin: e.Origin, BaseOffset: sent.BaseOffset, LastOffset: sent.LastOffset, LogAppendTime: -1, Duplicate: true}
		if l.config.LogAppendTime {
			e.LogAppendTime = sent.Timestamp
		}
		return nil, false
	}
	if p.Epoch < 0 && e.Origin == messages.FromClient && l.config.MaxProducers > 0 && l.staging.producers.AtLimit(l.config.MaxProducers, &l.producers) {
		e.refuse(TooManyProducers, fmt.Sprintf("the partition remembers %d producers, which is partition.max.producer.ids: reuse producers, or lower producer.id.expiration.ms",
			l.config.MaxProducers))
		return nil, false
	}
	if code, message := p.Check(b, e.Origin); code != 0 {
		e.refuse(code, message)
		return nil, false
	}
	return p, true
}

// TooManyProducers is the code of an entry that is refused for [Config.MaxProducers].
var TooManyProducers = kerr.PolicyViolation.Code

// maybeRoll rolls the segment if b needs a new one. It reports false if the staged
// batches have to be written first.
func (l *Log) maybeRoll(b batch.Batch, now int64) bool {
	s, c := l.active(), &l.config
	full := s.Size+l.staging.bytes+int64(len(b)) > c.SegmentBytes || b.LastOffset()-s.Base > math.MaxInt32
	if s.Size > 0 && !full {
		age := c.SegmentMs
		if jitter := min(c.SegmentJitterMs, c.SegmentMs); jitter > 0 {
			age -= (l.folder.Jitter ^ s.Base) % jitter
		}
		full = now > after(s.FirstAppend, age) || s.FirstTimestamp >= 0 && b.MaxTimestamp() > after(s.FirstTimestamp, age) ||
			s.IndexesFull(c.SegmentIndexBytes)
	}
	if full && l.staging.bytes > 0 {
		return false
	}
	if full {
		l.roll(l.folder.Folder)
	}
	return true
}

// write stores batches at the end of the active segment, all or none.
func (l *Log) write(batches [][]byte, now int64) error {
	switch {
	case len(batches) == 0:
		return nil
	case l.dirty.failedWrite != nil:
		return l.dirty.failedWrite
	case l.syncing != nil && l.syncing.dirty.failedWrite != nil:
		return l.syncing.dirty.failedWrite
	}
	s := l.active()
	var epochFlag string
	if epoch := batch.Batch(batches[len(batches)-1]).LeaderEpoch(); epoch > l.LastEpoch() {
		epochFlag = segment.FileName(int64(epoch), epochSuffix)
		if err := l.create(epochFlag); err != nil {
			return err
		}
	}
	if s.Size == 0 {
		if err := l.create(s.IndexName(segment.OffsetIndex), s.IndexName(segment.TimeIndex)); err != nil {
			return err
		}
	}
	h, err := s.Acquire()
	if err != nil {
		return l.stopIfDamaged(err)
	}
	defer h.Release()
	l.dirty.wrote(s.Base)
	if err := h.File.WriteVectorAt(batches, s.Size); err != nil {
		if undoErr := h.File.Truncate(s.Size); undoErr != nil {
			err = errors.Join(err, undoErr)
			l.fail(err)
		}
		l.dirty.failedWrite = err
		return err
	}

	for _, b := range batches {
		l.apply(b, l.config.IndexIntervalBytes, now)
	}
	if epochFlag != "" {
		l.dirty.obsolete = append(l.dirty.obsolete, epochFlag)
	}
	l.demandFlush()
	// Index entries that cannot be written stay in memory, and the checkpoint tries again.
	if err := s.Spill(); err != nil {
		l.dirty.checkpointNow()
	}
	return nil
}

func (l *Log) create(names ...string) error {
	l.dirty.names = true
	for _, name := range names {
		if err := l.folder.Touch(name); err != nil {
			return err
		}
	}
	return nil
}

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
	next, epoch, rest := l.end(), l.LastEpoch(), data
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
