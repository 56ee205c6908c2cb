package streams_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/streamstest"
)

func fussy() *streams.Topology {
	t := new(streams.Topology)
	passed := streams.FlatMapValues(texts(t, "in"), func(_, v string, emit func(string)) error {
		emit(v)
		if v == "refused" {
			return errBad
		}
		return nil
	})
	emitted, states := streams.Process(passed, "p", nil, alarm{})
	emitted.To("out")
	show(streams.FlatMapValues(states.Stream(), func(_ string, n int64, emit func(*int64)) error {
		emit(&n)
		if n == 3 {
			return errBad
		}
		return nil
	}))
	return t
}

const fussyTranscript = `
	in k=a@1 k=null@2 k=refused@3 k=fail@4 k=b@-5 k=b@6 -> k=2@6
	in k=c@7 ->
	in k=d@8 -> k=4@8`

func TestBadRecordsAreSkippedWithoutATrace(t *testing.T) {
	equal(t, "bad records", play(t, fussy(), streams.Config{SkipBadRecords: true}, fussyTranscript).Stats().Bad, 5)
}

func TestBadRecordsBecomeDeadLetters(t *testing.T) {
	d := play(t, fussy(), streams.Config{DeadLetterTopic: "dead"}, fussyTranscript)
	var got []string
	for _, r := range streamstest.NewTopic[string, *string](d, "dead", nil, nil).Read() {
		headers := map[string]string{}
		for _, h := range r.Headers {
			headers[strings.TrimPrefix(h.Key, "dead-letter.")] = string(h.Value)
		}
		got = append(got, fmt.Sprintf("%s=%q %s@%s %s", r.Key, orNull(r.Value), headers["topic"], headers["offset"], headers["error"]))
	}
	equal(t, "dead letters", got, []string{
		`k="null" in@1 the value: ` + client.ErrNull.Error(), `k="refused" in@2 no good`, `k="fail" in@3 no good`,
		`k="b" in@4 its time is missing, before 1970 or out of range`, `k="\x00\x00\x00\x00\x00\x00\x00\x03" @-1 no good`,
	})
}

func TestABadRecordStopsTheApplication(t *testing.T) {
	d := streamstest.New(t, fussy(), streams.Config{})
	in := streamstest.NewTopic[string, string](d, "in", nil, nil)
	in.Send("k", "a")
	in.Send("k", "refused")
	bad, ok := errors.AsType[*streams.RecordError](d.Err())
	if !ok || !errors.Is(bad, errBad) || bad.Error() != "in-0 at offset 1: no good" {
		t.Fatalf("got %v", d.Err())
	}
}

func TestStateThatCannotBeReadIsNeverSkipped(t *testing.T) {
	var topology streams.Topology
	writeOnly := struct {
		client.Serializer[string]
		client.Deserializer[string]
	}{client.String(), client.DeserializerFunc[string](func([]byte, client.Envelope) (string, error) { return "", errBad })}
	streams.Reduce(texts(&topology, "in").WithValue(writeOnly), "r", concat)
	d := streamstest.New(t, &topology, streams.Config{SkipBadRecords: true})
	in := streamstest.NewTopic[string, string](d, "in", nil, nil)
	in.Send("k", "a")
	in.Send("k", "b")
	if err := d.Err(); !errors.Is(err, errBad) || !strings.Contains(err.Error(), "test-r-changelog") {
		t.Fatalf("got %v", err)
	}
}

func TestMistakesAreReportedByNew(t *testing.T) {
	type topology = *streams.Topology
	c := must(client.New(client.Config{}))
	defer func() { check(c.Close(t.Context())) }()
	refused := func(want string, config streams.Config, build func(topology)) {
		t.Helper()
		var topology streams.Topology
		build(&topology)
		if _, err := streams.New(c, &topology, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	windows := func(w streams.Windows) func(topology) {
		return func(t topology) { streams.CountWindows(texts(t, "in"), "w", w) }
	}
	for want, build := range map[string]func(topology){
		"reads no topic":           func(topology) {},
		`topic "in" is read twice`: func(t topology) { texts(t, "in").Merge(texts(t, "in")) },
		"two topologies":           func(t topology) { texts(t, "in").Merge(texts(new(streams.Topology), "other")) },
		`"n" is given to two stores`: func(t topology) {
			streams.Count(texts(t, "a"), "n")
			streams.Count(texts(t, "b"), "n")
		},
		`"n" is given to two repartitionings`: func(t topology) { texts(t, "in").Repartition("n").Repartition("n") },
		`store name "a/b"`:                    func(t topology) { streams.Count(texts(t, "in"), "a/b") },
		`store name ""`:                       func(t topology) { streams.Count(texts(t, "in"), "") },
		`topic name "app-nnn`:                 func(t topology) { streams.Count(texts(t, "in"), strings.Repeat("n", 245)) },
		`"out": a value of type bool has no`: func(t topology) {
			streams.MapValues(texts(t, "in"), func(_, _ string) bool { return true }).To("out")
		},
		"Size must be set": windows(nil),
		"Gap must be set":  windows(streams.SessionWindows{}),
		"whole number":     windows(streams.TimeWindows{Size: time.Microsecond}),
		"raise Advance":    windows(streams.TimeWindows{Size: time.Hour, Advance: ms}),
		`window of "j": -1s`: func(t topology) {
			streams.Join(texts(t, "l"), texts(t, "r"), "j", streams.JoinWindow{Grace: -time.Second}, pair)
		},
	} {
		refused(want, streams.Config{Name: "app"}, build)
	}
	for want, config := range map[string]streams.Config{
		"Name is empty":    {},
		"negative":         {Name: "app", CacheBytes: -1},
		"not both":         {Name: "app", SkipBadRecords: true, DeadLetterTopic: "dead"},
		"round for ever":   {Name: "app", DeadLetterTopic: "in"},
		"must exceed":      {Name: "app", CommitInterval: time.Minute, TransactionTimeout: time.Second},
		`name "two words"`: {Name: "two words"},
	} {
		refused(want, config, func(t topology) { texts(t, "in") })
	}
}
