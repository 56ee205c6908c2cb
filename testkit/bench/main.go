// Command bench measures Troupe and Apache Kafka in alternation, in one run on one
// machine, and prints the results side by side. docs/performance.md gives the method.
//
// This package is the broker's own and may change in any release.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// A line is one experiment, which records any number of metrics. To add one, write
// its function and list it here.
type line struct {
	name, about string
	// brokers is the size of the warmed clusters that the line shares with its
	// neighbours in the list, or 0 if it starts its own.
	brokers int
	run     func(*bench)
}

var lines = []line{
	{"start", "launch to ready and to the first write; idle memory", 0, measureStart},
	{"rate", "produce and consume rates, CPU and memory of one broker", 1, measureRates},
	{"tail", "consume rate at the end of a growing log", 1, measureTail},
	{"latency", "end-to-end p99 at half of Kafka's top rate", 1, measureLatency},
	{"connection", "produce rate on one connection", 1, measureOneConnection},
	{"single", "one record a request on 64 connections", 1, measureSingleRecords},
	{"compressed", "produce rate with LZ4 and zstd", 1, measureCompressed},
	{"sdk", "rate and CPU of the Go SDK against franz-go's (first system only)", 1, measureSDK},
	{"java", "Kafka's ProducerPerformance and ConsumerPerformance", 1, measureJavaTools},
	{"tls", "produce and consume rates and CPU of one broker under TLS", 0, measureTLS},
	{"rate3", "rate with 3 brokers and 3 replicas", 3, measureRates},
	{"latency3", "latency with 3 brokers and 3 replicas", 3, measureLatency},
	{"failover", "time until writes resume after kill -9 and SIGSTOP", 0, measureFailover},
	{"wide", "the same with 3,000 partitions", 0, measureWideFailover},
	{"idle", "CPU and memory of 10,000 idle partitions", 0, measureIdle},
	{"dense", "the same for 100,000, and the time to restart with them (Troupe only)", 0, measureDense},
	{"scale", "growth of CPU and memory with ten times the topics, ACLs and group members (Troupe only)", 0, measureScale},
	{"size", "1 GB against 10 GB of log (first system only)", 0, measureSize},
	{"behind", "produce latency beside a reader that needs the disk", 0, measureBehind},
	{"compaction", "produce latency while a log is compacted (first system only)", 0, measureCompaction},
	{"metrics", "share of a saturated broker's CPU that its metrics take (Troupe only)", 0, measureMetrics},
	{"export", "peak memory and rate of troupe export on 5 GB (first system only)", 0, measureExport},
	{"wordcount", "rate and memory of a word count in the Go library against Kafka Streams (first system only)", 0, measureWordCount},
	{"soak", "elections under saturating load (first system only)", 0, measureSoak},
}

// options is the sizes of a run.
type options struct {
	Rounds     int           `json:"rounds"`
	SlowRounds int           `json:"slow_rounds"`
	Round      time.Duration `json:"round_ns"`
	RoundBytes int64         `json:"round_bytes"`
	WarmUp     time.Duration `json:"warm_up_ns"`
	Clients    int           `json:"clients"`
	Pace       float64       `json:"pace_mb_per_s"`
	Partitions int           `json:"partitions"`
	Scale      int           `json:"scale"`
	LogBytes   int64         `json:"log_bytes"`
	Keys       int           `json:"keys"`
	Soak       time.Duration `json:"soak_ns"`
}

// quick sizes show that the benchmark works, and nothing about speed.
var quick = options{
	Rounds: 1, SlowRounds: 1, Round: 100 * time.Millisecond, RoundBytes: 8 << 20, Clients: 2,
	Partitions: 20, Scale: 20, LogBytes: 2 << 20, Keys: 5000, Soak: time.Second,
}

// bench is what a line works with.
type bench struct {
	options
	t       rig.T
	systems []*system
	// shared is the warmed clusters of a line that asks for them.
	shared []*target
	report *report
}

func main() {
	runChildIfAsked()
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// children has the jobs that need a process of their own. This program runs
// one of them, and nothing else, if its first argument names it.
var children = map[string]func(args []string) error{"child-pipe": servePipe, "child-reader": readLog, "child-wordcount": countWords}

func runChildIfAsked() {
	if len(os.Args) < 2 || children[os.Args[1]] == nil {
		return
	}
	if err := children[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, os.Args[1]+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// childCommand gives the command line that runs one of the children.
func childCommand(t rig.T, args ...string) []string {
	self, err := os.Executable()
	rig.Check(t, err)
	return append([]string{self}, args...)
}

func run(args []string) error {
	var o options
	known := knownSystems()
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&o.Rounds, "rounds", 5, "measurements of each figure")
	flags.DurationVar(&o.Round, "round", time.Second, "length of one measurement of a rate")
	flags.Int64Var(&o.RoundBytes, "round-bytes", 1536<<20, "end a round early once it has put this much on disk")
	flags.DurationVar(&o.WarmUp, "warm-up", 30*time.Second, "load before rates are measured, for a lone JVM; a cluster gets five times that")
	flags.StringVar(&consulDisk, "consul-disk", "", "`folder` for Consul's data (default beside the brokers' logs)")
	flags.IntVar(&o.Clients, "clients", 3, "producers, and consumers")
	flags.IntVar(&o.SlowRounds, "slow-rounds", 1, "measurements of Kafka's failovers, which take 10 s or more each")
	flags.Float64Var(&o.Pace, "pace", 0, "MB/s at which latency is measured (default half of Kafka's top rate)")
	flags.IntVar(&o.Partitions, "partitions", 10_000, "partitions of the idle broker; the wide failover has three tenths of them, and the dense line ten times as many")
	flags.IntVar(&o.Scale, "scale", 500, "topics in the smaller run of the scale line, which also makes twice as many ACLs and three fifths as many members")
	flags.Int64Var(&o.LogBytes, "log-bytes", 1<<30, "size of the small log; the large one has ten times that")
	flags.IntVar(&o.Keys, "keys", 1_000_000, "keys in the compacted log")
	flags.DurationVar(&o.Soak, "soak", 5*time.Minute, "length of the saturating load")
	small := flags.Bool("quick", false, "use tiny sizes instead, only to see that the benchmark works")
	lineNames := flags.String("lines", "", "comma-separated lines to run (default all):"+describeLines())
	systemNames := flags.String("systems", "", "comma-separated systems, of troupe, kafka, kafka-tuned and pipe (default all)")
	baselinePath := flags.String("baseline", "", "also measure the earlier troupe binary at this `path`, and give the ratios to it")
	jsonPath := flags.String("json", "", "also write every measurement to this `file`")
	for _, family := range []string{troupe, kafka} {
		flags.Func(strings.ToLower(family)+"-set", "a broker setting for "+family+", as `KEY=VALUE`; may be repeated", func(setting string) error {
			for _, s := range known {
				if s.family == family {
					s.settings = append(s.settings, setting)
				}
			}
			return nil
		})
	}
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *small {
		o = quick
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; -h lists the options", flags.Arg(0))
	}
	if min(o.Rounds, o.Clients, o.SlowRounds, o.Partitions, o.Scale, o.Keys) < 1 || min(o.Round, o.Soak) <= 0 || min(o.RoundBytes, o.LogBytes) < 1 || o.Pace < 0 {
		return errors.New("counts, sizes and durations must be positive")
	}
	chosen, lineErr := choose("line", lines, *lineNames, func(l line) string { return l.name })
	systems, systemErr := choose("system", known, *systemNames, func(s *system) string { return s.name })
	if err := errors.Join(lineErr, systemErr); err != nil {
		return err
	}

	if *baselinePath != "" {
		earlier, err := newBaseline(*baselinePath, known[0].settings)
		if err != nil {
			return err
		}
		systems = slices.Insert(systems, 1, earlier)
	}

	r := newReport(o, systems)
	save := func() error { return r.writeJSON(*jsonPath) }
	err := runLines(bench{options: o, systems: systems, report: r}, chosen, save)
	fmt.Print("\n", r.markdown())
	return err
}

// runLines saves the report after each line. A line that fails loses its own
// figures, and the next one gets new clusters.
func runLines(b bench, todo []line, save func() error) error {
	var failures []error
	for len(todo) > 0 {
		group := todo[:1]
		for n := group[0].brokers; n > 0 && len(group) < len(todo) && todo[len(group)].brokers == n; {
			group = todo[:len(group)+1]
		}
		var current atomic.Int32 // an interrupted line may still be running
		err := rig.Run(func(t rig.T) {
			b := b
			b.t = t
			for i, l := range group {
				current.Store(int32(i))
				fmt.Fprintf(os.Stderr, "== %s, at %.0f s: %s\n", l.name, time.Since(b.report.Started).Seconds(), l.about)
				b.report.begin(l.name)
				if i == 0 && l.brokers > 0 {
					b.shared = b.startWarm(l.brokers)
				}
				l.run(&b)
				rig.Check(t, save())
			}
		})
		if err != nil {
			b.report.discard()
			failures = append(failures, fmt.Errorf("line %s: %w", group[current.Load()].name, err), save())
		}
		if errors.Is(err, rig.ErrInterrupted) {
			break
		}
		todo = todo[current.Load()+1:]
	}
	return errors.Join(failures...)
}

func describeLines() string {
	var text strings.Builder
	for _, l := range lines {
		fmt.Fprintf(&text, "\n  %-11s %s", l.name, l.about)
	}
	return text.String()
}

// choose gives the items that a comma-separated list names, or all for an empty one.
func choose[T any](kind string, items []T, list string, name func(T) string) ([]T, error) {
	if list == "" {
		return items, nil
	}
	var chosen []T
	for want := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(items, func(item T) bool { return strings.EqualFold(name(item), strings.TrimSpace(want)) })
		if i < 0 {
			return nil, fmt.Errorf("no %s is called %q; -h lists them", kind, want)
		}
		chosen = append(chosen, items[i])
	}
	return chosen, nil
}

// alternate measures each item once a round. It reverses the order every round,
// so that a machine whose speed drifts favours none.
func alternate[T any](rounds int, items []T, measure func(T)) {
	order := slices.Clone(items)
	for range rounds {
		for _, item := range order {
			measure(item)
		}
		slices.Reverse(order)
	}
}
