package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/cluster"
)

func ExampleStart() {
	dir, err := os.MkdirTemp("", "troupe-example-")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	ctx := context.Background()
	broker, err := cluster.Start(ctx, cluster.Config{
		DataDir:  dir,
		Listen:   "127.0.0.1:0",
		Settings: map[string]string{"log.retention.hours": "24"},
	})
	if err != nil {
		log.Panic(err)
	}

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.AllowAutoTopicCreation())
	if err != nil {
		log.Panic(err)
	}
	record, err := client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).First()
	fmt.Println(record.Offset, err)
	client.Close()

	fmt.Println(broker.Close())
	// Output:
	// 0 <nil>
	// <nil>
}
