package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// patience bounds every wait. A test that passes never uses it up.
const patience = 60 * time.Second

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more of them than cores can run at once.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
}

// start begins a parallel test on a cluster in which no actor may panic: the
// supervisor would otherwise hide the bug.
func start(t *testing.T, brokers int, options ...testkit.Option) *testkit.Cluster {
	t.Helper()
	t.Parallel()
	logger := slog.New(panicAlarm{slog.NewTextHandler(t.Output(), nil), t})
	return testkit.NewCluster(t, append([]testkit.Option{testkit.Brokers(brokers), testkit.Logger(logger)}, options...)...)
}

type panicAlarm struct {
	slog.Handler
	t *testing.T
}

func (a panicAlarm) WithAttrs(attrs []slog.Attr) slog.Handler {
	return panicAlarm{a.Handler.WithAttrs(attrs), a.t}
}

func (a panicAlarm) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == stage.PanicMessage || r.Message == kafkaapi.PanicMessage {
		a.t.Error(r.Message)
	}
	return a.Handler.Handle(ctx, r)
}

// addressed is a cluster of either kind: in this process, or of real ones.
type addressed interface{ Addrs() []string }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// must ends the test on an error. Use it as must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		rig.Check(t, err)
		return value
	}
}

// connect makes a franz-go client that retries briskly and writes to the partition
// that a record names.
func connect(t *testing.T, c addressed, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client := must(kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Addrs()...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.RequestRetries(1000),
		kgo.FetchMaxWait(200 * time.Millisecond),
	}, options...)...))(t)
	t.Cleanup(client.Close)
	return client
}

func admin(t *testing.T, c addressed) *kadm.Client { return kadm.NewClient(connect(t, c)) }

// write stores values, one batch each.
func write(t *testing.T, client *kgo.Client, topic string, partition int32, values ...string) {
	t.Helper()
	for _, value := range values {
		rig.Check(t, client.ProduceSync(bounded(t), &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}).FirstErr())
	}
}

// poll gives at least n records.
func poll(t *testing.T, client *kgo.Client, n int) []*kgo.Record {
	t.Helper()
	var records []*kgo.Record
	for ctx := bounded(t); len(records) < n; {
		fetches := client.PollFetches(ctx)
		if err := rig.PollError(fetches); err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), n, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// read gives at least n records from the start of a partition.
func read(t *testing.T, c addressed, topic string, partition int32, n int) []*kgo.Record {
	t.Helper()
	client := connect(t, c, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	return poll(t, client, n)
}

func valuesOf(records []*kgo.Record) []string {
	var values []string
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	return values
}

func numbered(prefix string, n int) []string {
	var values []string
	for i := range n {
		values = append(values, fmt.Sprintf("%s-%04d", prefix, i))
	}
	return values
}

func equal[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %d: %.200v\nwant %d: %.200v", what, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// span gives a partition's earliest offset and its high watermark.
func span(t *testing.T, client *kgo.Client, topic string, partition int32) (first, end int64) {
	t.Helper()
	rig.Eventually(t, "list offsets", func() error {
		starts, startErr := kadm.NewClient(client).ListStartOffsets(t.Context(), topic)
		ends, endErr := kadm.NewClient(client).ListEndOffsets(t.Context(), topic)
		s, haveStart := starts.Lookup(topic, partition)
		e, haveEnd := ends.Lookup(topic, partition)
		first, end = s.Offset, e.Offset
		if !haveStart || !haveEnd {
			return errors.Join(errors.New("no answer for the partition"), startErr, endErr)
		}
		return errors.Join(s.Err, e.Err)
	})
	return first, end
}

// describe gives one broker's view of a topic's partitions, in order.
func describe(addr, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	response, err := rig.Request(addr, &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	if err != nil {
		return nil, err
	}
	described := response.(*kmsg.MetadataResponse).Topics[0]
	return described.Partitions, kerr.ErrorForCode(described.ErrorCode)
}

// awaitISR waits until a broker shows exactly these replicas in sync for partition 0.
func awaitISR(t *testing.T, b *testkit.Broker, topic string, want ...int32) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("the ISR of %s-0 to be %v", topic, want), func() error {
		partitions, err := describe(b.Addr(), topic)
		if err == nil && !slices.Equal(slices.Sorted(slices.Values(partitions[0].ISR)), slices.Sorted(slices.Values(want))) {
			err = fmt.Errorf("it is %v", partitions[0].ISR)
		}
		return err
	})
}

// others gives the two brokers of three that are not b.
func others(c *testkit.Cluster, b *testkit.Broker) (*testkit.Broker, *testkit.Broker) {
	return c.Broker(b.ID()%3 + 1), c.Broker((b.ID()+1)%3 + 1)
}

func batchOf(values ...string) batch.Batch {
	var b batch.Builder
	for _, value := range values {
		b.Add(time.Now().UnixMilli(), nil, []byte(value))
	}
	return b.Build()
}

// produce sends bytes with acks=all to one broker, which no client would leave as
// they are, and never retries.
func produce(addr, topic string, partition int32, records []byte) (offset int64, err error) {
	response, err := rig.Request(addr, &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: int32(patience.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}}}}})
	if err != nil {
		return 0, err
	}
	answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// awaitLeading waits until the broker serves a partition as its leader.
func awaitLeading(t *testing.T, b *testkit.Broker, topic string, partition int32) {
	t.Helper()
	rig.Eventually(t, "a leader for "+messages.PartitionName(topic, partition), func() error {
		_, err := fetch(b.Addr(), topic, partition, 0)
		return err
	})
}

func fetchRequest(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<30
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

// fetch reads from one broker, without waiting and without retries.
func fetch(addr, topic string, partition int32, offset int64) (kmsg.FetchResponseTopicPartition, error) {
	response, err := rig.Request(addr, fetchRequest(topic, partition, offset))
	if err != nil {
		return kmsg.FetchResponseTopicPartition{}, err
	}
	answer := response.(*kmsg.FetchResponse).Topics[0].Partitions[0]
	return answer, kerr.ErrorForCode(answer.ErrorCode)
}
