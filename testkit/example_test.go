package testkit_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit"
)

// TestWritesSurviveTheLeader is the example of docs/testkit.md.
func TestWritesSurviveTheLeader(t *testing.T) {
	cluster := testkit.NewCluster(t, testkit.Brokers(3))
	cluster.CreateTopic("orders", 1, "min.insync.replicas=2")

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.MetadataMinAge(20*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	cluster.FailNext(kmsg.Produce, kerr.NotEnoughReplicas)
	for want := range int64(3) {
		record, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).First()
		if err != nil || record.Offset != want {
			t.Fatalf("write %d: offset %d, %v", want, record.Offset, err)
		}
		leader := cluster.Leader("orders", 0)
		leader.Kill()
		leader.Restart()
	}
}

func ExampleNewCluster() {
	t := new(exampleTest) // In a test, this is the *testing.T.
	defer t.end()

	cluster := testkit.NewCluster(t)
	cluster.CreateTopic("orders", 1)

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumeTopics("orders"))
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer client.Close()
	ctx := context.Background()
	client.Produce(ctx, &kgo.Record{Topic: "orders", Value: []byte("one espresso")}, nil)
	fmt.Println(string(client.PollFetches(ctx).Records()[0].Value))
	// Output: one espresso
}

func ExampleBroker_Kill() {
	t := new(exampleTest)
	defer t.end()

	cluster := testkit.NewCluster(t, testkit.Brokers(3))
	cluster.CreateTopic("orders", 1, "min.insync.replicas=2")
	send := producer(t, cluster)
	send("before")

	leader := cluster.Leader("orders", 0)
	leader.Kill()
	send("without the first leader")

	leader.Restart()
	cluster.MoveLeader("orders", 0, leader)
	send("with it again")
	// Output:
	// before: offset 0
	// without the first leader: offset 1
	// with it again: offset 2
}

func ExampleCluster_FailNext() {
	t := new(exampleTest)
	defer t.end()

	cluster := testkit.NewCluster(t)
	cluster.CreateTopic("orders", 1)
	send := producer(t, cluster)

	cluster.FailNext(kmsg.Produce, kerr.NotEnoughReplicas)
	send("retried by the client")
	cluster.FailNext(kmsg.Produce, kerr.TopicAuthorizationFailed)
	send("refused")
	// Output:
	// retried by the client: offset 0
	// refused: TOPIC_AUTHORIZATION_FAILED: Not authorized to access topics: [Topic authorization failed.]
}

func ExampleCluster_StallNext() {
	t := new(exampleTest)
	defer t.end()

	cluster := testkit.NewCluster(t)
	cluster.CreateTopic("orders", 1)
	send := producer(t, cluster)

	stall := cluster.StallNext(kmsg.Produce)
	done := make(chan struct{})
	go func() {
		send("held up")
		close(done)
	}()
	stall.Wait()
	fmt.Println("the request is at the broker")
	stall.Release()
	<-done
	// Output:
	// the request is at the broker
	// held up: offset 0
}

// producer returns a function that writes a record and prints what became of it.
func producer(t testkit.TB, cluster *testkit.Cluster) func(value string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.MetadataMinAge(20*time.Millisecond))
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(client.Close)
	return func(value string) {
		record, err := client.ProduceSync(context.Background(), &kgo.Record{Topic: "orders", Value: []byte(value)}).First()
		if err != nil {
			fmt.Printf("%s: %v\n", value, err)
			return
		}
		fmt.Printf("%s: offset %d\n", value, record.Offset)
	}
}

// exampleTest stands in for the *testing.T that an example does not have.
type exampleTest struct{ cleanups []func() }

func (*exampleTest) Helper()                           {}
func (*exampleTest) Logf(string, ...any)               {}
func (*exampleTest) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (t *exampleTest) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleTest) TempDir() string {
	dir, err := os.MkdirTemp("", "troupe-example-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *exampleTest) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}
