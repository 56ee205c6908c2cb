package streams_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/streamstest"
	"github.com/troupe-mq/troupe/testkit"
)

func wordCount() (*streams.Topology, streams.Table[string, int64]) {
	t := new(streams.Topology)
	lines := streams.From(t, streams.Source[client.None, string]{Topic: "lines"})
	words := streams.FlatMap(lines, func(_ client.None, line string, emit func(string, client.None)) error {
		for word := range strings.FieldsSeq(strings.ToLower(line)) {
			emit(word, client.None{})
		}
		return nil
	})
	counts := streams.Count(words, "words")
	counts.To("word-counts")
	return t, counts
}

func Example() {
	host := new(exampleHost)
	defer host.close()
	brokers := testkit.NewCluster(host, testkit.Setting("group.initial.rebalance.delay.ms", "0"))
	brokers.CreateTopic("lines", 3)
	brokers.CreateTopic("word-counts", 3)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	c := must(client.New(client.Config{Brokers: brokers.Addrs()}))
	topology, counts := wordCount()
	app := must(streams.New(c, topology, streams.Config{Name: "wordcount", ExactlyOnce: true}))
	done := make(chan error)
	go func() { done <- app.Run(ctx) }()

	lines := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{}))
	must(lines.Send(ctx, client.Record[client.None, string]{Topic: "lines", Value: "To be or not to be"}))
	for range time.Tick(10 * time.Millisecond) {
		if n, _, err := counts.Get(app.State(), "be"); err == nil && n == 2 {
			fmt.Println("be:", n)
			break
		}
	}

	stop()
	check(<-done)
	check(c.Close(context.Background()))
	// Output: be: 2
}

func Example_driver() {
	t := new(exampleHost) // In a test, this is the *testing.T.
	defer t.close()

	topology, _ := wordCount()
	d := streamstest.New(t, topology, streams.Config{})
	streamstest.NewTopic[client.None, string](d, "lines", nil, nil).Send(client.None{}, "To be or not to be")
	for _, r := range streamstest.NewTopic[string, int64](d, "word-counts", nil, nil).Read() {
		fmt.Println(r.Key, r.Value)
	}
	// Output:
	// to 2
	// be 2
	// or 1
	// not 1
}

func ExampleCountWindows() {
	t := new(exampleHost)
	defer t.close()
	var topology streams.Topology

	views := streams.From(&topology, streams.Source[string, client.None]{Topic: "views"})
	perMinute := streams.CountWindows(views, "per-minute", streams.TimeWindows{Size: time.Minute, Grace: 10 * time.Second, Final: true})
	perMinute.To("views-per-minute")

	d := streamstest.New(t, &topology, streams.Config{})
	in := streamstest.NewTopic[string, client.None](d, "views", nil, nil)
	for _, second := range []int{5, 65, 50, 70, 55} { // 50 is out of order, and 55 is late.
		in.SendAt("/home", client.None{}, d.Now().Add(time.Duration(second)*time.Second))
	}
	for _, r := range streamstest.NewTopic(d, "views-per-minute", streams.WindowedKey(client.String()), client.Int64()).Read() {
		fmt.Println(r.Key.Key, r.Key.Start.UTC().Format(time.TimeOnly), r.Value)
	}
	fmt.Println("late:", d.Stats().Late)
	// Output:
	// /home 00:00:00 2
	// late: 1
}

// watchdog reports each device that has been silent for a minute.
type watchdog struct{}

func (watchdog) Process(c *streams.Context[string, int64, string], _ client.None) error {
	if deadline, ok := c.State(); ok {
		c.CancelTimer(streams.Timer{At: time.UnixMilli(deadline), Wall: true})
	}
	deadline := c.Now().Add(time.Minute)
	c.SetTimer(streams.Timer{At: deadline, Wall: true})
	c.SetState(deadline.UnixMilli())
	return nil
}

func (watchdog) Fire(c *streams.Context[string, int64, string], _ streams.Timer) error {
	c.ClearState()
	c.Emit("silent")
	return nil
}

func ExampleProcess() {
	t := new(exampleHost)
	defer t.close()
	var topology streams.Topology

	pings := streams.From(&topology, streams.Source[string, client.None]{Topic: "pings"})
	alarms, _ := streams.Process(pings, "deadlines", nil, watchdog{})
	alarms.To("alarms")

	d := streamstest.New(t, &topology, streams.Config{})
	in := streamstest.NewTopic[string, client.None](d, "pings", nil, nil)
	in.Send("pump", client.None{})
	in.Send("valve", client.None{})
	d.Advance(40 * time.Second)
	in.Send("pump", client.None{})
	d.Advance(40 * time.Second)
	for _, r := range streamstest.NewTopic[string, string](d, "alarms", nil, nil).Read() {
		fmt.Println(r.Key, r.Value)
	}
	// Output: valve silent
}
