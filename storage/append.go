package storage

import (
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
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
	batches [][]byte
	bytes   int64
	// producers holds the state that the staged batches lead to; slots indexes it by ID.
	producers []producer
	slots     map[int64]int
}

func (s *staging) add(b batch.Batch) {
	s.batches, s.bytes = append(s.batches, b), s.bytes+int64(len(b))
}

func (s *staging) producer(id int64, known *producers) *producer {
	slot, ok := s.slots[id]
	if !ok {
		if s.slots == nil {
			s.slots = map[int64]int{}
		}
		slot, s.producers = len(s.producers), append(s.producers, newProducer(id))
		s.slots[id] = slot
		if p := known.byID[id]; p != nil {
			s.producers[slot] = *p
		}
	}
	return &s.producers[slot]
}

func (s *staging) reset() {
	clear(s.batches)
	clear(s.slots)
	s.batches, s.bytes, s.producers = s.batches[:0], 0, s.producers[:0]
}

// Append adds batches as the leader of an epoch, with one write unless the
// segment rolls, and gives each entry its result. If it returns an error, the
// entries that it could not store have KAFKA_STORAGE_ERROR. The log may still
// work, as after a full disk: see [Log.Err].
func (l *Log) Append(entries []Entry, epoch int32, now int64) error {
	err := l.usable()
	if err == nil && epoch < l.lastEpoch() {
		err = fmt.Errorf("cannot append to %s in leader epoch %d after epoch %d", l.folder.dir, epoch, l.lastEpoch())
	}
	for err == nil && len(entries) > 0 {
		n := l.stage(entries, epoch, now)
		if err = l.write(l.staging.batches, now); err == nil {
			entries = entries[n:]
		}
		l.staging.reset()
	}
	for i := range entries {
		entries[i].refuse(kerr.KafkaStorageError.Code, "the broker cannot write to its disk")
	}
	return err
}

// stage decides on as many entries as fit the active segment, and counts them.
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
		if !l.makeRoom(b, now) {
			return i
		}
		if p != nil {
			p.apply(b, now)
		}
		l.staging.add(b)
		next = b.NextOffset()
	}
	return len(entries)
}

// admit answers an entry that is not to be stored. Otherwise it gives its producer, if any.
func (l *Log) admit(e *Entry) (p *producer, accepted bool) {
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
	p = l.staging.producer(b.ProducerID(), &l.producers)
	if sent := p.original(b, l.config.LogAppendTime); sent != nil && e.Origin == messages.FromClient {
		*e = Entry{Batch: b, Origin: e.Origin, BaseOffset: sent.BaseOffset, LastOffset: sent.LastOffset, LogAppendTime: -1, Duplicate: true}
		if l.config.LogAppendTime {
			e.LogAppendTime = sent.Timestamp
		}
		return nil, false
	}
	if p.Epoch < 0 && e.Origin == messages.FromClient && l.crowded() {
		e.refuse(TooManyProducers, fmt.Sprintf("the partition remembers %d producers, which is partition.max.producer.ids: reuse producers, or lower producer.id.expiration.ms",
			l.config.MaxProducers))
		return nil, false
	}
	if code, message := p.check(b, e.Origin); code != 0 {
		e.refuse(code, message)
		return nil, false
	}
	return p, true
}

// TooManyProducers is the code of an entry that is refused for [Config.MaxProducers].
var TooManyProducers = kerr.PolicyViolation.Code

// crowded reports whether the log has no room for another producer.
func (l *Log) crowded() bool {
	most, count := l.config.MaxProducers, len(l.producers.byID)
	if most == 0 || count+len(l.staging.producers) <= most {
		return false
	}
	for _, p := range l.staging.producers {
		if p.Epoch >= 0 && l.producers.byID[p.ID] == nil {
			count++
		}
	}
	return count >= most
}

// makeRoom rolls the segment if b needs a new one. It reports false if the staged
// batches have to be written first.
func (l *Log) makeRoom(b batch.Batch, now int64) bool {
	s, c := l.active(), &l.config
	full := s.Size+l.staging.bytes+int64(len(b)) > c.SegmentBytes || b.LastOffset()-s.Base > math.MaxInt32
	if s.Size > 0 && !full {
		age := c.SegmentMs
		if jitter := min(c.SegmentJitterMs, c.SegmentMs); jitter > 0 {
			age -= (l.folder.spread ^ s.Base) % jitter
		}
		full = now > after(s.FirstAppend, age) || s.FirstTimestamp >= 0 && b.MaxTimestamp() > after(s.FirstTimestamp, age) ||
			s.Indexes[offsetIndex].Size+offsetEntrySize > c.SegmentIndexBytes || s.Indexes[timeIndex].Size+timeEntrySize > max(c.SegmentIndexBytes, timeEntrySize)
	}
	if full && l.staging.bytes > 0 {
		return false
	}
	if full {
		l.roll(l.folder)
	}
	return true
}

// write stores batches at the end of the active segment, all or none.
func (l *Log) write(batches [][]byte, now int64) error {
	if len(batches) == 0 {
		return nil
	}
	s := l.active()
	var epochMark string
	if epoch := batch.Batch(batches[len(batches)-1]).LeaderEpoch(); epoch > l.lastEpoch() {
		epochMark = fileName(int64(epoch), epochSuffix)
		if err := l.create(epochMark); err != nil {
			return err
		}
	}
	mode := vfs.ReadWrite
	if s.Size == 0 {
		mode = vfs.Create
		if err := l.create(s.name(offsetsSuffix), s.name(timesSuffix)); err != nil {
			return err
		}
	}
	file, err := s.data.acquire(mode)
	if err != nil {
		return l.noticed(l.explainOpen(s, err))
	}
	defer s.data.release()
	if err := file.WriteVectorAt(batches, s.Size); err != nil {
		if undoErr := file.Truncate(s.Size); undoErr != nil {
			err = errors.Join(err, undoErr)
			l.fail(err)
		}
		l.owed.wrote(s.Base)
		return err
	}

	for _, b := range batches {
		l.apply(b, l.config.IndexIntervalBytes, now)
	}
	if epochMark != "" {
		l.owed.trash = append(l.owed.trash, epochMark)
	}
	l.owed.wrote(s.Base)
	l.demandFlush()
	// Entries that cannot be written stay in memory, and the checkpoint tries again.
	if err := s.spill(); err != nil {
		l.owed.checkpointNow()
	}
	return nil
}

func (l *Log) create(names ...string) error {
	l.owed.names = true
	for _, name := range names {
		if err := l.folder.touch(name); err != nil {
			return err
		}
	}
	return nil
}
