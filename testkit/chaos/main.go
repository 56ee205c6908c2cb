// Chaos runs three broker processes and a Consul under seeded faults and a paced
// load, and fails if the clients' history or the brokers' files show an anomaly.
// docs/testing.md describes it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// libraries are the clients that can drive the load.
var libraries = map[string]workload.Client{"franz-go": workload.Franz{}, "sdk": workload.SDK{}}

// A run that did less than this in each minute has shown too little to pass.
const faultsPerMinute, recordsPerMinute = 5, 50_000

type options struct {
	duration time.Duration
	kinds    []fault
	load     workload.Config
}

func main() {
	o, err := parse(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(2)
	}
	folder, err := os.MkdirTemp("", "troupe-chaos-")
	if err == nil {
		err = rig.Run(func(t rig.T) { run(t, o, folder, os.Stdout) })
	}
	if err == nil || errors.Is(err, rig.ErrInterrupted) {
		err = errors.Join(err, os.RemoveAll(folder))
	} else {
		err = fmt.Errorf("%w\nthe timeline, logs and data folders are in %s\nthe same faults again: go run ./testkit/chaos %s",
			err, folder, strings.Join(append(os.Args[1:], fmt.Sprint("-seed ", o.load.Seed)), " "))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
	}
	flags := flag.NewFlagSet("chaos", flag.ContinueOnError)
	flags.DurationVar(&o.duration, "time", 20*time.Minute, "how long faults go on")
	flags.Uint64Var(&o.load.Seed, "seed", 0, "draws the faults and the clients' choices (default: at random)")
	flags.BoolVar(&o.load.LeaderAck, "leader-ack", false, "produce with acks=1 but judge as acks=all, to see the run fail")
	only := flags.String("faults", strings.Join(names, ","), "the kinds of fault to inject")
	library := flags.String("client", "franz-go", "the client library: "+strings.Join(slices.Sorted(maps.Keys(libraries)), ", "))
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 || o.duration <= 0 {
		return o, errors.New("it takes flags only, and -time must be positive")
	}
	o.load.Client = libraries[*library]
	if o.load.Client == nil {
		return o, fmt.Errorf("there is no client %q", *library)
	}
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return o, fmt.Errorf("there is no fault %q, only %s", name, strings.Join(names, ", "))
		}
		o.kinds = append(o.kinds, faults[i])
	}
	if o.load.Seed == 0 {
		o.load.Seed = 1 + rand.Uint64N(1e9)
	}
	o.load.Rate = 2000
	return o, nil
}

func run(t rig.T, o options, folder string, out io.Writer) {
	timeline, err := os.Create(filepath.Join(folder, "timeline"))
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, timeline.Close()) })
	out = io.MultiWriter(out, timeline)
	fmt.Fprintf(out, "seed %d, for %v\n", o.load.Seed, o.duration)

	s := deploy(t, folder)
	o.load.Bootstrap = s.bootstrap()
	n := &injector{
		deployment: s, load: workload.Start(t, s.cluster, o.load), kinds: o.kinds, timeline: out,
		injected: map[string]int{}, plan: rand.New(rand.NewPCG(o.load.Seed, 0)),
	}
	n.run(o.duration)
	n.note("the faults are over")
	report := n.load.Audit()

	injected := printCounts(out, "faults", n.injected)
	printCounts(out, "clients", n.load.Counts())
	fmt.Fprintf(out, "\n%d faults; %d records sent, %d acknowledged, %d polled; %d anomalies\n",
		injected, report.Sent, report.Acknowledged, report.Polled, len(report.Anomalies)+report.Omitted+report.Excused)
	rig.Check(t, report.Err())
	if report.Excused > 0 {
		t.Errorf("the checker excused anomalies, so the faults went beyond the guarantee")
	}
	// Short runs vary too much for a floor: one slow recovery can take up most of a minute.
	if minutes := int(o.duration.Minutes()); minutes >= 10 && (injected < minutes*faultsPerMinute || report.Acknowledged < minutes*recordsPerMinute) {
		t.Errorf("%d minutes must bring %d faults and %d acknowledged records", minutes, minutes*faultsPerMinute, minutes*recordsPerMinute)
	}
}

func printCounts(out io.Writer, title string, counts map[string]int) (total int) {
	fmt.Fprintf(out, "\n%s\n", title)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(out, "%8d  %s\n", counts[name], name)
		total += counts[name]
	}
	return total
}
