package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

type (
	textProducer       = client.Producer[client.None, string]
	textProducerConfig = client.ProducerConfig[client.None, string]
)

// oneTopic starts a broker with the topic "t".
func oneTopic(t *testing.T, partitions int32, configs ...string) *testkit.Cluster {
	t.Parallel()
	brokers := testkit.NewCluster(t)
	brokers.CreateTopic("t", partitions, configs...)
	return brokers
}

func toT(value string) textRecord { return textRecord{Topic: "t", Value: value} }

func TestRecordsArriveWholeInEveryCodec(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	c, then := connect(t, brokers), time.UnixMilli(1_700_000_000_000)
	long := bytes.Repeat([]byte("abc"), 40_000)
	sent := []client.Record[[]byte, []byte]{
		{Topic: "t", Timestamp: then},
		{Topic: "t", Timestamp: then.Add(-time.Hour), Key: []byte{}, Value: []byte{}},
		{Topic: "t", Timestamp: then.Add(time.Hour), Key: []byte("k"), Value: long, Headers: []client.Header{{"a", nil}, {"a", []byte{}}, {"", long[:200]}}},
	}
	for codec := client.NoCompression; codec <= client.Zstd; codec++ {
		p := must(client.NewProducer(c, client.ProducerConfig[[]byte, []byte]{Compression: codec, Linger: time.Minute}))
		var futures []*client.Future
		for _, r := range sent {
			futures = append(futures, p.SendAsync(ctx, r))
		}
		check(p.Close(ctx))
		for i, f := range futures {
			expect(t, "result", must(f.Wait(ctx)), client.Result{Topic: "t", Offset: int64(int(codec)*len(sent) + i), Timestamp: sent[i].Timestamp})
		}
	}
	records := readLog(t, brokers, "t")
	expect(t, "records", len(records), 5*len(sent))
	for i, r := range records {
		got := client.Record[[]byte, []byte]{Topic: r.Topic, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		for _, h := range r.Headers {
			got.Headers = append(got.Headers, client.Header(h))
		}
		expect(t, "record", got, sent[i%len(sent)])
		expect(t, "codec", int(r.Attrs.CompressionType()), i/len(sent))
	}
}

func TestEveryAcksLevelKeepsOrder(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	var want []string
	for _, config := range []textProducerConfig{{}, {DisableIdempotence: true}, {Acks: client.AcksLeader}, {Acks: client.AcksNone}} {
		config.BatchBytes = 100
		p := must(client.NewProducer(connect(t, brokers), config))
		if config.Acks != client.AcksNone {
			brokers.FailNext(kmsg.Produce, kerr.NotEnoughReplicas)
		}
		for range 100 {
			want = append(want, strconv.Itoa(len(want)))
			check(p.SendFunc(ctx, toT(want[len(want)-1]), nil))
		}
		check(p.Flush(ctx))
	}
	for admin := connect(t, brokers).Admin(); must(admin.EndOffsets(ctx, "t"))[client.TopicPartition{Topic: "t"}] < int64(len(want)); {
		continue // nothing acknowledges the last hundred
	}
	expect(t, "log", loggedValues(t, brokers, "t"), want)
}

func TestLogAppendTimeIsReported(t *testing.T) {
	brokers := oneTopic(t, 1, "message.timestamp.type=LogAppendTime")
	p := must(client.NewProducer(connect(t, brokers), textProducerConfig{}))
	result := must(p.Send(testContext(t), textRecord{Topic: "t", Timestamp: time.UnixMilli(5)}))
	expect(t, "timestamp", result.Timestamp, readLog(t, brokers, "t")[0].Timestamp)
	expect(t, "it is the record's own", result.Timestamp.UnixMilli() == 5, false)
}

func TestPartitioning(t *testing.T) {
	brokers, ctx := oneTopic(t, 7), testContext(t)
	c := connect(t, brokers)

	keyed, theirs := must(client.NewProducer(c, client.ProducerConfig[string, string]{})), kgo.StickyKeyPartitioner(nil).ForTopic("t")
	for n := range 40 {
		key := strings.Repeat("é~", n)[:n]
		result := must(keyed.Send(ctx, client.Record[string, string]{Topic: "t", Key: key}))
		expect(t, "partition of "+key, int(result.Partition), theirs.Partition(&kgo.Record{Key: append([]byte{}, key...)}, 7))
	}

	// Three records fill a batch, and seven batches visit every partition.
	sticky := must(client.NewProducer(c, textProducerConfig{BatchBytes: 400, Linger: time.Minute}))
	stalled := brokers.StallNext(kmsg.InitProducerID)
	counts := map[int32]int{}
	for range 21 {
		check(sticky.SendFunc(ctx, toT(strings.Repeat("x", 100)), func(r client.Result, _ error) { counts[r.Partition]++ }))
	}
	stalled.Release()
	check(sticky.Flush(ctx))
	expect(t, "spread", counts, map[int32]int{0: 3, 1: 3, 2: 3, 3: 3, 4: 3, 5: 3, 6: 3})
	before := must(sticky.Send(ctx, toT(""))).Partition
	expect(t, "stays after a send", before == must(sticky.Send(ctx, toT(""))).Partition, false)

	for _, partition := range []int32{-1, 7} {
		expectError(t, errorOf(sticky.Send(ctx, textRecord{Topic: "t", Partition: &partition})), client.ErrNoSuchPartition)
		wild := client.PartitionerFunc(func(string, []byte, []byte, client.Layout) (int32, error) { return partition, nil })
		expectError(t, errorOf(must(client.NewProducer(c, textProducerConfig{Partitioner: wild})).Send(ctx, toT(""))), client.ErrNoSuchPartition)
	}
	check(connect(t, brokers).Admin().GrowTopic(ctx, "t", 8))
	expect(t, "new partition", must(sticky.Send(ctx, textRecord{Topic: "t", Partition: new(int32(7))})).Partition, 7)
}

// spy notes its calls in a list that it shares.
type spy struct {
	name    string
	trouble func() error
	calls   *callList
}

type callList struct {
	mu   sync.Mutex
	list []string
}

func (l *callList) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.list = append(l.list, fmt.Sprintf(format, args...))
}

func (s *spy) OnSend(_ context.Context, r textRecord) (textRecord, error) {
	r.Value += s.name
	return r, s.trouble()
}

func (s *spy) OnAcknowledge(_ client.Result, err error) {
	s.calls.add("%s:%t", s.name, err == nil)
	_ = s.trouble()
}

func (s *spy) Close() error {
	s.calls.add("%s:close", s.name)
	return s.trouble()
}

func (s *spy) Serialize(buf []byte, v string, _ client.Envelope) ([]byte, error) {
	if strings.HasPrefix(v, "bad") {
		return nil, errors.New("bad value")
	}
	return append(buf, v...), nil
}

func (s *spy) Partition(string, []byte, []byte, client.Layout) (int32, error) { return 0, nil }

func TestPluginsRunInOrderAndAreContainedAndClosed(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	var logged bytes.Buffer
	c := connect(t, brokers, func(c *client.Config) { c.Logger = slog.New(slog.NewTextHandler(&logged, nil)) })
	calls, fine := new(callList), func() error { return nil }
	both := &spy{"s", fine, calls}
	p := must(client.NewProducer(c, textProducerConfig{Value: both, Partitioner: both, Interceptors: []client.Interceptor[client.None, string]{
		&spy{"a", fine, calls}, &spy{"b", func() error { return errors.New("failing") }, calls},
		&spy{"c", func() error { panic("panicking") }, calls}, &spy{"d", fine, calls},
	}}))
	check(p.SendFunc(ctx, toT("v"), func(client.Result, error) { calls.add("callback") }))
	check(p.Flush(ctx))
	expect(t, "error", fmt.Sprint(errorOf(p.Send(ctx, toT("bad")))), "serializing the value: bad value")
	check(c.Close(ctx))
	expectError(t, errorOf(p.Send(ctx, toT("late"))), client.ErrClosed)
	expect(t, "calls", strings.Join(calls.list, " "),
		"a:true b:true c:true d:true callback a:false b:false c:false d:false a:close b:close c:close d:close s:close")
	expect(t, "log", loggedValues(t, brokers, "t"), []string{"vad"})
	expect(t, "both are logged", strings.Contains(logged.String(), "error=failing") && strings.Contains(logged.String(), "panic=panicking"), true)
}

func TestFullBufferBlocksUntilThereIsRoom(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	p := must(client.NewProducer(connect(t, brokers), textProducerConfig{BufferBytes: 5000, BatchBytes: 1000, Linger: time.Minute}))
	value, stalled := strings.Repeat("x", 900), brokers.StallNext(kmsg.Produce)
	for range 4 {
		check(p.SendFunc(ctx, toT(value), nil))
	}
	expectError(t, p.SendFunc(briefly(t), toT(value), nil), context.DeadlineExceeded)
	expectError(t, p.SendFunc(ctx, toT(strings.Repeat(value, 6)), nil), kerr.MessageTooLarge)
	stalled.Release()
	for range 50 {
		check(p.SendFunc(ctx, toT(value), nil))
	}
	check(p.Flush(ctx))
	expect(t, "records", len(readLog(t, brokers, "t")), 54)
}

func TestBatchThatIsTooLargeIsSplit(t *testing.T) {
	brokers, ctx := oneTopic(t, 1, "max.message.bytes=1000"), testContext(t)
	p := must(client.NewProducer(connect(t, brokers), textProducerConfig{BatchBytes: 8000, Linger: time.Minute}))
	must(p.Send(ctx, toT("first")))
	want := []string{"first"}
	for i := range 300 {
		value := fmt.Sprintf("%0100d", i)
		if i == 100 {
			value = strings.Repeat(value, 20)
		} else {
			want = append(want, value)
		}
		check(p.SendFunc(ctx, toT(value), nil))
	}
	expectError(t, p.Flush(ctx), kerr.MessageTooLarge)
	check(p.Flush(ctx))
	expect(t, "log", loggedValues(t, brokers, "t"), want)
}

func TestMissingTopics(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	c := connect(t, brokers)
	p := must(client.NewProducer(c, textProducerConfig{}))
	expectError(t, errorOf(p.Send(ctx, textRecord{})), kerr.InvalidTopicException)
	expectError(t, errorOf(p.Send(ctx, textRecord{Topic: "missing"})), kerr.UnknownTopicOrPartition)
	must(must(client.NewProducer(c, textProducerConfig{CreateTopics: true})).Send(ctx, textRecord{Topic: "missing"}))

	must(p.Send(ctx, toT("old")))
	check(c.Admin().DeleteTopic(ctx, "t"))
	brokers.CreateTopic("t", 1)
	must(p.Send(ctx, toT("new")))
	expect(t, "log", loggedValues(t, brokers, "t"), []string{"new"})
}

func TestProducerConfigIsChecked(t *testing.T) {
	c := connect(t, oneTopic(t, 1))
	for name, config := range map[string]textProducerConfig{
		"Linger": {Linger: -1}, "Acks": {Acks: -1}, "Compression": {Compression: 9}, "MaxInFlight": {MaxInFlight: 6},
		"MaxRecordBytes": {MaxRecordBytes: 2, BufferBytes: 1}, "DeliveryTimeout": {Linger: time.Hour},
		"TransactionalID": {TransactionalID: "x", Acks: client.AcksLeader}, "nil": {Interceptors: make([]client.Interceptor[client.None, string], 1)},
	} {
		if _, err := client.NewProducer(c, config); !strings.Contains(fmt.Sprint(err), name) || err == nil {
			t.Errorf("a bad %s gave %v", name, err)
		}
	}
	if _, err := client.NewProducer(c, client.ProducerConfig[int, string]{}); !strings.Contains(fmt.Sprint(err), "key of type int") {
		t.Errorf("a key with no encoding gave %v", err)
	}
}
