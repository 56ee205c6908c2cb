package storage_test

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
)

// model is every batch ever appended and not cut. All else is worked out from
// it afresh, in the plainest way.
type model struct {
	base    int64
	batches []batch.Batch
}

func (m model) end() int64 {
	if len(m.batches) == 0 {
		return m.base
	}
	return m.batches[len(m.batches)-1].NextOffset()
}

func (m model) below(offset int64) model {
	return model{m.base, slices.DeleteFunc(slices.Clone(m.batches), func(b batch.Batch) bool { return b.LastOffset() >= offset })}
}

func (m model) from(offset int64) []batch.Batch {
	return slices.DeleteFunc(slices.Clone(m.batches), func(b batch.Batch) bool { return b.LastOffset() < offset })
}

type transaction struct {
	producer      int64
	first, marker int64
	aborted       bool
}

// transactions lists all by first offset. An open one's marker is at noLimit.
func (m model) transactions() (all []transaction) {
	for _, b := range m.batches {
		open := slices.IndexFunc(all, func(t transaction) bool { return t.producer == b.ProducerID() && t.marker == noLimit })
		if marker, ok := b.Marker(); ok && open >= 0 {
			all[open].marker, all[open].aborted = b.BaseOffset(), !marker.Commit
		} else if !ok && b.IsTransactional() && open < 0 {
			all = append(all, transaction{producer: b.ProducerID(), first: b.BaseOffset(), marker: noLimit})
		}
	}
	return all
}

// sent gives a producer's epoch, and its last five batches in that epoch.
func (m model) sent(producer int64) (epoch int16, last []batch.Batch) {
	for _, b := range m.batches {
		if b.ProducerID() != producer {
			continue
		}
		if b.ProducerEpoch() != epoch {
			epoch, last = b.ProducerEpoch(), nil
		}
		if !b.IsControl() {
			last = append(last, b)
		}
	}
	return epoch, last[max(len(last)-5, 0):]
}

func isAborted(transactions []transaction, b batch.Batch) bool {
	return slices.ContainsFunc(transactions, func(t transaction) bool {
		return t.aborted && t.producer == b.ProducerID() && t.first <= b.BaseOffset() && b.BaseOffset() < t.marker
	})
}

// holds reports whether the log's batches could be the model's, compaction aside.
func (r *rig) holds(m model) bool {
	if r.StartOffset() < m.base || m.below(r.EndOffset()).end() != r.EndOffset() {
		return false
	}
	want, got := m.below(r.EndOffset()).from(r.StartOffset()), r.batches()
	if !r.config.Compact {
		return bytes.Equal(join(got), join(want))
	}
	for _, b := range got {
		i := slices.IndexFunc(want, func(w batch.Batch) bool { return w.BaseOffset() == b.BaseOffset() })
		if i < 0 || want[i].LastOffset() != b.LastOffset() || want[i].LeaderEpoch() != b.LeaderEpoch() ||
			want[i].ProducerID() != b.ProducerID() || want[i].BaseSequence() != b.BaseSequence() {
			return false
		}
		if bytes.Equal(b, want[i]) {
			continue
		}
		for _, record := range r.records(b) {
			if !reflect.DeepEqual(record, r.records(want[i])[record.Offset-b.BaseOffset()]) {
				return false
			}
		}
	}
	return true
}

// readCommitted gives each key's last value as a read_committed consumer would see it.
func (r *rig) readCommitted() map[string]string {
	values, aborting := map[string]string{}, map[int64]bool{}
	aborted := r.Aborted(r.StartOffset(), r.LastStableOffset())
	for _, b := range r.batches() {
		for ; len(aborted) > 0 && aborted[0].FirstOffset <= b.LastOffset(); aborted = aborted[1:] {
			aborting[aborted[0].ProducerID] = true
		}
		if b.IsControl() {
			delete(aborting, b.ProducerID())
		} else if b.LastOffset() < r.LastStableOffset() && (!b.IsTransactional() || !aborting[b.ProducerID()]) {
			r.applyTo(values, b)
		}
	}
	return values
}

func (r *rig) applyTo(values map[string]string, b batch.Batch) {
	for _, record := range r.records(b) {
		values[string(record.Key)] = string(record.Value)
		if record.Value == nil {
			delete(values, string(record.Key))
		}
	}
}

// wantModel compares all that the log says of itself with the model.
func (r *rig) wantModel(m model) {
	r.t.Helper()
	start, end, hw := r.StartOffset(), r.EndOffset(), r.HighWatermark()
	if end != m.end() || start > hw || hw > end || !r.holds(m) {
		r.t.Fatalf("the log, from %d over %d to %d, differs from the model, which ends at %d", start, hw, end, m.end())
	}
	stable, transactions := hw, m.transactions()
	var aborted []messages.AbortedTransaction
	for _, t := range transactions {
		if t.marker >= hw {
			stable = min(stable, t.first)
		}
		if t.aborted && t.marker >= start && start < end {
			aborted = append(aborted, messages.AbortedTransaction{ProducerID: t.producer, FirstOffset: t.first})
		}
	}
	if got := r.LastStableOffset(); got != max(stable, start) {
		r.t.Fatalf("last stable offset %d, want %d", got, max(stable, start))
	}
	if got := r.Aborted(start, end); !r.config.Compact && !slices.Equal(got, aborted) {
		r.t.Fatalf("aborted %v, want %v", got, aborted)
	}
	values := map[string]string{}
	for _, b := range m.below(stable).from(start) {
		if !b.IsControl() && !isAborted(transactions, b) {
			r.applyTo(values, b)
		}
	}
	if got := r.readCommitted(); !reflect.DeepEqual(got, values) {
		r.t.Fatalf("a consumer ends up with %v, want %v", got, values)
	}
	visible := m.from(start)
	for i, b := range visible {
		want := messages.EpochEnd{Epoch: b.LeaderEpoch(), EndOffset: end}
		if i+1 < len(visible) {
			want.EndOffset = visible[i+1].BaseOffset()
		}
		if i+1 < len(visible) && visible[i+1].LeaderEpoch() == want.Epoch {
			continue
		}
		got := r.EpochEnd(want.Epoch)
		if b.NextOffset() <= got.EndOffset && got.EndOffset < want.EndOffset {
			want.EndOffset = got.EndOffset // An epoch may end anywhere in a gap.
		}
		if got != want || i+1 == len(visible) && r.LastEpoch() != want.Epoch {
			r.t.Fatalf("epoch end %v, want %v; last epoch %d", got, want, r.LastEpoch())
		}
	}
}

// wantRead checks one bounded read against the whole log.
func (r *rig) wantRead(offset, limit int64, maxBytes int, atLeastOne bool) {
	r.t.Helper()
	got, slice, err := r.read(offset, limit, maxBytes, atLeastOne)
	r.must(err)
	var want []byte
	all := model{batches: r.batches()}.below(limit).from(offset)
	for _, b := range all {
		if len(want)+len(b) > maxBytes && (len(want) > 0 || !atLeastOne) {
			break
		}
		want = append(want, b...)
		if slices.Contains(r.files(".log"), segmentPath(b.NextOffset(), ".log")) && len(want) == len(got) {
			break
		}
	}
	if !bytes.Equal(got, want) || len(got) < len(join(all)) && !slice.More {
		r.t.Fatalf("read of %d bytes from %d below %d gave %d bytes, want %d; more: %v", maxBytes, offset, limit, len(got), len(want), slice.More)
	}
}

// wantTimes checks the lookups by time against a scan.
func (r *rig) wantTimes(timestamp, limit int64) {
	r.t.Helper()
	none := storage.Found{Offset: -1, Timestamp: -1, LeaderEpoch: -1}
	first, greatest := none, none
	for _, b := range r.batches() {
		for _, record := range r.records(b) {
			found := storage.Found{Offset: record.Offset, Timestamp: record.Timestamp, LeaderEpoch: b.LeaderEpoch()}
			if record.Offset < r.StartOffset() || record.Offset >= limit {
				continue
			}
			if first == none && record.Timestamp >= timestamp {
				first = found
			}
			if record.Timestamp > greatest.Timestamp {
				greatest = found
			}
		}
	}
	gotFirst, firstErr := r.FindTime(timestamp, limit)
	gotGreatest, greatestErr := r.FindMaxTime(limit)
	r.must(cmp.Or(firstErr, greatestErr))
	if gotFirst != first || gotGreatest != greatest {
		r.t.Fatalf("below %d: at time %d found %v, want %v; greatest %v, want %v", limit, timestamp, gotFirst, first, gotGreatest, greatest)
	}
}
