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
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// A line is one experiment. It starts its own brokers, and records any number of
// metrics. To add one, write its function and list it here.
type line struct {
	name, about string
	run         func(*bench)
}

var lines = []line{
	{"start", "launch to ready and to the first write; idle memory", measureStart},
	{"rate", "produce and consume rates, CPU and memory of one broker", measureOneBroker},
	{"replicated", "the same with 3 brokers and 3 replicas", measureThreeBrokers},
	{"failover", "time until writes resume after kill -9 and SIGSTOP", measureFailover},
	{"compaction", "produce latency while a log is compacted (first system only)", measureCompaction},
	{"soak", "elections under saturating load (first system only)", measureSoak},
}

// options is the sizes of a run.
type options struct {
	Rounds     int           `json:"rounds"`
	Round      time.Duration `json:"round_ns"`
	RoundBytes int64         `json:"round_bytes"`
	WarmUp     time.Duration `json:"warm_up_ns"`
	Clients    int           `json:"clients"`
	Failovers  int           `json:"failovers"`
	Keys       int           `json:"keys"`
	Soak       time.Duration `json:"soak_ns"`
}

// quick sizes show that the benchmark works, and nothing about speed.
var quick = options{Rounds: 1, Round: 100 * time.Millisecond, RoundBytes: 8 << 20, Clients: 2, Failovers: 1, Keys: 5000, Soak: time.Second}

// bench is what a line works with.
type bench struct {
	options
	t       rig.T
	systems []*system
	report  *report
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	var o options
	known := knownSystems()
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.IntVar(&o.Rounds, "rounds", 5, "measurements of each figure")
	flags.DurationVar(&o.Round, "round", 2*time.Second, "length of one measurement of a rate")
	flags.Int64Var(&o.RoundBytes, "round-bytes", 1536<<20, "end a round early once it has put this much on disk")
	flags.DurationVar(&o.WarmUp, "warm-up", 20*time.Second, "load before rates are measured, for each JVM in the cluster")
	flags.IntVar(&o.Clients, "clients", 3, "producers, and consumers")
	flags.IntVar(&o.Failovers, "failovers", 3, "measurements of each kind of failure")
	flags.IntVar(&o.Keys, "keys", 1_000_000, "keys in the compacted log")
	flags.DurationVar(&o.Soak, "soak", 5*time.Minute, "length of the saturating load")
	small := flags.Bool("quick", false, "use tiny sizes instead, only to see that the benchmark works")
	lineNames := flags.String("lines", "", "comma-separated lines to run (default all):"+describeLines())
	systemNames := flags.String("systems", "troupe,kafka", "comma-separated systems; ratios are the first over each other")
	jsonPath := flags.String("json", "", "also write every measurement to this `file`")
	for _, s := range known {
		flags.Func(strings.ToLower(s.name)+"-set", "a broker setting for "+s.name+", as `KEY=VALUE`; may be repeated", func(setting string) error {
			s.settings = append(s.settings, setting)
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
	if min(o.Rounds, o.Clients, o.Failovers, o.Keys) < 1 || min(o.Round, o.Soak) <= 0 || o.RoundBytes < 1 {
		return errors.New("counts, sizes and durations must be positive")
	}
	chosen, lineErr := choose("line", lines, *lineNames, func(l line) string { return l.name })
	systems, systemErr := choose("system", known, *systemNames, func(s *system) string { return s.name })
	if err := errors.Join(lineErr, systemErr); err != nil {
		return err
	}

	r := newReport(o, systems)
	var failures []error
	for _, l := range chosen {
		fmt.Fprintf(os.Stderr, "== %s: %s\n", l.name, l.about)
		r.begin(l.name)
		err := rig.Run(func(t rig.T) { l.run(&bench{options: o, t: t, systems: systems, report: r}) })
		if err != nil {
			r.discard()
			failures = append(failures, fmt.Errorf("line %s: %w", l.name, err))
		}
		if errors.Is(err, rig.ErrInterrupted) {
			break
		}
	}
	fmt.Print("\n", r.markdown())
	if *jsonPath != "" {
		failures = append(failures, r.writeJSON(*jsonPath))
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
