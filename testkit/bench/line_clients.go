package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const sdkRecordSize = 100

// goClient is a library under test, on its defaults but for compression, which is off.
type goClient struct {
	name string
	// produce gives the number of records that were acknowledged, and consume the bytes of value read.
	produce, consume func(ctx context.Context, addrs []string, topic string, records int) (int, error)
}

var goClients = []goClient{{"SDK", sdkProduce, sdkConsume}, {"franz-go", franzProduce, franzConsume}}

// measureSDK runs both clients in this process against one broker. Each figure spans
// a client's whole life, from before it connects until it is closed.
func measureSDK(b *bench) {
	g, records := b.brokers()[0], int(b.RoundBytes/4/sdkRecordSize)+1
	rates, costs := map[string]float64{}, map[string]float64{}
	order := slices.Clone(goClients)
	for range b.Rounds {
		for _, c := range order {
			topic := g.newTopic(ratePartitions)
			g.awaitWritable(topic)
			measure := func(verb string, run func(context.Context, []string, string, int) (int, error), want int) {
				ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
				defer cancel()
				runtime.GC()
				cpu, start := ownCPU(b.t), time.Now()
				got, err := run(ctx, g.Addrs(), topic, records)
				elapsed, name := time.Since(start), verb+" 100 B records, "+c.name
				cpu = ownCPU(b.t) - cpu
				rig.Check(b.t, err)
				if got != want {
					b.t.Fatalf("%s: counted %d, want %d", name, got, want)
				}
				rates[verb+c.name], costs[verb+c.name] = float64(records)/elapsed.Seconds(), float64(cpu)/float64(records)
				b.report.add(g.system, name, "records/s", rates[verb+c.name])
				b.report.add(g.system, name+": the client's CPU", "ns a record", costs[verb+c.name])
			}
			measure("produce", c.produce, records)
			measure("consume", c.consume, records*sdkRecordSize)
			g.deleteTopic(topic)
		}
		for _, verb := range []string{"produce", "consume"} {
			b.report.add(g.system, verb+": the SDK's rate over franz-go's", "×", rates[verb+"SDK"]/rates[verb+"franz-go"], atLeast(1, absolute))
			b.report.add(g.system, verb+": the SDK's CPU over franz-go's", "×", costs[verb+"SDK"]/costs[verb+"franz-go"], atMost(1, absolute))
		}
		slices.Reverse(order)
	}
}

func ownCPU(t rig.T) time.Duration {
	cpu, err := cpuTime(os.Getpid())
	rig.Check(t, err)
	return cpu
}

func sdkProduce(ctx context.Context, addrs []string, topic string, records int) (written int, err error) {
	c, err := client.New(client.Config{Brokers: addrs})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Close(ctx)) }()
	p, err := client.NewProducer(c, client.ProducerConfig[[]byte, []byte]{})
	if err != nil {
		return 0, err
	}
	value, acknowledged := make([]byte, sdkRecordSize), 0
	count := func(_ client.Result, err error) {
		if err == nil {
			acknowledged++
		}
	}
	for range records {
		if err := p.SendFunc(ctx, client.Record[[]byte, []byte]{Topic: topic, Value: value}, count); err != nil {
			return 0, err
		}
	}
	if err := p.Flush(ctx); err != nil {
		return 0, err
	}
	return acknowledged, nil
}

func sdkConsume(ctx context.Context, addrs []string, topic string, records int) (size int, err error) {
	c, err := client.New(client.Config{Brokers: addrs})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Close(ctx)) }()
	r, err := client.NewReader(c, client.ReaderConfig[[]byte, []byte]{})
	if err != nil {
		return 0, err
	}
	if err := r.AssignTopic(ctx, client.AtStart(), topic); err != nil {
		return 0, err
	}
	for records > 0 {
		messages, err := r.Poll(ctx)
		if err != nil {
			return 0, err
		}
		for i := range messages {
			size += len(messages[i].Value)
		}
		records -= len(messages)
	}
	return size, nil
}

func franzProduce(ctx context.Context, addrs []string, topic string, records int) (int, error) {
	// Its default buffer of 10,000 records would hold it back. This is the SDK's 32 MiB.
	c, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(32<<20/sdkRecordSize))
	if err != nil {
		return 0, err
	}
	defer c.Close()
	value, acknowledged := make([]byte, sdkRecordSize), 0
	// Records are reused, so that it is not charged for allocating them.
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	count := func(r *kgo.Record, err error) {
		spare.Put(r)
		if err == nil {
			acknowledged++
		}
	}
	for range records {
		r := spare.Get().(*kgo.Record)
		*r = kgo.Record{Topic: topic, Value: value}
		c.Produce(ctx, r, count)
	}
	if err := c.Flush(ctx); err != nil {
		return 0, err
	}
	return acknowledged, nil
}

func franzConsume(ctx context.Context, addrs []string, topic string, records int) (size int, err error) {
	c, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.ConsumeTopics(topic))
	if err != nil {
		return 0, err
	}
	defer c.Close()
	for records > 0 {
		fetches := c.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return 0, fmt.Errorf("franz-go: %w", err)
		}
		fetches.EachRecord(func(r *kgo.Record) { size, records = size+len(r.Value), records-1 })
	}
	return size, nil
}

var (
	producerSummary = regexp.MustCompile(`(?m)^(\d+) records sent, ([\d.]+) records/sec.* 99th`)
	// The columns taken are data.consumed.in.nMsg and fetch.nMsg.sec.
	consumerSummary = regexp.MustCompile(`(?m)^(?:[^,\n]+, ){4}(\d+), .*, ([\d.]+)$`)
)

// measureJavaTools runs Kafka's own load tools. They take more CPU than either
// broker, so on few cores they show mostly themselves.
func measureJavaTools(b *bench) {
	records := strconv.FormatInt(b.RoundBytes/8000+1, 10)
	hasDefaults := slices.DeleteFunc(b.brokers(), func(g *target) bool { return !g.hasDefaults() })
	b.compare(hasDefaults, func(g *target) {
		topic := g.newTopic(ratePartitions)
		g.awaitWritable(topic)
		tool := func(class string, summary *regexp.Regexp, args ...string) {
			args = append(args, "--bootstrap-server", g.Bootstrap(), "--topic", topic, "--num-records", records)
			before := g.usage()
			rate, err := parseSummary(rig.Output(b.t, "", rig.Tool(b.t, class, args...)...), summary, records)
			rig.Check(b.t, err)
			b.report.add(g.system, class+", 1 KB records", "records/s", rate)
			b.report.add(g.system, class+": the broker's CPU", "s", (g.usage().cpu - before.cpu).Seconds())
		}
		tool("ProducerPerformance", producerSummary, "--record-size", "1000", "--throughput", "-1")
		tool("ConsumerPerformance", consumerSummary, "--group", topic)
		g.deleteTopic(topic)
	})
}

func parseSummary(output string, summary *regexp.Regexp, records string) (rate float64, err error) {
	match := summary.FindStringSubmatch(output)
	if match == nil || match[1] != records {
		return 0, fmt.Errorf("no summary of %s records in:\n%s", records, output)
	}
	return strconv.ParseFloat(match[2], 64)
}
