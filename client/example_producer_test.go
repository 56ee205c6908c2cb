package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/client"
)

func Example() {
	addrs, stop := exampleCluster("orders")
	defer stop()
	ctx := context.Background()

	c, err := client.New(client.Config{Brokers: addrs})
	if err != nil {
		log.Panic(err)
	}
	defer func() { check(c.Close(ctx)) }()
	producer, err := client.NewProducer(c, client.ProducerConfig[string, string]{})
	if err != nil {
		log.Panic(err)
	}
	result, err := producer.Send(ctx, client.Record[string, string]{Topic: "orders", Key: "ada", Value: "tea"})
	fmt.Println(result.Topic, result.Offset, err)
	// Output: orders 0 <nil>
}

func ExampleProducer_SendAsync() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx := context.Background()

	producer := must(client.NewProducer(c, client.ProducerConfig[string, string]{}))
	tea := producer.SendAsync(ctx, client.Record[string, string]{Topic: "orders", Key: "ada", Value: "tea"})
	cake := producer.SendAsync(ctx, client.Record[string, string]{Topic: "orders", Key: "ada", Value: "cake"})
	fmt.Println(must(tea.Wait(ctx)).Offset, must(cake.Wait(ctx)).Offset)
	// Output: 0 1
}

// For throughput: callbacks, a longer linger and compression.
func ExampleProducer_SendFunc() {
	c, stop := exampleClient("clicks")
	defer stop()
	ctx := context.Background()

	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, int64]{
		Linger: 20 * time.Millisecond, Compression: client.Zstd,
	}))
	written := 0 // callbacks run one at a time, and before Flush returns
	count := func(_ client.Result, err error) {
		if err == nil {
			written++
		}
	}
	for i := range int64(1000) {
		check(producer.SendFunc(ctx, client.Record[client.None, int64]{Topic: "clicks", Value: i}, count))
	}
	check(producer.Flush(ctx))
	fmt.Println(written)
	// Output: 1000
}

func ExampleAcks() {
	c, stop := exampleClient("metrics")
	defer stop()

	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, float64]{Acks: client.AcksNone}))
	result, err := producer.Send(context.Background(), client.Record[client.None, float64]{Topic: "metrics", Value: 0.5})
	fmt.Println(result.Offset, err)
	// Output: -1 <nil>
}

type textRecord = client.Record[client.None, string]

// stamper appends the time to each value.
type stamper struct{}

func (stamper) OnSend(_ context.Context, r textRecord) (textRecord, error) {
	r.Value = fmt.Sprintf("%s,%d", r.Value, time.Now().UnixMilli())
	return r, nil
}
func (stamper) OnAcknowledge(client.Result, error) {}
func (stamper) Close() error                       { return nil }

// tally counts results, and reports them on close.
type tally struct{ succeeded, failed atomic.Int64 }

func (*tally) OnSend(_ context.Context, r textRecord) (textRecord, error) { return r, nil }

func (t *tally) OnAcknowledge(_ client.Result, err error) {
	if err == nil {
		t.succeeded.Add(1)
	} else {
		t.failed.Add(1)
	}
}

func (t *tally) Close() error {
	fmt.Printf("%d succeeded, %d failed\n", t.succeeded.Load(), t.failed.Load())
	return nil
}

func ExampleInterceptor() {
	c, stop := exampleClient("events")
	defer stop()
	ctx := context.Background()

	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{
		Interceptors: []client.Interceptor[client.None, string]{stamper{}, new(tally)},
	}))
	for i := range 10 {
		check(producer.SendFunc(ctx, textRecord{Topic: "events", Value: fmt.Sprint("message ", i)}, nil))
	}
	check(producer.Close(ctx))
	// Output: 10 succeeded, 0 failed
}

func ExampleJSON() {
	c, stop := exampleClient("orders")
	defer stop()

	type order struct{ Item string }
	producer := must(client.NewProducer(c, client.ProducerConfig[int64, order]{Value: client.JSON[order]()}))
	_, err := producer.Send(context.Background(), client.Record[int64, order]{
		Topic: "orders", Key: 7, Value: order{"tea"},
		Headers: []client.Header{{Key: "content-type", Value: []byte("application/json")}},
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleMsgpack() {
	fmt.Printf("%x\n", must(client.Msgpack[map[string]int]().Serialize(nil, map[string]int{"a": 1}, client.Envelope{})))
	// Output: 81a16101
}

func ExampleStringIn() {
	fmt.Printf("%x\n", must(client.StringIn(client.UTF16).Serialize(nil, "é", client.Envelope{})))
	// Output: feff00e9
}

func ExampleNullable() {
	serde := client.Nullable(client.String())
	tombstone := must(serde.Serialize(nil, nil, client.Envelope{}))
	empty := must(serde.Serialize(nil, new(""), client.Envelope{}))
	fmt.Println(tombstone == nil, empty == nil)
	// Output: true false
}

func ExampleSerializerFunc() {
	c, stop := exampleClient("days")
	defer stop()

	date := client.SerializerFunc[time.Time](func(buf []byte, day time.Time, in client.Envelope) ([]byte, error) {
		buf = day.AppendFormat(buf, time.DateOnly)
		fmt.Printf("%s for %s\n", buf, in.Topic)
		return buf, nil
	})
	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, time.Time]{Value: date}))
	must(producer.Send(context.Background(), client.Record[client.None, time.Time]{Topic: "days", Value: time.Unix(0, 0).UTC()}))
	// Output: 1970-01-01 for days
}

func ExamplePartitionerFunc() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx := context.Background()

	// The last partition is kept for urgent orders.
	urgentApart := client.PartitionerFunc(func(_ string, key, _ []byte, layout client.Layout) (int32, error) {
		if strings.HasPrefix(string(key), "urgent") {
			return layout.Partitions() - 1, nil
		}
		return client.PartitionForKey(key, layout.Partitions()-1), nil
	})
	producer := must(client.NewProducer(c, client.ProducerConfig[string, string]{Partitioner: urgentApart}))
	chosen := must(producer.Send(ctx, client.Record[string, string]{Topic: "orders", Key: "urgent-1"}))
	explicit := must(producer.Send(ctx, client.Record[string, string]{Topic: "orders", Key: "urgent-2", Partition: new(int32(0))}))
	fmt.Println(chosen.Partition, explicit.Partition)
	// Output: 2 0
}

func ExampleRoundRobinPartitioner() {
	c, stop := exampleClient("jobs")
	defer stop()

	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{Partitioner: client.RoundRobinPartitioner()}))
	for range 4 {
		fmt.Print(must(producer.Send(context.Background(), textRecord{Topic: "jobs"})).Partition)
	}
	// Output: 0120
}

func ExampleProducer_Transact() {
	c, stop := exampleClient("debits", "credits")
	defer stop()

	producer := must(client.NewProducer(c, client.ProducerConfig[string, int64]{TransactionalID: "teller-1"}))
	transfer := func(amount int64) error {
		return producer.Transact(context.Background(), func(ctx context.Context) error {
			if err := producer.SendFunc(ctx, client.Record[string, int64]{Topic: "debits", Key: "ada", Value: amount}, nil); err != nil {
				return err
			}
			if amount > 100 {
				return errors.New("over the limit")
			}
			return producer.SendFunc(ctx, client.Record[string, int64]{Topic: "credits", Key: "bob", Value: amount}, nil)
		})
	}
	fmt.Println(transfer(500))
	fmt.Println(transfer(50))
	// Output:
	// over the limit
	// <nil>
}
