package client_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/client"
)

// placeOrders writes values to partition 0 of the topic "orders", a minute apart and ending now.
func placeOrders(c *client.Client, values ...string) {
	p := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{}))
	for i, value := range values {
		must(p.Send(context.Background(), client.Record[client.None, string]{
			Topic: "orders", Partition: new(int32(0)), Value: value, Timestamp: time.Now().Add(time.Duration(i+1-len(values)) * time.Minute),
		}))
	}
}

// printTopic prints the first n values of a topic.
func printTopic(c *client.Client, topic string, n int) {
	ctx := context.Background()
	reader := must(client.NewReader(c, client.ReaderConfig[client.None, string]{}))
	check(reader.AssignTopic(ctx, client.AtStart(), topic))
	for m, err := range reader.Messages(ctx) {
		check(err)
		fmt.Printf("%s: %s\n", topic, m.Value)
		n--
		if n == 0 {
			break
		}
	}
}

// A consumer's successor carries on at its last commit.
func ExampleConsumer() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, "tea", "jam")
	ctx := context.Background()

	for life := range 2 {
		consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{Group: "billing", Topics: []string{"orders"}}))
		for m, err := range consumer.Messages(ctx) {
			check(err)
			fmt.Println("consumer", life, "read", m.Value, "at", m.Offset)
			break
		}
		// Without this the last message is read again, as it must be if the loop was left because of a failure.
		check(consumer.Commit(ctx))
		check(consumer.Close(ctx))
	}
	// Output:
	// consumer 0 read tea at 0
	// consumer 1 read jam at 1
}

// A static member subscribes by pattern, under the protocol of KIP-848, and is told of its share.
func ExampleConsumer_rebalance() {
	c, stop := exampleClient("orders", "refunds")
	defer stop()
	placeOrders(c, "tea")
	ctx := context.Background()

	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{
		Group:      "billing",
		Pattern:    regexp.MustCompile(`^ord`),
		Balancer:   client.BalanceOnBroker,
		InstanceID: "billing-0",
		OnAssigned: func(_ context.Context, partitions []client.TopicPartition) { fmt.Println("assigned", partitions) },
		OnRevoked:  func(_ context.Context, partitions []client.TopicPartition) { fmt.Println("revoked", partitions) },
	}))
	fmt.Println(must(consumer.Poll(ctx))[0].Value)
	check(consumer.Close(ctx))
	// Output:
	// assigned [orders-0 orders-1 orders-2]
	// tea
	// revoked [orders-0 orders-1 orders-2]
}

func ExampleConsumer_CommitOffsets() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, "tea", "jam")
	ctx := context.Background()

	config := client.ConsumerConfig[client.None, string]{Group: "billing", Topics: []string{"orders"}, ManualCommit: true}
	first := must(client.NewConsumer(c, config))
	m := must(first.Poll(ctx))[0]
	check(first.CommitOffsets(ctx, map[client.TopicPartition]client.Offset{m.TopicPartition(): m.Next()}))
	check(first.Close(ctx))

	second := must(client.NewConsumer(c, config))
	fmt.Println("committed", m.Value, "and resumed at", must(second.Poll(ctx))[0].Value)
	// Output: committed tea and resumed at jam
}

// A reader has no group. It starts where it is told to, and the application keeps its position.
func ExampleReader() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, "tea", "jam", "rye")
	ctx, orders := context.Background(), client.TopicPartition{Topic: "orders", Partition: 0}

	reader := must(client.NewReader(c, client.ReaderConfig[client.None, string]{
		Fetch: client.FetchConfig{MaxMessages: 1, MaxWait: 50 * time.Millisecond},
	}))
	check(reader.Assign(client.AtTime(time.Now().Add(-110*time.Second)), orders))
	fmt.Println(must(reader.Poll(ctx))[0].Value)
	bookmark := must(reader.Position(ctx, orders))

	check(reader.Seek(client.AtOffset(0), orders))
	fmt.Println(must(reader.Poll(ctx))[0].Value)
	check(reader.Seek(client.At(bookmark), orders))
	fmt.Println(must(reader.Poll(ctx))[0].Value)
	// Output:
	// jam
	// tea
	// rye
}

func ExampleReader_pause() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx, orders := context.Background(), client.TopicPartition{Topic: "orders", Partition: 0}

	reader := must(client.NewReader(c, client.ReaderConfig[client.None, string]{}))
	check(reader.Assign(client.AtStart(), orders))
	check(reader.Pause(orders))
	placeOrders(c, "tea")
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	fmt.Println(reader.Poll(brief))

	check(reader.Resume(orders))
	fmt.Println(must(reader.Poll(ctx))[0].Value)
	// Output:
	// [] context deadline exceeded
	// tea
}

// With ResetNever, a position that the log does not have is the application's to mend.
func ExampleReset() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, "tea")
	ctx := context.Background()

	reader := must(client.NewReader(c, client.ReaderConfig[client.None, string]{Reset: client.ResetNever}))
	check(reader.Assign(client.AtOffset(70), client.TopicPartition{Topic: "orders", Partition: 0}))
	_, err := reader.Poll(ctx)
	if failure, ok := errors.AsType[*client.PartitionError](err); ok {
		fmt.Println(failure.Partition, "has no offset", failure.Offset)
		check(reader.Seek(client.AtStart(), failure.Partition))
	}
	fmt.Println(must(reader.Poll(ctx))[0].Value)
	// Output:
	// orders-0 has no offset 70
	// tea
}

// Only committed records are read, unless ReadUncommitted is set.
func ExampleFetchConfig() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx := context.Background()
	p := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{TransactionalID: "shop"}))
	check(p.Begin(ctx))
	must(p.Send(ctx, client.Record[client.None, string]{Topic: "orders", Partition: new(int32(0)), Value: "aborted"}))
	check(p.Abort(ctx))
	placeOrders(c, "tea")

	for _, fetch := range []client.FetchConfig{{}, {ReadUncommitted: true}} {
		reader := must(client.NewReader(c, client.ReaderConfig[client.None, string]{Fetch: fetch}))
		check(reader.AssignTopic(ctx, client.AtStart(), "orders"))
		for m, err := range reader.Messages(ctx) {
			fmt.Println(m.Value, err)
			break
		}
	}
	// Output:
	// tea <nil>
	// aborted <nil>
}

// Going on after a record that cannot be deserialized skips it.
func ExampleDeserializeError() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, `not JSON`, `{"Item": "tea"}`)

	type order struct{ Item string }
	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, order]{
		Group: "billing", Topics: []string{"orders"}, Value: client.JSON[order](),
	}))
	for m, err := range consumer.Messages(context.Background()) {
		if bad, ok := errors.AsType[*client.DeserializeError](err); ok {
			fmt.Printf("skipping %q at offset %d\n", bad.Message.Value, bad.Message.Offset)
			continue
		}
		fmt.Println(m.Value.Item, err)
		break
	}
	// Output:
	// skipping "not JSON" at offset 0
	// tea <nil>
}

func ExampleConsumer_AtLeastOnce() {
	c, stop := exampleClient("orders", "failed-orders")
	defer stop()
	placeOrders(c, "moon", "tea")
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{Group: "shipping", Topics: []string{"orders"}}))
	err := consumer.AtLeastOnce(ctx, client.LoopConfig{Retries: 1, DeadLetterTopic: "failed-orders"},
		func(_ context.Context, m client.Message[client.None, string]) error {
			fmt.Println("shipping", m.Value)
			if m.Value == "moon" {
				return errors.New("out of stock")
			}
			cancel()
			return nil
		})
	fmt.Println(err)
	printTopic(c, "failed-orders", 1)
	// Output:
	// shipping moon
	// shipping moon
	// shipping tea
	// context canceled
	// failed-orders: moon
}

func ExampleConsumer_AtMostOnce() {
	c, stop := exampleClient("orders")
	defer stop()
	placeOrders(c, "tea", "jam")

	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{Group: "mail", Topics: []string{"orders"}}))
	for range 2 {
		fmt.Println(consumer.AtMostOnce(context.Background(), client.LoopConfig{},
			func(_ context.Context, m client.Message[client.None, string]) error {
				return fmt.Errorf("the receipt for %s may not have been sent", m.Value)
			}))
	}
	// Output:
	// orders-0 at offset 0: the receipt for tea may not have been sent
	// orders-0 at offset 1: the receipt for jam may not have been sent
}

func ExampleExactlyOnce() {
	c, stop := exampleClient("orders", "labels")
	defer stop()
	placeOrders(c, "tea", "jam")
	ctx, cancel := context.WithCancel(context.Background())

	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{Group: "labeller", Topics: []string{"orders"}}))
	producer := must(client.NewProducer(c, client.ProducerConfig[string, string]{TransactionalID: "labeller-0"}))
	go func() {
		printTopic(c, "labels", 2)
		cancel()
	}()
	err := client.ExactlyOnce(ctx, consumer, producer, client.LoopConfig{},
		func(_ context.Context, m client.Message[client.None, string]) ([]client.Record[string, string], error) {
			return []client.Record[string, string]{{Topic: "labels", Key: "shelf", Value: strings.ToUpper(m.Value)}}, nil
		})
	fmt.Println(errors.Is(err, context.Canceled))
	// Output:
	// labels: TEA
	// labels: JAM
	// true
}
