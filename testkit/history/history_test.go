package history

import (
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// run is a history of one partition, one idempotent producer and one group.
type run struct {
	*History
	p        *Partition
	producer *Producer
	group    *Group
}

func newRun(settings Settings) *run {
	h := New()
	return &run{h, h.Partition("t-0", settings), h.Producer("p", Idempotent), h.Group("g", settings)}
}

// write sends a record and acknowledges it at offset.
func (r *run) write(key Key, offset int64) Record {
	v := r.producer.Send(r.p, key)
	r.Acknowledge(v, offset)
	return Record{offset, v}
}

func (r *run) erase(key Key, offset int64) Record {
	v := r.producer.SendTombstone(r.p, key)
	r.Acknowledge(v, offset)
	return Record{offset, v}
}

func (r *run) poll(isolation Isolation, records ...Record) {
	r.p.Reader("c", isolation, 0).Poll(records...)
}

func (r *run) final(records ...Record) { r.p.Final(records, End{}) }

var (
	safe      = Settings{MinISR: 2}
	compacted = Settings{MinISR: 2, Compacted: true}
)

var cases = []struct {
	name     string
	settings Settings
	play     func(r *run)
	want     []Kind
}{
	{"a clean run", safe, func(r *run) {
		a := r.write(0, 0)
		r.Healed()
		b := r.write(0, 1)
		r.poll(ReadCommitted, a, b)
		r.final(a, b)
	}, nil},
	{"an unanswered write may or may not land", safe, func(r *run) {
		r.producer.Send(r.p, 0)
		r.final(Record{0, r.producer.Send(r.p, 0)})
	}, nil},
	{"an acknowledged write is gone", safe, func(r *run) {
		a := r.write(0, 0)
		r.write(0, 1)
		r.final(a)
	}, []Kind{LostWrite}},
	{"an acks=1 write may be replaced", safe, func(r *run) {
		r.Acknowledge(r.Producer("q", BestEffort).Send(r.p, 0), 0)
		r.final(r.write(0, 0))
	}, nil},
	{"the log start passes a write unasked", safe, func(r *run) {
		r.write(0, 0)
		r.write(0, 1)
		r.p.Trim(1)
		r.p.Final(nil, End{LogStart: 2})
	}, []Kind{LostWrite}},
	{"retention takes a write", Settings{Retention: true}, func(r *run) {
		r.write(0, 0)
		r.p.Final(nil, End{LogStart: 1})
	}, nil},
	{"a deleted topic owes nothing", safe, func(r *run) {
		r.write(0, 0)
		r.p.Deleted()
	}, nil},
	{"a retry is appended twice", safe, func(r *run) {
		a := r.write(0, 1)
		r.final(Record{0, a.Value}, a)
	}, []Kind{RepeatedWrite}},
	{"a producer without sequences may repeat", safe, func(r *run) {
		v := r.Producer("q", AtLeastOnce).Send(r.p, 0)
		r.Acknowledge(v, 1)
		r.final(Record{0, v}, Record{1, v})
	}, nil},
	{"a retry may repeat a record that was deleted", safe, func(r *run) {
		a := r.write(0, 0)
		r.p.Trim(1)
		r.p.Final([]Record{{1, a.Value}}, End{LogStart: 1})
	}, nil},
	{"a later write overtakes", safe, func(r *run) {
		a, b := r.write(0, 1), r.write(0, 0)
		r.final(b, a)
	}, []Kind{ReorderedWrite}},
	{"the next sequence is refused", safe, func(r *run) {
		a := r.write(0, 0)
		r.OutOfSequence(r.producer.Send(r.p, 0), a.Value)
		r.final(a)
	}, []Kind{ForgottenProducer}},
	{"an offset is used twice", safe, func(r *run) {
		r.write(0, 0)
		r.final(r.write(0, 0))
	}, []Kind{OffsetConflict, LostWrite}},
	{"a value from nowhere", safe, func(r *run) { r.final(Record{0, 99}) }, []Kind{UnwrittenRead}},
	{"a value from another partition", safe, func(r *run) {
		other := r.Partition("t-1", safe)
		other.Deleted()
		r.final(Record{0, r.producer.Send(other, 0)})
	}, []Kind{UnwrittenRead}},
	{"a consumer sees what is then cut", safe, func(r *run) {
		r.poll(ReadUncommitted, Record{0, r.producer.Send(r.p, 0)})
		r.final()
	}, []Kind{UncommittedRead}},
	{"a refused write is in the log", safe, func(r *run) {
		v := r.producer.Send(r.p, 0)
		r.Refuse(v)
		r.final(Record{0, v})
	}, []Kind{UncommittedRead}},
	{"a poll skips a record", safe, func(r *run) {
		a, b, c := r.write(0, 0), r.write(0, 700), r.write(0, 1<<40)
		r.poll(ReadUncommitted, a, c)
		r.final(a, b, c)
	}, []Kind{SkippedPoll}},
	{"a poll goes back", safe, func(r *run) {
		a, b := r.write(0, 0), r.write(0, 1)
		r.poll(ReadUncommitted, a, b, b)
		r.final(a, b)
	}, []Kind{BackwardPoll}},

	{"a commit is forgotten", safe, func(r *run) {
		r.group.Commit(r.p, 5, nil).Acknowledge()
		r.group.Fetched(r.p, -1, r.Now())
		r.final()
	}, []Kind{LostCommit}},
	{"an older commit comes back", safe, func(r *run) {
		r.group.Commit(r.p, 5, nil).Acknowledge()
		r.group.Commit(r.p, 7, nil).Acknowledge()
		r.group.Fetched(r.p, 5, r.Now())
		r.final()
	}, []Kind{LostCommit}},
	{"unanswered and concurrent commits may win", safe, func(r *run) {
		r.group.Commit(r.p, 3, nil)
		five, seven := r.group.Commit(r.p, 5, nil), r.group.Commit(r.p, 7, nil)
		early := r.Now()
		five.Acknowledge()
		seven.Acknowledge()
		r.group.Fetched(r.p, -1, early)
		for _, offset := range []int64{3, 5, 7} {
			r.group.Fetched(r.p, offset, r.Now())
		}
		r.final()
	}, nil},
	{"a refused commit shows", safe, func(r *run) {
		r.group.Commit(r.p, 5, nil).Refuse()
		r.group.Fetched(r.p, 5, r.Now())
		r.final()
	}, []Kind{UncommittedRead}},
	{"two owners in a generation", safe, func(r *run) {
		r.group.Assigned("a", 1, r.p)
		r.group.Assigned("b", 2, r.p)
		r.group.Assigned("b", 2, r.p)
		r.group.Assigned("c", 2, r.p)
		r.final()
	}, []Kind{TwoOwners}},
	{"two live members hold a partition", safe, func(r *run) {
		r.group.Holds("a", r.p)
		r.group.Holds("b", r.p)
		r.group.Confirmed("a", r.Now())
		r.group.Confirmed("b", r.Now())
		r.final()
	}, []Kind{TwoOwners}},
	{"an expelled member has not heard yet", safe, func(r *run) {
		r.group.Holds("a", r.p)
		asked := r.Now()
		r.group.Holds("b", r.p)
		r.group.Confirmed("a", asked)
		r.group.Confirmed("b", r.Now())
		r.group.Holds("a")
		r.group.Confirmed("a", r.Now())
		r.final()
	}, nil},

	{"replicas differ below the high watermark", safe, func(r *run) {
		r.p.Compare(Replica{1, 0, 1, []Entry{{Offset: 0, Sum: 7}}}, Replica{2, 0, 1, []Entry{{Offset: 0, Sum: 8}}})
		r.final()
	}, []Kind{ReplicasDiffer}},
	{"a replica has a hole", safe, func(r *run) {
		r.p.Compare(Replica{1, 0, 2, []Entry{{Offset: 1, Sum: 7}}}, Replica{2, 0, 2, []Entry{{Offset: 0, Sum: 6}, {Offset: 1, Sum: 7}}})
		r.final()
	}, []Kind{ReplicasDiffer}},
	{"replicas may differ outside the committed range", safe, func(r *run) {
		r.p.Compare(Replica{1, 1, 2, []Entry{{Offset: 1, Sum: 7}, {Offset: 2, Sum: 1}}}, Replica{2, 0, 3, []Entry{{Offset: 0, Sum: 6}, {Offset: 1, Sum: 7}, {Offset: 2, Sum: 2}}})
		r.final()
	}, nil},
	{"nothing is written after healing", safe, func(r *run) {
		a := r.write(0, 0)
		r.Healed()
		r.final(a)
	}, []Kind{NoProgress}},
	{"a partition cannot be read", safe, func(*run) {}, []Kind{NoProgress}},
	{"a replica stays out", safe, func(r *run) { r.p.Final(nil, End{Replicas: 3, InSync: 2}) }, []Kind{ShortISR}},

	{"an aborted record is read", safe, func(r *run) {
		txn := r.producer.Begin()
		r.poll(ReadCommitted, r.write(0, 0))
		txn.Aborted()
		r.final()
	}, []Kind{AbortedRead}},
	{"an abandoned transaction is read", safe, func(r *run) {
		r.producer.Begin()
		r.final(r.write(0, 0))
	}, []Kind{AbortedRead}},
	{"an aborted offset is fetched", safe, func(r *run) {
		txn := r.producer.Begin()
		r.group.Commit(r.p, 4, txn)
		r.group.Fetched(r.p, 4, r.Now())
		txn.Aborted()
		r.final()
	}, []Kind{AbortedRead}},
	{"only read_uncommitted sees an aborted record", safe, func(r *run) {
		txn := r.producer.Begin()
		a := r.write(0, 0)
		txn.Aborted()
		txn = r.producer.Begin()
		b := r.write(0, 2)
		txn.Committing()
		txn.Committed()
		r.poll(ReadUncommitted, a, b)
		r.poll(ReadCommitted, b)
		r.final(b)
	}, nil},
	{"half of an unanswered commit shows", safe, func(r *run) {
		txn := r.producer.Begin()
		a := r.write(0, 0)
		r.write(0, 1)
		txn.Committing()
		r.final(a)
	}, []Kind{TornTransaction}},
	{"none of an unanswered commit shows", safe, func(r *run) {
		txn := r.producer.Begin()
		r.write(0, 0)
		txn.Committing()
		r.final()
	}, nil},
	{"a committed transaction loses its offsets", safe, func(r *run) {
		txn := r.producer.Begin()
		r.group.Commit(r.p, 4, txn)
		txn.Committing()
		txn.Committed()
		r.group.Fetched(r.p, -1, r.Now())
		r.final()
	}, []Kind{LostCommit}},
	{"an unanswered commit shows its records without its offsets", safe, func(r *run) {
		txn := r.producer.Begin()
		a := r.write(0, 0)
		r.group.Commit(r.p, 4, txn)
		txn.Committing()
		r.final(a)
		r.group.Fetched(r.p, -1, r.Now())
	}, []Kind{LostCommit}},
	{"an unanswered commit shows its offsets without its records", safe, func(r *run) {
		txn := r.producer.Begin()
		r.write(0, 0)
		r.group.Commit(r.p, 4, txn)
		txn.Committing()
		r.group.Fetched(r.p, 4, r.Now())
		r.final()
	}, []Kind{TornTransaction}},
	{"a transaction never ends", safe, func(r *run) {
		r.write(0, 5)
		r.p.Final(nil, End{LastStable: 3, HighWatermark: 9})
	}, []Kind{StuckLastStable}},

	{"one replica has missed a deletion", compacted, func(r *run) {
		r.p.Compare(Replica{Node: 1, HighWatermark: 2, Entries: []Entry{{Offset: 0, Key: 7, Lasting: true}}}, Replica{Node: 2, HighWatermark: 2})
		r.final()
	}, []Kind{ReplicasDiffer}},
	{"one replica has yet to compact a deletion", compacted, func(r *run) {
		r.p.Compare(Replica{Node: 1, HighWatermark: 2, Entries: []Entry{{Offset: 0, Key: 7, Lasting: true}, {Offset: 1, Key: 7}}}, Replica{Node: 2, HighWatermark: 2})
		r.final()
	}, nil},
	{"compaction keeps each key's last value", compacted, func(r *run) {
		r.write(1, 0)
		r.write(2, 1)
		r.erase(2, 2)
		last := r.write(1, 3)
		r.poll(ReadCommitted, last)
		r.final(last)
	}, nil},
	{"compaction takes a key's last value", compacted, func(r *run) {
		old := r.write(1, 0)
		r.write(1, 1)
		r.final(old)
	}, []Kind{LiveKeyLost}},
	{"an aborted record supersedes a live one", compacted, func(r *run) {
		r.write(1, 0)
		txn := r.producer.Begin()
		r.write(1, 1)
		txn.Aborted()
		r.final()
	}, []Kind{LiveKeyLost}},
	{"an unanswered tombstone may have landed", compacted, func(r *run) {
		r.write(1, 0)
		r.producer.SendTombstone(r.p, 1)
		r.final()
	}, nil},
	{"so may any write to a topic that is gone", compacted, func(r *run) {
		r.write(1, 0)
		r.producer.Send(r.p, 1)
		r.poll(ReadCommitted, r.write(2, 2))
		r.p.Deleted()
	}, nil},
	{"a tombstone goes before its victim", compacted, func(r *run) {
		old := r.write(1, 0)
		r.erase(1, 1)
		r.final(old)
	}, []Kind{DeletedKeyBack}},

	{"one loss is within a minimum ISR of two", safe, func(r *run) {
		r.write(0, 0)
		r.Lose(1, DiskLoss)
		r.Recovered(1)
		r.Lose(2, PowerLoss)
		r.final()
	}, []Kind{LostWrite}},
	{"two at once are not", safe, func(r *run) {
		r.write(0, 0)
		r.Lose(1, DiskLoss)
		r.Lose(2, PowerLoss)
		r.final(r.write(0, 0))
	}, nil},
	{"a loss past the promise may revive an aborted offset", safe, func(r *run) {
		txn := r.producer.Begin()
		r.group.Commit(r.p, 4, txn)
		txn.Aborted()
		r.Lose(1, PowerLoss)
		r.Lose(2, PowerLoss)
		r.Recovered(1)
		r.Recovered(2)
		r.group.Fetched(r.p, 4, r.Now())
		r.final()
	}, nil},
	{"a loss within it may not", safe, func(r *run) {
		txn := r.producer.Begin()
		r.group.Commit(r.p, 4, txn)
		txn.Aborted()
		r.Lose(1, PowerLoss)
		r.Recovered(1)
		r.group.Fetched(r.p, 4, r.Now())
		r.final()
	}, []Kind{UncommittedRead}},
	{"the promise holds again after recovery", Settings{MinISR: 1}, func(r *run) {
		r.write(0, 0)
		r.Lose(1, PowerLoss)
		r.Recovered(1)
		r.write(0, 1)
		r.final()
	}, []Kind{LostWrite}},
	{"flushed writes survive any power cut", Settings{MinISR: 1, FlushEveryWrite: true}, func(r *run) {
		r.write(0, 0)
		r.Lose(1, PowerLoss)
		r.final()
	}, []Kind{LostWrite}},
	{"unclean election promises no durability", Settings{MinISR: 2, UncleanElection: true}, func(r *run) {
		r.write(0, 0)
		r.final(Record{0, 99})
	}, []Kind{UnwrittenRead}},
}

func TestCheck(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			r := newRun(c.settings)
			c.play(r)
			report := r.Check()
			var got []Kind
			for _, a := range report.Anomalies {
				got = append(got, a.Kind)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("found %q, want %q\n%v", got, c.want, report.Err())
			}
		})
	}
}

func TestAConflictShowsAtOnceAndTheReportIsBounded(t *testing.T) {
	r := newRun(safe)
	r.write(0, 0)
	if r.Failed() {
		t.Fatal("failed after one write")
	}
	for range 150 {
		r.write(0, 0)
	}
	err := r.Found().Err()
	if !r.Failed() || !strings.HasPrefix(err.Error(), "two values at one offset: t-0: offset 0 held value 1, and then 2\n") ||
		!strings.HasSuffix(err.Error(), "\nand 50 more") {
		t.Fatalf("got %v", err)
	}
}

func TestManyRecordsFromManyGoroutines(t *testing.T) {
	const writers, each = 4, 50_000
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, h := heap(), New()
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			p, producer := h.Partition("t", safe), h.Producer("p", Idempotent)
			reader, log := p.Reader("c", ReadCommitted, 0), make([]Record, each)
			for i := range log {
				log[i] = Record{int64(i), producer.Send(p, 0)}
				h.Acknowledge(log[i].Value, log[i].Offset)
				reader.Poll(log[i])
			}
			p.Final(log, End{})
		})
	}
	wg.Wait()
	if size := (heap() - before) / (writers * each); size >= 50 {
		t.Errorf("a record costs %d bytes", size)
	}
	if report := h.Check(); report.Err() != nil || report.Acknowledged != writers*each || report.Polled != writers*each {
		t.Errorf("got %+v", report)
	}
}
