package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// Checkpoint says how much of its changelog a KV holds.
type Checkpoint struct {
	// TopicID tells the changelog from an earlier one of the same name.
	TopicID [16]byte
	// Offset is the first that may be missing.
	Offset int64
	// Time is when the KV was last known to have applied every deletion.
	Time time.Time
}

const checkpointSize = 32

func (c Checkpoint) change() Change {
	value := binary.BigEndian.AppendUint64(c.TopicID[:], uint64(c.Offset))
	return Change{checkpointKey, binary.BigEndian.AppendUint64(value, uint64(c.Time.UnixMilli()))}
}

// Changelog describes one partition of a changelog topic, at one moment.
type Changelog struct {
	TopicID    [16]byte
	Start, End int64
	// DeleteRetention is how long compaction keeps a tombstone.
	DeleteRetention time.Duration
}

// Resume returns the checkpoint from which to restore a KV. It clears the KV if replaying from its own
// checkpoint might not reproduce the changelog's state.
func Resume(kv KV, log Changelog, now time.Time) (Checkpoint, error) {
	value, err := kv.Get(checkpointKey)
	if err != nil {
		return Checkpoint{}, err
	}
	if len(value) == checkpointSize {
		c := Checkpoint{[16]byte(value), int64(binary.BigEndian.Uint64(value[16:])), time.UnixMilli(int64(binary.BigEndian.Uint64(value[24:])))}
		// Half of the retention is left for the restore itself, and for clocks that disagree.
		recent := c.Offset == log.End || now.Sub(c.Time) < log.DeleteRetention/2
		if c.TopicID == log.TopicID && log.Start <= c.Offset && c.Offset <= log.End && recent {
			return c, nil
		}
	}
	if value != nil {
		err = kv.Clear()
	}
	return Checkpoint{log.TopicID, log.Start, now}, err
}

// Replay gathers changelog records, to be put on a KV.
type Replay struct{ changes []Change }

// Add takes a record, whose value must not change before Apply.
func (r *Replay) Add(key, value []byte) error {
	if value != nil {
		if len(value) > 0 && value[0] > version {
			return fmt.Errorf("the record has format %d, which needs a newer release of this library", value[0])
		}
		if len(value) == 0 || value[0] != version {
			return errNotChangelog
		}
		value = value[1:]
	}
	entry := string(key)
	if !wellFormed(entry, value) {
		return errNotChangelog
	}
	r.changes = append(r.changes, Change{entry, value})
	if timed(entry) {
		r.changes = append(r.changes, Change{indexOf(entry), value[:0]})
	}
	return nil
}

var errNotChangelog = errors.New("the record is no entry of a store: another program has written to the changelog")

// Apply puts what was added on a KV, which then stands at checkpoint.
func (r *Replay) Apply(kv KV, checkpoint Checkpoint) error {
	err := kv.Apply(append(r.changes, checkpoint.change()))
	r.changes = nil
	return err
}

// Changed reports whether the store has anything to commit.
func (s *Store) Changed() bool { return len(s.dirty) > 0 || s.Marks != s.committedMarks }

// Log calls write with each changelog record of a commit. write must not keep the bytes.
//
// Without a transaction, a crash may leave only the first records written, and the input is then read again.
// So the marks follow the values: otherwise the restored stream time could make unstored input late.
// Deletions come last, or a session could be deleted before the merged one is stored.
func (s *Store) Log(write func(key, value []byte) error) (err error) {
	var key, value []byte
	log := func(c Change) {
		key = append(key[:0], c.Key...)
		switch {
		case err != nil || c.Key[0] == indexPrefix[0]:
		case c.Value == nil:
			err = write(key, nil)
		default:
			value = append(append(value[:0], version), c.Value...)
			err = write(key, value)
		}
	}
	for _, e := range s.dirty {
		if e.value != nil {
			log(Change{e.key, e.value})
		}
	}
	if s.Marks != s.committedMarks {
		log(s.Marks.change())
	}
	for _, e := range s.dirty {
		if e.value == nil && e.committed {
			log(Change{Key: e.key})
		}
	}
	return err
}

func (m Marks) change() Change {
	var value []byte
	for _, mark := range m {
		value = binary.BigEndian.AppendUint64(value, uint64(mark))
	}
	return Change{marksKey, value}
}

// Commit moves the changes to the KV, once the records from Log have been committed.
func (s *Store) Commit(checkpoint Checkpoint) error {
	changes := make([]Change, 0, len(s.dirty)+2)
	for _, e := range s.dirty {
		if e.value != nil || e.committed {
			changes = append(changes, Change{e.key, e.value})
		}
	}
	if err := s.kv.Apply(append(changes, s.Marks.change(), checkpoint.change())); err != nil {
		return fmt.Errorf("writing store %q: %w", s.name, err)
	}
	for _, e := range s.dirty {
		e.dirty, e.committed = false, e.value != nil
		// Neither a deleted entry nor the index is likely to be asked for by key.
		s.cache.dirty -= e.size()
		if e.value == nil || e.key[0] == indexPrefix[0] {
			delete(s.entries, e.key)
			s.cache.total -= e.size()
		}
	}
	s.ordered.Clear(false)
	s.dirty, s.committedMarks = nil, s.Marks
	return nil
}
