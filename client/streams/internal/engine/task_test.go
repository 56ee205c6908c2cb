package engine

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

var errUndecodable = errors.New("undecodable")

// textSource reads keys and values as strings, and cannot decode the value "bad".
func textSource(g *Graph, topic string, table bool) (n *Node) {
	n = g.Source(Topic{Name: topic}, table, func(t *Task) SourceOperator {
		var key, value string
		out := Output[string, string](t, n)
		return SourceOperator{
			Decode: func(r *Record) (int64, error) {
				key, value = string(r.Key), string(r.Value)
				if value == "bad" {
					return 0, errUndecodable
				}
				return r.Timestamp, nil
			},
			Deliver: func(timestamp int64) { out(key, value, timestamp) },
		}
	})
	return n
}

// counter adds an operator with the store "counts", which writes each key's count to "out". A value of
// "event N" or "wall N" also sets a timer for N ms later on that clock, which writes "fired".
func counter(sources ...*Node) {
	var n *Node
	n = sources[0].Then(func(t *Task) {
		store := t.Store(n)
		fire := func(entry string, _ []byte) { t.Emit("out", state.UserKey(entry), []byte("fired"), t.WallTime, nil) }
		t.AddExpiries(
			Expiry{Store: store, Kind: state.EventTimer, Expired: fire, Horizon: func() int64 { return t.StreamTime }},
			Expiry{Store: store, Kind: state.WallTimer, Expired: fire, Horizon: func() int64 { return t.WallTime }},
		)
		count := func(key, value string, timestamp int64) {
			entry, total := store.Entry(state.PlainKey(nil, []byte(key))), 0
			if entry.Value() != nil {
				_, text := state.SplitCell(entry.Value())
				total, _ = strconv.Atoi(string(text))
			}
			text := []byte(strconv.Itoa(total + 1))
			store.Set(entry, state.Cell(nil, timestamp, text))
			t.Emit("out", []byte(key), text, timestamp, nil)
			if clock, delay, ok := strings.Cut(value, " "); ok {
				kind, now := state.EventTimer, timestamp
				if clock == "wall" {
					kind, now = state.WallTimer, t.WallTime
				}
				millis, _ := strconv.ParseInt(delay, 10, 64)
				store.Set(store.Entry(state.TimedKey(nil, kind, []byte(key), now+millis, 0)), state.Cell(nil, timestamp, nil))
			}
		}
		for _, source := range sources {
			Listen(t, source, count)
		}
	}, sources[1:]...)
	n.SetStore("counts")
	n.Writes(Topic{Name: "out"})
}

// taskRig is one task that counts the records of a stream and a table, on a clock that the test moves.
type taskRig struct {
	*Offline
	t   *testing.T
	now time.Time
}

func newTaskRig(t *testing.T, maxIdle time.Duration) *taskRig {
	var g Graph
	counter(textSource(&g, "stream", false), textSource(&g, "table", true))
	env, err := NewEnv(&g, Config{Name: "app", MaxIdle: maxIdle})
	expectError(t, err, nil)
	r := &taskRig{t: t, now: time.UnixMilli(1000)}
	env.Now = func() time.Time { return r.now }
	r.Offline, err = NewOffline(env)
	expectError(t, err, nil)
	return r
}

func (r *taskRig) add(topic, key, value string, timestamp int64) {
	expectError(r.t, r.Add(Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: timestamp}), nil)
}

// expectOutput runs the task until it is idle, and checks what it has written since the last call.
func (r *taskRig) expectOutput(want string, wantErr error) {
	r.t.Helper()
	expectError(r.t, r.RunUntilIdle(), wantErr)
	var got []string
	for _, record := range r.Written["out"] {
		got = append(got, fmt.Sprintf("%s=%s", record.Key, record.Value))
	}
	clear(r.Written)
	expect(r.t, "the output", strings.Join(got, " "), want)
}

func TestTaskMergesItsInputsByTimeWithTablesFirst(t *testing.T) {
	r := newTaskRig(t, 0)
	r.add("stream", "s1", "", 1)
	r.add("stream", "s3", "", 3)
	r.add("table", "t2", "", 2)
	r.add("table", "t3", "", 3)
	r.expectOutput("s1=1 t2=1 t3=1 s3=1", nil)
}

func TestTaskWaitsForAnInputThatIsKnownToBeBehind(t *testing.T) {
	r := newTaskRig(t, 0)
	table := r.tasks[0].inputs[0]
	table.behind = true
	r.add("stream", "s2", "", 2)
	r.expectOutput("", nil)
	r.add("table", "t1", "", 1)
	table.behind = false
	r.expectOutput("t1=1 s2=1", nil)
}

func TestTaskWaitsMaxIdleForAnEmptyInput(t *testing.T) {
	r := newTaskRig(t, time.Second)
	r.add("stream", "a", "", 1)
	r.expectOutput("", nil)
	r.now = r.now.Add(999 * time.Millisecond)
	r.expectOutput("", nil)
	r.now = r.now.Add(time.Millisecond)
	r.expectOutput("a=1", nil)
}

func TestEventTimersFireInOrderBetweenRecords(t *testing.T) {
	r := newTaskRig(t, 0)
	r.add("stream", "late", "event 9", 1)
	r.add("stream", "soon", "event 5", 1)
	r.add("stream", "x", "", 5)
	r.now = r.now.Add(time.Hour)
	r.expectOutput("late=1 soon=1 x=1", nil)
	r.Restart() // Timers are part of the committed state.
	r.add("stream", "x", "", 10)
	r.add("stream", "x", "", 11)
	r.expectOutput("x=2 soon=fired late=fired x=3", nil)
}

func TestWallTimerFiresOnceByTheClockAlone(t *testing.T) {
	r := newTaskRig(t, 0)
	r.add("stream", "a", "wall 100", 1)
	r.add("stream", "x", "", 1e6)
	r.expectOutput("a=1 x=1", nil)
	r.now = r.now.Add(100 * time.Millisecond)
	r.expectOutput("a=fired", nil)
	r.Restart()
	r.expectOutput("", nil)
}
