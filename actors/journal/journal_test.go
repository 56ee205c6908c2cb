package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/actors/journal/journaltest"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// fixture is a journal whose machine notes all that happens to it. The machine
// writes a heartbeat's group as a record, and answers when that has finished.
type fixture struct {
	t       *testing.T
	kit     *actortest.Kit
	replica *journaltest.Replica
	ref     *stage.Ref
	env     journal.Env
	logs    bytes.Buffer
	events  []string
}

type machine struct {
	*fixture
	deadline time.Time
}

func (m *machine) Apply(e journal.Entry) error {
	switch {
	case string(e.Key) == "poison":
		return errors.New("cannot digest it")
	case e.Marker != nil:
		m.note("%d marker %v", e.Offset, *e.Marker)
	case e.Producer != nil:
		m.note("%d %s in %v", e.Offset, e.Key, *e.Producer)
	case e.Value == nil:
		m.note("%d %s deleted", e.Offset, e.Key)
	default:
		m.note("%d %s", e.Offset, e.Key)
	}
	return nil
}

func (m *machine) Handle(now journal.Now, message any) journal.Effects {
	var writes []*journal.Write
	answer := func(w *journal.Write, code messages.Code) {
		if call, ok := w.Purpose.(*coordination.Call); ok {
			call.Answer(code)
		}
	}
	switch v := message.(type) {
	case journal.Loaded:
		m.note("loaded")
	case journal.Tick:
		m.deadline = time.Time{}
		m.note("tick")
	case journal.Overdue:
		answer(v.Write, kerr.RequestTimedOut.Code)
	case journal.Finished:
		answer(v.Write, v.Code)
	case *coordination.Call:
		key := v.Request.(*kmsg.HeartbeatRequest).Group
		writes = append(writes, &journal.Write{Records: []journal.Record{{Key: []byte(key), Value: []byte{}}}, Purpose: v})
	case *journal.Write:
		writes = append(writes, v)
	case time.Duration:
		m.deadline = now.Clock.Add(v)
	case string:
		m.note("%s", v)
	}
	return journal.Effects{Writes: writes, Deadline: m.deadline}
}

func (*machine) Close() {}

func newFixture(t *testing.T, keys ...string) *fixture {
	f := &fixture{t: t, kit: actortest.New(t), replica: new(journaltest.Replica)}
	for _, key := range keys {
		f.add(key, []byte{})
	}
	t.Cleanup(func() {
		f.ref.Stop(nil)
		f.kit.Settle()
		if f.replica.Leases != 0 {
			t.Errorf("%d leases were not released", f.replica.Leases)
		}
	})
	return f
}

func (f *fixture) add(key string, value []byte) {
	var builder batch.Builder
	builder.Add(1, []byte(key), value)
	f.replica.Add(builder.Build())
}

func (f *fixture) start() {
	f.ref = stage.New(f.kit.Runtime(), slog.New(slog.NewTextHandler(&f.logs, nil))).Spawn("journal", func() stage.Actor {
		return journal.New(journal.Config{
			Placement: coordination.Placement{Replica: f.replica},
			New:       func(env journal.Env) journal.Machine { f.env = env; return &machine{fixture: f} },
			Limits:    func() journal.Limits { return journal.Limits{CommitTimeout: 5 * time.Second, MaxBatchBytes: 1000} },
			Loading:   func(kmsg.Request) messages.Code { return kerr.CoordinatorLoadInProgress.Code },
		})
	})
}

func (f *fixture) note(format string, args ...any) {
	f.events = append(f.events, fmt.Sprintf(format, args...))
}

func (f *fixture) write(key string) {
	f.ref.Send(&coordination.Call{Request: &kmsg.HeartbeatRequest{Group: key}, Refusal: kafkaapi.Refusal, Reply: func(r kmsg.Response) {
		if r == nil {
			f.note("%.5s: aborted", key)
		} else {
			f.note("%.5s: %s", key, messages.CodeName(r.(*kmsg.HeartbeatResponse).ErrorCode))
		}
	}})
}

// expect lets d pass, and checks what has happened since the last call.
func (f *fixture) expect(d time.Duration, want ...string) {
	f.t.Helper()
	f.kit.Settle()
	f.kit.Advance(d)
	if !slices.Equal(f.events, want) {
		f.t.Fatalf("got  %q\nwant %q\n%s", f.events, want, &f.logs)
	}
	f.events = nil
}

func TestWritesApplyTheSameLiveAndOnLoad(t *testing.T) {
	f := newFixture(t, "old")
	f.start()
	f.write("a")
	f.expect(0, "0 old", "loaded", "1 a", "a: NONE")
	producer := &journal.Producer{ID: 7, Epoch: 2}
	f.ref.Send(&journal.Write{Records: []journal.Record{{Key: []byte("b"), Value: []byte("x")}, {Key: []byte("old")}}})
	f.ref.Send(&journal.Write{Records: []journal.Record{{Key: []byte("c"), Value: []byte("x")}}, Producer: producer})
	f.ref.Send(&journal.Write{Marker: &batch.Marker{ProducerID: 7, ProducerEpoch: 2, Commit: true, CoordinatorEpoch: 3}})
	entries := []string{"2 b", "3 old deleted", "4 c in {7 2}", "5 marker {7 2 3 true}"}
	f.expect(0, entries...)

	f.ref.Stop(nil)
	f.start()
	f.expect(0, slices.Concat([]string{"0 old", "1 a"}, entries, []string{"loaded"})...)
}

func TestLongLogLoadsInStepsFromItsStart(t *testing.T) {
	f := newFixture(t)
	var want []string
	for i := range 40 {
		f.add("k", make([]byte, 50<<10))
		want = append(want, fmt.Sprintf("%d k", i))
	}
	f.replica.Start = 3
	f.start()
	f.expect(0, append(want[3:], "loaded")...)
}

func TestServesOnlyOnceTheLoadedLogHasCommitted(t *testing.T) {
	f := newFixture(t, "a")
	f.replica.Hold()
	f.add("b", []byte{})
	f.start()
	f.write("early")
	f.expect(time.Minute, "0 a", "1 b", "early: COORDINATOR_LOAD_IN_PROGRESS")
	f.write("late")
	f.expect(100 * time.Millisecond)
	f.replica.Release()
	f.expect(0, "loaded", "2 late", "late: NONE")
}

func TestOverdueWriteStillAppliesIfItCommits(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.expect(0, "loaded")
	f.replica.Hold()
	f.write("a")
	f.expect(3 * time.Second)
	f.write("b")
	f.expect(2*time.Second, "a: REQUEST_TIMED_OUT")
	f.replica.Release()
	f.expect(time.Minute, "0 a", "1 b", "b: NONE")
}

func TestRefusedWriteChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.write(strings.Repeat("x", 1000))
	f.expect(0, "loaded", "xxxxx: MESSAGE_TOO_LARGE")
	f.replica.Refuse = kerr.NotEnoughReplicas.Code
	f.write("a")
	f.expect(0, "a: NOT_ENOUGH_REPLICAS")
	f.replica.Refuse = 0
	f.write("b")
	f.expect(time.Minute, "0 b", "b: NONE")
}

func TestReloadsWhenTheReplicaRestarts(t *testing.T) {
	f := newFixture(t, "a")
	f.start()
	f.expect(0, "0 a", "loaded")
	first := f.env
	f.replica.Hold()
	f.write("b")
	f.write("c")
	f.expect(0)
	f.replica.Restart()
	f.replica.Down = true
	f.expect(time.Minute, "b: aborted", "c: aborted")
	f.replica.Down = false
	f.replica.Release()
	f.expect(time.Second, "0 a", "1 b", "2 c", "loaded")

	first.Send("for the machine that is gone")
	f.env.Send("for the new machine")
	f.expect(0, "for the new machine")
}

func TestReloadsWhenAnotherHasWritten(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.expect(0, "loaded")
	f.add("other", []byte{})
	f.write("a")
	f.expect(time.Second, "a: aborted", "0 other", "1 a", "loaded")
}

func TestUnreadableLogIsNeverServed(t *testing.T) {
	for name, test := range map[string]struct {
		spoil  func(*fixture)
		reason string
	}{
		"checksum": {func(f *fixture) { b := f.replica.Batches[1]; b[len(b)-2] ^= 1 }, "the batch at offset 1"},
		"cut":      {func(f *fixture) { f.replica.Batches[2] = f.replica.Batches[2][:batch.HeaderSize+1] }, "the batch after offset 1"},
		"record":   {func(f *fixture) { f.add("poison", []byte{}) }, "record at offset 3: cannot digest it"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "a", "b", "c")
			test.spoil(f)
			f.start()
			f.write("x")
			f.kit.Advance(10 * time.Second)
			if slices.Contains(f.events, "loaded") || !slices.Contains(f.events, "x: aborted") {
				t.Errorf("events: %q", f.events)
			}
			if !strings.Contains(f.logs.String(), test.reason) {
				t.Errorf("the log does not say %q:\n%s", test.reason, &f.logs)
			}
		})
	}
}

func TestPanicAbortsHeldCalls(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.expect(0, "loaded")
	f.replica.Hold()
	want := make([]string, 100)
	for i := range want {
		f.write(fmt.Sprint(i))
		want[i] = fmt.Sprint(i, ": aborted")
	}
	f.ref.Do(func() { panic("injected") })
	f.expect(0, want...)
}

func TestTicksAtTheLatestDeadlineOnly(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.expect(0, "loaded")
	f.ref.Send(time.Second)
	f.ref.Send(3 * time.Second)
	f.expect(2999 * time.Millisecond)
	f.expect(time.Millisecond, "tick")
	f.expect(time.Hour)
}
