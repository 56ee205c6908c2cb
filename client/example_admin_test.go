package client_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
)

func ExampleAdmin_CreateTopic() {
	c, stop := exampleClient()
	defer stop()
	ctx, admin := context.Background(), c.Admin()

	spec := client.TopicSpec{Name: "users", Partitions: 2, Configs: map[string]string{"cleanup.policy": "compact"}}
	check(admin.CreateTopic(ctx, spec))
	fmt.Println(errors.Is(admin.CreateTopic(ctx, spec), kerr.TopicAlreadyExists))
	check(admin.GrowTopic(ctx, "users", 4))
	fmt.Println(len(must(admin.Topic(ctx, "users")).Partitions))
	// Output:
	// true
	// 4
}

func ExampleAdmin_AlterConfigs() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx, admin, orders := context.Background(), c.Admin(), client.TopicResource("orders")

	check(admin.AlterConfigs(ctx, orders, map[string]string{"retention.ms": "60000"}))
	for _, s := range must(admin.Configs(ctx, orders)) {
		if s.Source == "DYNAMIC_TOPIC_CONFIG" {
			fmt.Println(s.Name, s.Value)
		}
	}
	// Output: retention.ms 60000
}

func ExampleAdmin_Lag() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx, admin := context.Background(), c.Admin()

	producer := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{}))
	for range 5 {
		must(producer.Send(ctx, client.Record[client.None, string]{Topic: "orders", Partition: new(int32(1))}))
	}
	check(admin.SetGroupOffsets(ctx, "billing", map[client.TopicPartition]client.Offset{{Topic: "orders", Partition: 1}: {Next: 2}}))
	for _, lag := range must(admin.Lag(ctx, "billing")) {
		fmt.Println(lag.Partition, lag.Records)
	}
	fmt.Println(must(admin.Groups(ctx)))
	// Output:
	// orders-0 0
	// orders-1 3
	// orders-2 0
	// [{billing classic Empty}]
}

func ExampleAdmin_Reassign() {
	c, stop := exampleClient("orders")
	defer stop()
	ctx, admin, first := context.Background(), c.Admin(), client.TopicPartition{Topic: "orders", Partition: 0}

	target := must(admin.Cluster(ctx)).Brokers[0].ID
	check(admin.Reassign(ctx, map[client.TopicPartition][]int32{first: {target}}))
	fmt.Println(len(must(admin.Reassignments(ctx))), "moves under way")
	fmt.Println(admin.ElectPreferredLeaders(ctx, first))
	// Output:
	// 0 moves under way
	// <nil>
}
