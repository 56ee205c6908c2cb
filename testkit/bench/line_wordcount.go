package main

import (
	"context"
	_ "embed"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

//go:embed testdata/WordCount.java
var wordCountJava []byte

const (
	vocabulary     = 20_000
	wordsPerLine   = 10
	wordPartitions = 4
)

// countWords is the Go application. It takes the broker's address, and has a process of its
// own so that its memory can be measured.
func countWords(args []string) error {
	var t streams.Topology
	lines := streams.From(&t, streams.Source[client.None, string]{Topic: "go-lines"})
	words := streams.FlatMap(lines, func(_ client.None, line string, emit func(string, client.None)) error {
		for word := range strings.SplitSeq(line, " ") {
			emit(word, client.None{})
		}
		return nil
	})
	streams.Count(words, "words").To("go-counts")
	c, err := client.New(client.Config{Brokers: args})
	if err != nil {
		return err
	}
	app, err := streams.New(c, &t, streams.Config{Name: "go", ExactlyOnce: true})
	if err != nil {
		return err
	}
	return app.Run(context.Background())
}

// counter is one of the two applications, with its topics.
type counter struct {
	*rig.Process
	library, id string
	counts      *client.Reader[string, int64]
	rounds      int64
	// The latest round's words a second, and the peak of resident memory in MB.
	rate, memory float64
}

// text is one round's input.
type text struct {
	lines []string
	// counts has each word's, and producer writes the lines.
	counts   map[string]int64
	producer *client.Producer[client.None, string]
}

// measureWordCount runs the same application in both libraries, against one broker.
// Each has one processing thread, state in memory, exactly once and a commit every 100 ms.
func measureWordCount(b *bench) {
	g := b.systems[0].start(b.t, 1, "group.initial.rebalance.delay.ms=0")
	c, err := client.New(client.Config{Brokers: g.Addrs()})
	rig.Check(b.t, err)
	b.t.Cleanup(func() { rig.Check(b.t, c.Close(context.Background())) })
	input := newText(int(b.RoundBytes>>12) + 1)
	input.producer, err = client.NewProducer(c, client.ProducerConfig[client.None, string]{TransactionalID: "lines"})
	rig.Check(b.t, err)

	source := filepath.Join(b.t.TempDir(), "WordCount.java")
	rig.Check(b.t, os.WriteFile(source, wordCountJava, 0o600))
	ours := &counter{library: "streams", id: "go", Process: rig.NewProcess(b.t, "Go word count", childCommand(b.t, "child-wordcount", g.Bootstrap())...)}
	// Left alone, a JVM sizes its heap by the machine, which would say nothing of the library.
	theirs := &counter{library: "Kafka Streams", id: "java", Process: rig.NewProcess(b.t, "Java word count", "java", "-Xmx256m",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", rig.CompileJava(b.t, source), "WordCount", g.Bootstrap(), b.t.TempDir())}
	order := []*counter{ours, theirs}
	for _, app := range order {
		g.CreateTopic(app.id+"-lines", wordPartitions, 1)
		g.CreateTopic(app.id+"-counts", wordPartitions, 1)
		app.counts, err = client.NewReader(c, client.ReaderConfig[string, int64]{})
		rig.Check(b.t, err)
		rig.Check(b.t, app.counts.AssignTopic(context.Background(), client.AtStart(), app.id+"-counts"))
		app.Launch()
		app.count(b.t, input)
	}
	for start := time.Now(); time.Since(start) < 2*b.WarmUp; {
		theirs.count(b.t, input)
	}
	for range b.Rounds {
		for _, app := range order {
			app.count(b.t, input)
			b.report.add(g.system, "word count, "+app.library, "words/s", app.rate)
			b.report.add(g.system, "word count, "+app.library+": peak resident memory", "MB", app.memory)
		}
		b.report.add(g.system, "word count: the rate over Kafka Streams'", "×", ours.rate/theirs.rate, atLeast(1, absolute))
		b.report.add(g.system, "word count: the memory over Kafka Streams'", "×", ours.memory/theirs.memory, atMost(0.2, absolute))
		slices.Reverse(order)
	}
}

// newText draws words by Zipf's law, as a language does.
func newText(lines int) *text {
	t := &text{counts: map[string]int64{}}
	ranks := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.05, 2, vocabulary-1)
	words := make([]string, wordsPerLine)
	for range lines {
		for i := range words {
			words[i] = "word" + strconv.FormatUint(ranks.Uint64(), 36)
			t.counts[words[i]]++
		}
		t.lines = append(t.lines, strings.Join(words, " "))
	}
	return t
}

// count writes the text in one transaction, so that it appears at once, and times
// the application from then until every word's committed count is right.
func (app *counter) count(t rig.T, input *text) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*rig.Patience)
	defer cancel()
	rig.Check(t, input.producer.Transact(ctx, func(ctx context.Context) error {
		for i, line := range input.lines {
			record := client.Record[client.None, string]{Topic: app.id + "-lines", Partition: new(int32(i % wordPartitions)), Value: line}
			if err := input.producer.SendFunc(ctx, record, nil); err != nil {
				return err
			}
		}
		return nil
	}))
	app.rounds++
	start, right := time.Now(), map[string]bool{}
	for len(right) < len(input.counts) {
		messages, err := app.counts.Poll(ctx)
		rig.Check(t, err)
		for _, m := range messages {
			if want := app.rounds * input.counts[m.Key]; m.Value > want {
				t.Fatalf("%s counted %q %d times, want %d", app.library, m.Key, m.Value, want)
			} else if m.Value == want {
				right[m.Key] = true
			}
		}
	}
	app.rate = float64(len(input.lines)*wordsPerLine) / time.Since(start).Seconds()

	status, err := processStatus(app.PID())
	rig.Check(t, err)
	app.memory = float64(status.VmHWM) / 1e6
}
