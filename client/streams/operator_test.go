package streams_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/streamstest"
)

const ms = time.Millisecond

func concat(a, b string) string { return a + b }

func pair(_, left, right string) string { return left + "+" + right }

func leftPair(_, left string, right *string) string { return left + "+" + orNull(right) }

func TestOperators(t *testing.T) {
	type topology = *streams.Topology
	for name, c := range map[string]struct {
		build      func(topology)
		config     streams.Config
		transcript string
		late       int64
	}{
		"filter and map": {build: func(t topology) {
			kept := texts(t, "in").Filter(func(_, v string) bool { return v != "no" })
			upper := streams.MapValues(kept, func(_, v string) string { return strings.ToUpper(v) })
			streams.Map(upper, func(k, v string) (string, string) { return v, k }).To("out")
		}, transcript: `in a=x@1 b=no@2 c=y@3 -> X=a@1 Y=c@3`},

		"branch and merge": {build: func(t topology) {
			starts := func(prefix string) func(_, v string) bool {
				return func(_, v string) bool { return strings.HasPrefix(v, prefix) }
			}
			var tagged []streams.Stream[string, string]
			for i, branch := range texts(t, "in").Branch(starts("ab"), starts("a")) {
				tagged = append(tagged, streams.MapValues(branch, func(_, _ string) string { return strconv.Itoa(i) }))
			}
			texts(t, "other").Merge(tagged...).To("out")
		}, transcript: `
			in k=abc@1 k=ax@2 k=z@3 -> k=0@1 k=1@2 k=2@3
			other k=v@4 -> k=v@4`},

		"event time from the value": {build: func(t topology) {
			streams.From(t, streams.Source[string, string]{Topic: "in", Time: func(_, v string) time.Time {
				return time.UnixMilli(int64(must(strconv.Atoi(v))))
			}}).To("out")
		}, transcript: `in k=70@1 -> k=70@70`},

		"count after a new key": {build: func(t topology) {
			show(streams.Count(streams.KeyBy(texts(t, "in"), func(_, v string) string { return v }), "n").Changes())
		}, transcript: `
			in 1=a@5 2=b@2 3=a@3 -> b=1@2 a=2@5
			in 4=a@4 -> a=3@5`},

		"reduce with every update": {build: func(t topology) { show(streams.Reduce(texts(t, "in"), "r", concat).Changes()) },
			config: streams.Config{EveryUpdate: true}, transcript: `in k=a@1 k=b@2 -> k=a@1 k=ab@2`},

		"an aggregate that becomes null is deleted": {build: func(t topology) {
			streams.Aggregate(texts(t, "in"), "a", nil, func(_ string, total *string, v string) *string {
				if v == "drop" {
					return nil
				}
				return new(orNull(total) + v)
			}).To("out")
		}, transcript: `
			in k=a@1 -> k=nulla@1
			in k=drop@2 -> k=null@2
			in j=a@3 j=drop@4 ->
			in k=b@5 -> k=nullb@5`},

		"table views": {build: func(t topology) {
			long := textTable(t, "in").Filter(func(_, v string) bool { return len(v) > 1 })
			show(streams.MapTable(long, func(_, v string) int { return len(v) }).Changes())
		}, transcript: `
			in k=abc@1 -> k=3@1
			in k=a@2 -> k=null@2
			in k=ab@3 k=abcd@4 -> k=4@4
			in k=null@5 -> k=null@5`},

		"a stream as a table": {build: func(t topology) {
			streams.ToTable(streams.KeyBy(texts(t, "in"), func(k, _ string) string { return k[:1] }), "last").Stream().To("out")
		}, transcript: `in a1=x@1 a2=y@2 -> a=y@2`},

		"tumbling": {build: func(t topology) {
			show(streams.CountWindows(texts(t, "in"), "w", streams.TimeWindows{Size: 10 * ms, Grace: 5 * ms}).Changes())
		}, late: 1, transcript: `
			in k=x@9 -> k[0,10]=1@9
			in k=x@10 -> k[10,20]=1@10
			in j=x@14 k=x@3 -> k[0,10]=2@9 j[10,20]=1@14
			in k=x@4 j=x@15 -> k[0,10]=3@9 j[10,20]=2@15
			in k=x@9 ->`},

		"hopping": {build: func(t topology) {
			show(streams.ReduceWindows(texts(t, "in"), "w", streams.TimeWindows{Size: 10 * ms, Advance: 5 * ms}, concat).Changes())
		}, late: 1, transcript: `
			in k=a@2 -> k[0,10]=a@2
			in k=b@7 -> k[0,10]=ab@7 k[5,15]=b@7
			in k=c@11 -> k[5,15]=bc@11 k[10,20]=c@11
			in k=d@8 -> k[5,15]=bcd@11`},

		"final windows are reported once, though kept": {build: func(t topology) {
			windows := streams.TimeWindows{Size: 10 * ms, Grace: 2 * ms, Final: true, Keep: time.Second}
			show(streams.AggregateWindows(texts(t, "in"), "w", windows, nil, func(_ string, n int32, v string) int32 { return n + int32(len(v)) }).Changes())
		}, late: 1, transcript: `
			in k=aa@1 j=a@2 k=a@11 k=aaa@9 ->
			in k=a@12 -> j[0,10]=1@2 k[0,10]=5@9
			in k=a@9 k=a@13 ->
			in z=a@5000 -> k[10,20]=3@13`},

		"sessions": {build: func(t topology) {
			show(streams.ReduceWindows(texts(t, "in"), "s", streams.SessionWindows{Gap: 5 * ms, Grace: 10 * ms}, concat).Changes())
		}, late: 1, transcript: `
			in k=a@10 -> k[10,10]=a@10
			in k=b@20 -> k[20,20]=b@20
			in k=c@15 -> k[10,10]=null@10 k[20,20]=null@20 k[10,20]=abc@20
			in k=d@12 -> k[10,20]=abcd@20
			in j=a@31 j=b@33 j=c@35 -> j[31,35]=abc@35
			in k=e@6 -> k[10,20]=null@20 k[6,20]=abcde@20
			in j=d@36 -> j[31,35]=null@35 j[31,36]=abcd@36
			in k=f@20 ->
			in k=g@21 -> k[21,21]=g@21`},

		"final sessions": {build: func(t topology) {
			show(streams.AggregateSessions(texts(t, "in"), "s", streams.SessionWindows{Gap: 5 * ms, Grace: 5 * ms, Final: true, Keep: time.Second}, nil,
				func(_, total, v string) string { return total + v }, pair).Changes())
		}, transcript: `
			in k=a@10 k=b@18 ->
			in k=c@14 j=x@28 ->
			in j=y@29 -> k[10,18]=a+bc@18
			in k=d@19 ->
			in j=z@30 -> k[19,19]=d@19`},

		"stream and table": {build: func(t topology) { streams.JoinTable(texts(t, "in"), textTable(t, "rows"), "j", pair).To("out") },
			transcript: `
			in k=a@1 ->
			rows k=r@2 ->
			in k=b@3 -> k=b+r@3
			rows k=null@4 ->
			in k=c@5 ->`},

		"stream and table, left": {build: func(t topology) {
			streams.LeftJoinTable(streams.KeyBy(texts(t, "in"), func(_, v string) string { return v }), textTable(t, "rows"), "j", leftPair).To("out")
		}, transcript: `
			rows k=r@2 ->
			in 1=k@3 2=j@4 -> k=k+r@3 j=j+null@4`},

		"two tables": {build: func(t topology) { streams.JoinTables(textTable(t, "l"), textTable(t, "r"), pair).To("out") },
			transcript: `
			l k=a@5 ->
			r k=x@2 -> k=a+x@5
			l k=b@6 -> k=b+x@6
			r k=null@7 -> k=null@7`},

		"two tables that both lose a key in one commit": {build: func(t topology) {
			in := streams.From(t, streams.Source[string, *string]{Topic: "in"})
			streams.JoinTables(streams.ToTable(in, "l"), streams.ToTable(in, "r"), func(_ string, l, r *string) string { return *l + *r }).To("out")
		}, transcript: `
			in k=a@1 -> k=aa@1 k=aa@1
			in k=null@2 -> k=null@2 k=null@2`},

		"two tables, left": {build: func(t topology) { streams.LeftJoinTables(textTable(t, "l"), textTable(t, "r"), leftPair).To("out") },
			transcript: `
			r j=x@1 ->
			l k=a@2 -> k=a+null@2
			r k=x@3 -> k=a+x@3
			r k=null@4 -> k=a+null@4
			l k=null@5 -> k=null@5`},

		"two streams": {build: func(t topology) {
			streams.Join(texts(t, "l"), texts(t, "r"), "j", streams.JoinWindow{Before: 2 * ms, After: 5 * ms, Grace: 3 * ms}, pair).To("out")
		}, late: 1, transcript: `
			l k=a@10 k=b@10 ->
			r k=v@7 k=w@8 j=x@10 k=y@15 k=z@16 -> k=a+w@10 k=b+w@10 k=a+y@15 k=b+y@15
			l k=c@20 ->
			r k=late@11 ->
			l k=late@10 -> k=late+w@10 k=late+late@11 k=late+y@15`},

		"two streams, left": {build: func(t topology) {
			streams.LeftJoin(texts(t, "l"), texts(t, "r"), "j", streams.JoinWindow{Before: 5 * ms, After: 5 * ms, Grace: 3 * ms}, leftPair).To("out")
		}, transcript: `
			l k=a@10 j=b@10 ->
			r k=x@12 -> k=a+x@12
			r z=x@18 ->
			l z=c@19 -> j=b+null@10 z=c+x@19
			l j=d@13 -> j=d+null@13
			r z=x@99 ->`},

		"timers": {build: func(t topology) {
			emitted, _ := streams.Process(texts(t, "in"), "p", nil, alarm{})
			emitted.To("out")
		}, transcript: `
			in a=set30@1 b=set20@2 c=set25@3 c=cancel25@4 b=set20@5 ->
			in x=nothing@19 ->
			in x=nothing@30 -> b=fired-after-2@20 a=fired-after-1@30
			in a=set10@31 -> a=fired-after-2@10
			in w=wall@32 ->
			wait 999ms ->
			wait 1ms -> w=fired-after-1@32
			wait 1h ->`},
	} {
		t.Run(name, func(t *testing.T) {
			var topology streams.Topology
			c.build(&topology)
			equal(t, "late records", play(t, &topology, c.config, c.transcript).Stats().Late, c.late)
		})
	}
}

// alarm counts each key's records, and obeys them.
type alarm struct{}

func (alarm) Process(c *streams.Context[string, int64, string], order string) error {
	n, _ := c.State()
	c.SetState(n + 1)
	if at, ok := strings.CutPrefix(order, "set"); ok {
		c.SetTimer(streams.Timer{At: time.UnixMilli(int64(must(strconv.Atoi(at))))})
	} else if at, ok := strings.CutPrefix(order, "cancel"); ok {
		c.CancelTimer(streams.Timer{At: time.UnixMilli(int64(must(strconv.Atoi(at))))})
	} else if order == "wall" {
		c.SetTimer(streams.Timer{At: c.Now().Add(time.Second), Wall: true})
	} else if order == "fail" {
		c.SetTimer(streams.Timer{})
		c.Emit("never")
		return errBad
	}
	return nil
}

func (alarm) Fire(c *streams.Context[string, int64, string], _ streams.Timer) error {
	n, _ := c.State()
	c.Emit(fmt.Sprint("fired-after-", n))
	return nil
}

var errBad = errors.New("no good")

func TestNullKeys(t *testing.T) {
	var topology streams.Topology
	source := func(topic string) streams.Stream[*string, string] {
		return streams.From(&topology, streams.Source[*string, string]{Topic: topic})
	}
	left := source("l")
	streams.Count(left, "n")
	streams.LeftJoin(left, source("r"), "j", streams.JoinWindow{After: time.Second}, func(_ *string, l string, r *string) string { return leftPair("", l, r) }).To("out")
	d := play(t, &topology, streams.Config{}, `
		r null=x@1 ->
		l null=a@1 -> null=a+null@1`)
	equal(t, "null keys", d.Stats().NullKeys, 2)
}

func TestWindowsAreReadableUntilTheyExpire(t *testing.T) {
	var topology streams.Topology
	counts := streams.CountWindows(texts(&topology, "in"), "w", streams.TimeWindows{Size: 10 * ms, Keep: 20 * ms})
	d := streamstest.New(t, &topology, streams.Config{})
	in := streamstest.NewTopic[string, string](d, "in", nil, nil)
	starts := func(since int64) (starts []int64) {
		for _, w := range must(counts.Get(d.State(), "k", time.UnixMilli(since))) {
			starts = append(starts, w.Start.UnixMilli(), w.Value)
		}
		return starts
	}
	for _, at := range []int64{1, 2, 15, 29} {
		in.SendAt("k", "", time.UnixMilli(at))
	}
	equal(t, "starts and counts", starts(0), []int64{0, 2, 10, 1, 20, 1})
	equal(t, "those since 25", starts(25), []int64{20, 1})
	in.SendAt("kk", "", time.UnixMilli(30))
	equal(t, "those that are left", starts(0), []int64{10, 1, 20, 1})
}

// With a cache of a few entries, commits come in the middle of closing a window.
func TestATinyCacheChangesNoResult(t *testing.T) {
	var topology streams.Topology
	show(streams.CountWindows(texts(&topology, "in"), "w", streams.TimeWindows{Size: time.Second, Final: true}).Changes())
	d := streamstest.New(t, &topology, streams.Config{CacheBytes: 4096})
	var records []streamstest.Record[string, string]
	for i := range 3001 {
		records = append(records, streamstest.Record[string, string]{Key: strconv.Itoa(i % 1000), Time: time.UnixMilli(int64(i / 3))})
	}
	streamstest.NewTopic[string, string](d, "in", nil, nil).SendRecords(records...)
	results := streamstest.NewTopic[string, string](d, "out", nil, nil).Read()
	counts := map[string]bool{}
	for _, r := range results {
		counts[r.Key] = true
		equal(t, r.Key, r.Value, "3")
	}
	equal(t, "results and keys", []int{len(results), len(counts)}, []int{1000, 1000})
}

func TestStoredBytesAreNotSharedWithTheApplication(t *testing.T) {
	var topology streams.Topology
	var seen [][]byte
	last := streams.ToTable(streams.From(&topology, streams.Source[string, []byte]{Topic: "in"}), "last")
	last.Stream().ForEach(func(_ string, v []byte) error {
		seen = append(seen, v)
		return nil
	})
	in := streamstest.NewTopic[string, string](streamstest.New(t, &topology, streams.Config{}), "in", nil, nil)
	in.Send("k", "one")
	in.Send("k", "two")
	equal(t, "values", seen, [][]byte{[]byte("one"), []byte("two")})
}

func TestHeadersFollowARecordUntilItIsAggregated(t *testing.T) {
	var topology streams.Topology
	moved := texts(&topology, "in").Repartition("moved")
	moved.To("out")
	streams.Reduce(moved, "r", concat).To("out")
	d := streamstest.New(t, &topology, streams.Config{EveryUpdate: true})
	headers := []client.Header{{Key: "trace", Value: []byte("7")}}
	streamstest.NewTopic[string, string](d, "in", nil, nil).SendRecords(streamstest.Record[string, string]{Headers: headers})
	out := streamstest.NewTopic[string, string](d, "out", nil, nil).Read()
	equal(t, "headers", [][]client.Header{out[0].Headers, out[1].Headers}, [][]client.Header{headers, nil})
}
