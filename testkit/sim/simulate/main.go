// Command simulate runs seeds of the simulator, or replays one with its timeline.
// It exits with 1 if a seed fails.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/testkit/sim"
)

const (
	progressEvery = 10 * time.Second
	timelineLines = 80
)

func main() {
	var (
		seeds     = flag.Uint64("seeds", 1000, "how many seeds to run")
		first     = flag.Uint64("first", 1, "the first seed")
		workers   = flag.Int("workers", runtime.GOMAXPROCS(0), "how many seeds run at a time")
		keepGoing = flag.Bool("keep-going", false, "list every seed that fails, and do not stop at the first")
		fault     = flag.String("fault", "", "give every seed the kinds of fault whose name contains this")
		seed      = flag.Uint64("seed", 0, "replay this seed alone, and print its timeline")
		verbose   = flag.Bool("verbose", false, "with -seed, print every request and answer too")
		profile   = flag.String("cpuprofile", "", "write a CPU profile to this file, for go tool pprof or go build -pgo")
	)
	flag.Parse()
	if flag.NArg() > 0 || *workers < 1 || *seeds < 1 || *first < 1 {
		fmt.Fprintln(os.Stderr, "simulate takes only flags, and -seeds, -first and -workers are at least 1")
		os.Exit(2)
	}
	if names := sim.FaultNames(); !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, *fault) }) {
		fmt.Fprintf(os.Stderr, "simulate: no fault's name contains %q. The names are:\n%s\n", *fault, strings.Join(names, "\n"))
		os.Exit(2)
	}
	// A run keeps little alive, so the default would collect many times in each.
	debug.SetGCPercent(1000)
	if *profile != "" {
		if err := startProfile(*profile); err != nil {
			fmt.Fprintln(os.Stderr, "simulate:", err)
			os.Exit(2)
		}
	}
	passed := *seed != 0 && replay(*seed, *fault, *verbose) || *seed == 0 && sweep(*first, *seeds, *workers, *fault, *keepGoing)
	pprof.StopCPUProfile()
	if !passed {
		os.Exit(1)
	}
}

func startProfile(name string) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	return pprof.StartCPUProfile(file)
}

func replay(seed uint64, fault string, verbose bool) bool {
	out := bufio.NewWriter(os.Stdout)
	result := sim.Run(seed, sim.Options{Fault: fault, Timeline: out, Verbose: verbose})
	outcome := "passed"
	if result.Err != nil {
		outcome = "failed"
	}
	fmt.Fprintf(out, "seed %d %s, with trace hash %016x\n", seed, outcome, result.Hash)
	return out.Flush() == nil && result.Err == nil
}

func sweep(first, seeds uint64, workers int, fault string, keepGoing bool) bool {
	var (
		summary  sim.Summary
		failures []sim.Result
	)
	start := time.Now()
	shown := start
	progress := func() {
		shown = time.Now()
		took := shown.Sub(start)
		fmt.Printf("%d of %d seeds, %d failed: %v simulated in %v, %.0f times real time\n", summary.Seeds, seeds, len(failures),
			summary.Simulated.Round(time.Second), took.Round(100*time.Millisecond), summary.Simulated.Seconds()/took.Seconds())
	}
	sim.Sweep(first, seeds, workers, fault, func(result sim.Result) bool {
		summary.Add(result)
		if result.Err != nil {
			failures = append(failures, result)
			line, _, _ := strings.Cut(result.Err.Error(), "\n")
			fmt.Printf("FAIL seed %d: %s\n", result.Seed, line)
		}
		if time.Since(shown) >= progressEvery {
			progress()
		}
		return keepGoing || len(failures) == 0
	})
	if len(failures) > 0 && !keepGoing {
		fmt.Print("\n", sim.Explain(failures[0], timelineLines))
		return false
	}
	summary.Print(os.Stdout)
	fmt.Println()
	progress()
	return len(failures) == 0
}
